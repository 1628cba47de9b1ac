"""Reads the `schedules` of a project file."""

from collections.abc import Callable
from typing import Any

from lakemill.errors import LakemillError
from lakemill.v1.manifest_pb2 import NamedSchedule, Selection
from lakemill_common import cron
from lakemill_planner.config import values
from lakemill_planner.config.yamltext import Block
from lakemill_planner.loading.project_file import setting
from lakemill_planner.problems import did_you_mean
from lakemill_planner.render.renderer import Renderer

_FIELDS = ("name", "cron", "timezone", "select", "exclude", "full_refresh")
MAX_SCHEDULES = 100


def read(file: Block, renderer: Renderer) -> list[NamedSchedule]:
    report, schedules = renderer.project.report, dict[str, NamedSchedule]()
    if len(entries := file.named_blocks("schedules")) > MAX_SCHEDULES:
        report.error("limit_exceeded", f"there are more than {MAX_SCHEDULES} schedules", file.place_of("schedules"))
    for entry in entries[:MAX_SCHEDULES]:
        for key in (each for each in entry if each not in _FIELDS):
            hint = did_you_mean(key, _FIELDS, f"use {', '.join(_FIELDS)}")
            report.error("unknown_field", f"a schedule has no field `{key}`", entry.place_of(key), hint)
        schedule = _schedule(entry, renderer)
        if not schedule.name or entry.get("cron") is None:
            report.error("bad_value", "a schedule needs a `name` and a `cron`", entry.place)
        elif schedule.name in schedules:
            message = f"another schedule is called {schedule.name!r}"
            report.error("duplicate_name", message, entry.place_of("name"), "rename one of them")
        schedules[schedule.name] = schedule
    return list(schedules.values())


def _schedule(entry: Block, renderer: Renderer) -> NamedSchedule:
    select, exclude = (setting(entry, key, values.names, list[str](), renderer) for key in ("select", "exclude"))
    return NamedSchedule(
        name=setting(entry, "name", values.name, "", renderer),
        cron=setting(entry, "cron", _accepted_by(cron.check), "", renderer),
        timezone=setting(entry, "timezone", _accepted_by(cron.zone), "", renderer),
        selection=Selection(select=select, exclude=exclude),
        full_refresh=setting(entry, "full_refresh", values.flag, False, renderer),
    )


def _accepted_by(check: Callable[[str], object]) -> Callable[[Any], str]:
    def read_text(value: Any) -> str:
        try:
            check(text := values.name(value))
        except LakemillError as error:
            raise ValueError(f"is wrong: {error.message}") from None
        return text

    return read_text
