"""The settings of the three services: the same variables that a deployment sets."""

import importlib
import os
import signal
import socket

from lakemill_local import relocation
from lakemill_local.children import Child
from lakemill_local.home import Home
from lakemill_local.postgres import Postgres

CATALOG_DATABASE, LAKE_DATABASE = "catalog", "lake"
# What the services' connections are called in Postgres, which tells them from a user's.
APPLICATION_NAME = "lakemill-service"
_PROFILES = "default,small,medium,large"
# In the user's shell these speak of a deployment, of another Postgres or of one command.
_NOT_INHERITED = (
    "LAKEMILL_ADMIN_TOKEN",
    "LAKEMILL_ADVERTISE",
    "LAKEMILL_HEALTH_LISTEN",
    "LAKEMILL_SERVER",
    "LAKEMILL_SERVICE_TOKEN",
    "LAKEMILL_TLS_",
    "LAKEMILL_TOKEN",
    "PGCHANNELBINDING",
    "PGHOST",
    "PGOPTIONS",
    "PGPORT",
    "PGREQUIRE",
    "PGSERVICE",
    "PGSSL",
    "TRACEPARENT",
)


def postgres_of(home: Home) -> Postgres:
    after_move = {CATALOG_DATABASE: relocation.FORGET_RUNNERS, LAKE_DATABASE: relocation.point_lake_at(home.lake)}
    return Postgres(home.postgres, home.sockets / "postgres", (CATALOG_DATABASE, LAKE_DATABASE), after_move)


def postgres_process(home: Home, postgres: Postgres) -> Child:
    return Child("postgres", postgres.serve, postgres.is_ready, home.log("postgres"), signal.SIGINT)


def clean_environment() -> None:
    """Makes the environment of the user's shell fit for this process and its children."""
    for variable in [variable for variable in os.environ if variable.startswith(_NOT_INHERITED)]:
        del os.environ[variable]
    # With no proxy variable at all, Python asks macOS for its proxies, which can crash a forked process.
    os.environ["no_proxy"] = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"


def serve(name: str, home: Home, postgres: Postgres) -> None:
    """Runs the service in this process."""
    os.environ["PGAPPNAME"] = APPLICATION_NAME
    os.environ.update({f"LAKEMILL_{key}": value for key, value in _settings(name, home, postgres).items()})
    importlib.import_module(f"lakemill_{name}.main").main()


def is_listening(name: str, home: Home) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(home.socket(name))) == 0


def _settings(name: str, home: Home, postgres: Postgres) -> dict[str, str]:
    profiles = os.environ.get("LAKEMILL_PROFILES") or _PROFILES
    lake = {"LAKE_URL": postgres.url(LAKE_DATABASE), "LAKE_DATA": str(home.lake), "SPARK_PROFILES": profiles}
    own = {
        "planner": lake,
        "catalog": {
            "DATABASE_URL": postgres.url(CATALOG_DATABASE),
            "PLANNER": home.address("planner"),
            "KNOWN_PROFILES": profiles,
        },
        "runner": {
            **lake,
            "CATALOG": home.address("catalog"),
            "SCRATCH": str(home.scratch),
            "PROFILES": profiles,
            "PYTHON_PROFILES": profiles,
            # Someone is waiting for `lakemill down`. A step that needs longer starts again with the stack.
            "DRAIN_TIME": "3s",
        },
    }
    return {"LISTEN": home.address(name), "LOCAL_FILES": "true", **own[name]}
