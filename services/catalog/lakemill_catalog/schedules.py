"""Keeps a project's schedules, each with the time at which it fires next: its two settings, and those of its file."""

from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from lakemill.v1.manifest_pb2 import NamedSchedule
from lakemill.v1.projects_pb2 import Schedule
from lakemill_catalog.database import Row
from lakemill_common import cron

# Each cron column, with the column of its next time.
_CRONS = {"cron": "next_cron_time", "full_refresh_cron": "next_full_refresh_time"}
# This condition holds for the rows of `projects` that have a schedule to fire.
IS_DUE = "(next_cron_time <= now() or next_full_refresh_time <= now() or now() >= any(next_named_times))"


class Timer(NamedTuple):
    """A timer is one schedule of a project, with the place where its next time is stored."""

    schedule: NamedSchedule
    # SQL for that place in `projects`.
    column: str
    time: datetime
    # It differs between the timers of a project.
    key: str


def timers(project: Row) -> list[Timer]:
    """A paused project has none."""
    found = [
        Timer(NamedSchedule(cron=project[name], full_refresh=name != "cron"), column, project[column], name)
        for name, column in _CRONS.items()
        if project[column]
    ]
    for number, (schedule, time) in enumerate(zip(_named(project), project["next_named_times"], strict=False), 1):
        found.append(Timer(schedule, f"next_named_times[{number}]", time, f"schedule {schedule.name}"))
    return found


def stored(named: Iterable[NamedSchedule]) -> bytes:
    """Returns the value of the column `named_schedules`."""
    return Schedule(named=named).SerializeToString(deterministic=True)


def next_time(schedule: NamedSchedule, project: Row | Mapping[str, Any], after: datetime) -> datetime:
    return cron.next_time(schedule.cron, schedule.timezone or project["cron_timezone"], after)


def next_times(project: Mapping[str, Any], changed: Collection[str]) -> dict[str, Any]:
    """For the crons that these changed columns affect. Resuming counts from now, so nothing missed is made up."""
    now, is_on = datetime.now(UTC), project["enabled"]
    affects_all = not {"cron_timezone", "enabled"}.isdisjoint(changed)
    columns: dict[str, Any] = {
        column: next_time(NamedSchedule(cron=project[name]), project, now) if project[name] and is_on else None
        for name, column in _CRONS.items()
        if affects_all or name in changed
    }
    if affects_all or "named_schedules" in changed:
        columns["next_named_times"] = [next_time(each, project, now) for each in _named(project) if is_on]
    return columns


def message(row: Row) -> Schedule:
    schedule = Schedule(
        cron=row["cron"],
        full_refresh_cron=row["full_refresh_cron"],
        timezone=row["cron_timezone"],
        on_change=row["on_change"],
        enabled=row["enabled"],
        named=_named(row),
    )
    for each, time in zip(schedule.named, row["next_named_times"], strict=False):
        each.next_time.FromDatetime(time)
    if times := [timer.time for timer in timers(row)]:
        schedule.next_time.FromDatetime(min(times))
    return schedule


def _named(project: Row | Mapping[str, Any]) -> list[NamedSchedule]:
    return list(Schedule.FromString(project["named_schedules"]).named)
