"""Checks the settings that a request gives. What it does not give is kept."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from lakemill.errors import LakemillError, Reason
from lakemill.v1 import projects_pb2
from lakemill.v1.lake_pb2 import ListChangesRequest
from lakemill.v1.projects_pb2 import ProjectSettings, ScheduleChange
from lakemill_catalog import runners
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Database, Row
from lakemill_catalog.runners import DEFAULT_PROFILE, Lakes
from lakemill_common import cron

_MAX_TEXT = 10_000


class SettingsCheck:
    """Checks a request's settings against the deployment, and turns them into columns."""

    def __init__(self, database: Database, lakes: Lakes, settings: CatalogSettings) -> None:
        self._database = database
        self._lakes = lakes
        self._settings = settings

    async def columns(self, given: ProjectSettings, project: Row | None) -> dict[str, Any]:
        """The columns of `projects` to set, which are named like the fields."""
        columns = {field.name: value for field, value in given.ListFields()}
        for name, value in columns.items():
            if len(value) > _MAX_TEXT if isinstance(value, str) else not 0 <= value < 10**9:
                raise LakemillError(Reason.INVALID_ARGUMENT, f"{name} is too large, or below zero")
        if given.compute_profile == DEFAULT_PROFILE:
            columns["compute_profile"] = ""
        if given.HasField("cron_timezone"):
            columns["cron_timezone"] = cron.zone(given.cron_timezone or "UTC").key
        for expression in filter(None, (given.cron, given.full_refresh_cron)):
            cron.check(expression)
        await self.require_profiles([given.compute_profile])
        self._check_webhook(given.failure_webhook)
        if given.on_change and not (project and project["on_change"]):
            lake = await self._lakes.pick()
            columns["seen_snapshot"] = (await lake.ListChanges(ListChangesRequest())).snapshot
        return columns

    async def require_profiles(self, names: Iterable[str]) -> None:
        if wanted := set(names) - {"", DEFAULT_PROFILE}:
            async with self._database.connection() as connection:
                known = await runners.known_profiles(connection, self._settings)
            if unknown := wanted - known:
                raise LakemillError(
                    Reason.INVALID_PROJECT,
                    f"unknown compute profile {min(unknown)!r}: the runners serve {', '.join(sorted(known))}",
                )

    def _check_webhook(self, url: str) -> None:
        if not url:
            return
        try:
            parts = urlsplit(url)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname or "\\" in url:
            raise LakemillError(Reason.INVALID_ARGUMENT, "the webhook must be an http or https URL")
        # Else any editor could make the catalog call into its own network.
        if not self._settings.local_files and parts.hostname not in self._settings.webhook_hosts:
            raise LakemillError(
                Reason.PERMISSION_DENIED,
                f"webhooks may not call {parts.hostname}: ask the operator to list it in LAKEMILL_WEBHOOK_HOSTS",
            )


def schedule_change(given: ProjectSettings, named_before: bytes, named: bytes) -> ScheduleChange.ValueType:
    """The other two arguments are the schedules of the project file, as they are stored."""
    if given.cron or given.full_refresh_cron or given.on_change or named not in (b"", named_before):
        return projects_pb2.SCHEDULE_CHANGE_SET
    if named != named_before or any(given.HasField(name) for name in ("cron", "full_refresh_cron", "on_change")):
        return projects_pb2.SCHEDULE_CHANGE_CLEARED
    if given.HasField("cron_timezone") or given.HasField("enabled"):
        return projects_pb2.SCHEDULE_CHANGE_SET
    return projects_pb2.SCHEDULE_CHANGE_PRESERVED
