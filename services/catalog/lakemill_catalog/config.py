"""This module reads the catalog's settings from the environment."""

from lakemill_common import settings
from lakemill_common.serving import Network


class CatalogSettings:
    """These are the `LAKEMILL_*` settings that a catalog starts with."""

    def __init__(self) -> None:
        self.network = Network()
        self.database_url = settings.required("DATABASE_URL")
        self.planner = settings.required("PLANNER")
        # The name in the planners' certificate, where their address has another.
        self.planner_tls_name = settings.text("PLANNER_TLS_NAME")
        # The first admin, who makes the other tokens.
        self.admin_token = settings.text("ADMIN_TOKEN")
        # The clients share the services' machine, so folders mean something.
        self.local_files = settings.flag("LOCAL_FILES")
        self.known_profiles = settings.items("KNOWN_PROFILES")
        self.webhook_hosts = settings.items("WEBHOOK_HOSTS")
        # A shorter run lease takes a dead runner's run over sooner, and more often takes a live one for dead.
        self.lease_seconds = settings.seconds("LEASE_TIME", "10 seconds")
        # Attempts in a row that may end in a fault before the run fails.
        self.max_faults = settings.number("MAX_FAULTS", 8)
        self.max_queued_runs = settings.number("MAX_QUEUED_RUNS", 10_000)
        self.run_retention_seconds = settings.seconds("RUN_RETENTION", "90 days")
        self.environment_seconds = settings.seconds("ENVIRONMENT_LIFETIME", "7 days")
        self.maintain_seconds = settings.seconds("MAINTAIN_EVERY", "24 hours")
        self.change_poll_seconds = settings.seconds("CHANGE_POLL", "2 seconds")
