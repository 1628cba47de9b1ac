"""Reads a cron expression in a time zone."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from lakemill.errors import LakemillError, Reason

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


def _not_a_schedule(cron: str, problem: str) -> LakemillError:
    return LakemillError(
        Reason.INVALID_ARGUMENT, f"{cron!r} is not a schedule ({problem}): write five fields, like '0 6 * * *'"
    )
