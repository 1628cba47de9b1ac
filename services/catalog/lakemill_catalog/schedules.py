"""Cron in a time zone."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from lakemill.errors import LakemillError, Reason
from lakemill.v1.projects_pb2 import Schedule
from lakemill_catalog.database import Row

# Each cron column, with the column of its next time.
CRONS = {"cron": "next_cron_time", "full_refresh_cron": "next_full_refresh_time"}

_NICKNAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def check(cron: str) -> None:
    """Refuses a schedule that a user gives. One of six fields that is already stored goes on, with seconds first."""
    # Some schedulers read a sixth field as seconds and others as a year, so it would fire when few expect it to.
    if len(cron.split()) > 5:
        raise _not_a_schedule(cron, "it has too many fields")
    next_time(cron, "UTC", datetime.now(UTC))


def next_time(cron: str, timezone: str, after: datetime) -> datetime:
    """A fixed time that the clocks skip fires when they land, and one that they repeat fires once."""
    try:
        times = CronSim(_NICKNAMES.get(cron, cron), after.astimezone(zone(timezone)))
        # Within the repeated hour, the first pass is already behind us.
        return next(utc for time in times if (utc := time.astimezone(UTC)) > after)
    except (CronSimError, StopIteration) as error:
        raise _not_a_schedule(cron, str(error).lower() or "it never fires") from None


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise LakemillError(
            Reason.INVALID_ARGUMENT, f"unknown time zone {name!r}: use a name like 'Europe/Berlin' or 'UTC'"
        ) from None


def next_times(project: Mapping[str, Any], changed: Collection[str]) -> dict[str, datetime | None]:
    """For the crons that these changed columns affect. Resuming counts from now, so nothing missed is made up."""
    now, zone_name = datetime.now(UTC), project["cron_timezone"]
    return {
        column: next_time(project[cron], zone_name, now) if project[cron] and project["enabled"] else None
        for cron, column in CRONS.items()
        if {cron, "cron_timezone", "enabled"} & set(changed)
    }


def message(row: Row) -> Schedule:
    return Schedule(
        cron=row["cron"],
        full_refresh_cron=row["full_refresh_cron"],
        timezone=row["cron_timezone"],
        on_change=row["on_change"],
        enabled=row["enabled"],
        next_time=min(filter(None, (row[column] for column in CRONS.values())), default=None),
    )


def _not_a_schedule(cron: str, problem: str) -> LakemillError:
    return LakemillError(
        Reason.INVALID_ARGUMENT, f"{cron!r} is not a schedule ({problem}): write five fields, like '0 6 * * *'"
    )
