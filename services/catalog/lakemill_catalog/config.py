"""This module reads the catalog's settings from the environment."""

from dataclasses import dataclass, field

from lakemill_common import settings
from lakemill_common.serving import Network


@dataclass(frozen=True)
class CatalogSettings:
    """These are the `LAKEMILL_*` settings that a catalog starts with."""

    network: Network
    database_url: str = field(repr=False)
    planner: str
    # The first admin, who makes the other tokens.
    admin_token: str = field(repr=False)
    # The clients share the services' machine, so folders mean something.
    local_files: bool
    known_profiles: tuple[str, ...]
    webhook_hosts: tuple[str, ...]
    # A shorter run lease takes a dead runner's run over sooner, and more often takes a live one for dead.
    lease_seconds: float
    # Attempts in a row that may end in a fault before the run fails.
    max_faults: int
    max_queued_runs: int
    run_retention_seconds: float
    environment_seconds: float
    maintain_seconds: float
    change_poll_seconds: float

    @classmethod
    def from_env(cls) -> "CatalogSettings":
        return cls(
            network=Network.from_env(),
            database_url=settings.required("DATABASE_URL"),
            planner=settings.required("PLANNER"),
            admin_token=settings.text("ADMIN_TOKEN"),
            local_files=settings.flag("LOCAL_FILES"),
            known_profiles=settings.items("KNOWN_PROFILES"),
            webhook_hosts=settings.items("WEBHOOK_HOSTS"),
            lease_seconds=settings.seconds("LEASE_TIME", "10 seconds"),
            max_faults=settings.number("MAX_FAULTS", 8),
            max_queued_runs=settings.number("MAX_QUEUED_RUNS", 10_000),
            run_retention_seconds=settings.seconds("RUN_RETENTION", "90 days"),
            environment_seconds=settings.seconds("ENVIRONMENT_LIFETIME", "7 days"),
            maintain_seconds=settings.seconds("MAINTAIN_EVERY", "24 hours"),
            change_poll_seconds=settings.seconds("CHANGE_POLL", "2 seconds"),
        )
