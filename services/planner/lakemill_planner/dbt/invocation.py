"""Provides what templates may know of their run: its time, its id and its flags."""

import datetime
import itertools
import re
import uuid
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import pytz

from lakemill.v1.rendering_pb2 import RunFacts
from lakemill_planner.render.inquiry import READS_THE_CLOCK, READS_THE_RUN
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.render.sandbox import Lazy

_ITERTOOLS = (
    *("accumulate", "chain", "combinations", "combinations_with_replacement", "compress", "count", "cycle", "islice"),
    *("permutations", "product", "repeat", "starmap", "tee", "zip_longest"),
)
# The flags that have no counterpart, with the values that dbt gives them by default.
_FIXED_FLAGS = {"EMPTY": False, "WARN_ERROR": None, "DEBUG": False, "FAIL_FAST": False, "INDIRECT_SELECTION": "eager"}


class _Flags:
    """Gives dbt's `flags`. Only a template that reads one of the run's is deferred."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    def __getattr__(self, name: str) -> Any:
        if name == "FULL_REFRESH":
            return self._renderer.inquiry.full_refresh()
        if name == "STORE_FAILURES":
            return self._renderer.inquiry.run(READS_THE_RUN).store_failures
        if name == "WHICH":
            # A step is the same whichever command runs it, and packages test this only to tell builds from `compile`.
            return "build"
        if name not in _FIXED_FLAGS:
            raise AttributeError(name)
        return _FIXED_FLAGS[name]


def names(renderer: Renderer) -> dict[str, Any]:
    def run(cause: str) -> RunFacts:
        if renderer.inquiry.freezes_clock and cause == READS_THE_CLOCK:
            renderer.current.report.uncacheable = True
            # The first pass over a model runs all of its template, and keeps only the settings.
            if renderer.current.is_snippet:
                message = "a setting reads the clock, so a scheduled run keeps the time of the last apply"
                renderer.current.report.warn("clock_in_template", message, renderer.place(), "read it in a model's SQL")
        return renderer.inquiry.run(cause)

    def started() -> datetime.datetime:
        return run(READS_THE_CLOCK).start_time.ToDatetime(pytz.utc)

    def setting_or(name: str, flag: Callable[[], bool]) -> Callable[[], bool]:
        return lambda: flag() if (given := renderer.current.settings.get(name)) is None else given

    def arguments() -> dict[str, Any]:
        facts = run(READS_THE_RUN)
        given = {"full_refresh": facts.full_refresh, "store_failures": facts.store_failures}
        return {"which": facts.command, "vars": dict(renderer.project.vars), **given}

    def selected() -> Iterator[str]:
        models = set(run(READS_THE_RUN).models)
        return (key for key, node in renderer.inquiry.graph()["nodes"].items() if node["name"] in models)

    return {
        "run_started_at": Lazy(started),
        "invocation_id": Lazy(lambda: str(uuid.uuid5(uuid.NAMESPACE_OID, run(READS_THE_CLOCK).id))),
        "invocation_args_dict": Lazy(arguments),
        "selected_resources": Lazy(lambda: list(selected())),
        "thread_id": "Thread-1 (worker)",
        "dbt_metadata_envs": {},
        "flags": _Flags(renderer),
        "should_full_refresh": setting_or("full_refresh", lambda: renderer.inquiry.full_refresh()),
        "should_store_failures": setting_or("store_failures", lambda: run(READS_THE_RUN).store_failures),
        "py_current_timestring": lambda: started().strftime("%Y%m%d%H%M%S%f"),
        "modules": {
            "datetime": _datetime_module(started),
            "pytz": _some_of(pytz, "timezone", "utc", "UTC", "FixedOffset", "all_timezones", "common_timezones"),
            "re": _some_of(re, *(name for name in re.__all__ if name not in ("purge", "template", "DEBUG"))),
            "itertools": _some_of(itertools, *_ITERTOOLS),
        },
    }


def _datetime_module(started: Callable[[], datetime.datetime]) -> SimpleNamespace:
    """Its clocks stand at the start of the run, so that a template gives the same each time that it is replayed."""

    def now(tz: datetime.tzinfo | None = None) -> datetime.datetime:
        return started().astimezone(tz) if tz else started().replace(tzinfo=None)

    module = _some_of(datetime, "time", "timedelta", "tzinfo", "timezone")
    module.date = type("date", (datetime.date,), {"today": staticmethod(lambda: now().date())})
    module.datetime = type(
        "datetime", (datetime.datetime,), dict.fromkeys(("now", "utcnow", "today"), staticmethod(now))
    )
    return module


def _some_of(module: Any, *names: str) -> SimpleNamespace:
    return SimpleNamespace(**{name: getattr(module, name) for name in names})
