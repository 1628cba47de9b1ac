"""The services as plain processes on loopback, over TLS."""

import contextlib
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import grpc

from lakemill.channels import Endpoint
from lakemill.v1.access_pb2 import GetStatusRequest
from lakemill.v1.access_pb2_grpc import AccessServiceStub
from tests.deployment.rig.network import free_port, is_listening
from tests.deployment.rig.site import Site
from tests.support.mill import Mill
from tests.support.waiting import wait_until

BIN = Path(sys.executable).parent
REPOSITORY = Path(__file__).parents[3]
SERVICE_TOKEN, ADMIN_TOKEN = "canary-service-token", "canary-admin-token"
RUNNER_NAME = "lakemill-runner"


class Services:
    """Stands where `Mill` expects a local stack."""

    def __init__(self, site: Site) -> None:
        self.site, self.home, self.ca_file = site, site.new_folder("services"), site.ca_file
        # Nothing of this shell's, such as a cloud's credentials, reaches them.
        self.env = {"PATH": f"{BIN}:{os.defpath}", "HOME": str(self.home)}
        self.processes: dict[str, subprocess.Popen] = {}
        self.ports: dict[str, int] = {}
        self._environments: dict[str, dict[str, str]] = {}

    @property
    def server(self) -> str:
        return f"localhost:{self.ports['catalog']}"

    def port(self, name: str) -> int:
        return self.ports.setdefault(name, self.ports.get(name) or free_port())

    def start(self, name: str, command: list[str], env: dict[str, str]) -> subprocess.Popen:
        with (self.home / f"{name}.log").open("a") as log:
            process = subprocess.Popen(command, env={**self.env, **env}, cwd=self.home, stdout=log, stderr=log)
        self.processes[name], self._environments[name] = process, env
        return process

    def restart(self, name: str, **changes: str) -> None:
        self.processes[name].terminate()
        assert self.processes[name].wait(60) == 0
        self.start(name, self.processes[name].args, self._environments[name] | changes)
        self.wait_until_up()

    def wait_until_up(self) -> None:
        def is_up():
            assert all(process.poll() is None for process in self.processes.values()), self.logs()
            if not all(is_listening(self.ports[name]) for name in self.processes):
                return False
            with self.channel("catalog", ADMIN_TOKEN) as channel, contextlib.suppress(grpc.RpcError):
                runners = AccessServiceStub(channel).GetStatus(GetStatusRequest()).runners
                return len(runners) >= sum(name.startswith("runner") for name in self.processes)

        wait_until(is_up, 90)

    def channel(self, name: str, token: str):
        """To be used in a `with`."""
        tls_name = RUNNER_NAME if name.startswith("runner") else "localhost"
        endpoint = Endpoint(f"127.0.0.1:{self.ports[name]}", token, str(self.ca_file), tls_name=tls_name)
        return contextlib.closing(endpoint.channel())

    def mill(self, token: str = ADMIN_TOKEN) -> Mill:
        mill = Mill(self, self.site.new_folder("projects"))
        mill.env |= {"LAKEMILL_TOKEN": token, "LAKEMILL_TLS_CA": str(self.ca_file)}
        return mill

    def user(self, role: str, *scopes: str) -> Mill:
        """With a new `identity`, and a `token` of its own."""
        identity = f"{role}-{uuid.uuid4().hex[:6]}"
        made = self.mill().json("token", "create", identity, "--role", role, *(f"--scope={each}" for each in scopes))
        mill = self.mill(made["secret"])
        mill.identity, mill.token, mill.token_id = identity, made["secret"], made["token"]["id"]
        return mill

    def logs(self) -> str:
        return "".join(log.read_text() for log in sorted(self.home.glob("*.log")))

    def log_events(self) -> list[dict]:
        return [json.loads(line) for line in self.logs().splitlines() if line.startswith("{")]

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()
        for process in self.processes.values():
            process.wait()


class Deployment(Services):
    """Set up by variables, as the settings page describes. `settings` go to every service."""

    def __init__(self, site: Site, **settings: str) -> None:
        super().__init__(site)
        self.settings = {
            "LAKEMILL_SERVICE_TOKEN": SERVICE_TOKEN,
            "LAKEMILL_ADMIN_TOKEN": ADMIN_TOKEN,
            "LAKEMILL_TLS_CA": str(site.ca_file),
            "LAKEMILL_TLS_PEER_NAME": RUNNER_NAME,
            "LAKEMILL_CATALOG": f"localhost:{self.port('catalog')}",
            "LAKEMILL_PLANNER": f"localhost:{self.port('planner')}",
            "LAKEMILL_DATABASE_URL": site.verified(site.new_database()),
            "LAKEMILL_LAKE_URL": site.verified(site.new_database()),
            "LAKEMILL_LAKE_DATA": str(self.home / "lake"),
            "LAKEMILL_SCRATCH": str(self.home / "scratch"),
            **settings,
        }
        self.certificates: dict[str, Path] = {}

    def add(self, name: str, **settings: str) -> subprocess.Popen:
        """`name` is a service's, perhaps with a dash and more."""
        service = name.partition("-")[0]
        tls = self.certificates[name] = self.site.certificate(RUNNER_NAME if service == "runner" else "localhost")
        own = {
            "LAKEMILL_LISTEN": f"127.0.0.1:{self.port(name)}",
            "LAKEMILL_TLS_CERT": str(tls / "tls.crt"),
            "LAKEMILL_TLS_KEY": str(tls / "tls.key"),
        }
        return self.start(name, [f"lakemill-{service}"], {**self.settings, **own, **settings})

    def up(self) -> None:
        for name in ("runner", "planner", "catalog"):
            self.add(name)
        self.wait_until_up()


@contextlib.contextmanager
def deployed(site: Site, **settings: str):
    with contextlib.closing(Deployment(site, **settings)) as deployment:
        deployment.up()
        yield deployment
