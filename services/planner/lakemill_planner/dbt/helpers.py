"""Provides the functions and modules of dbt's template context that need nothing of the project."""

import datetime
import hashlib
import itertools
import json
import re
import uuid
import zoneinfo
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import yaml

from lakemill_planner.config import yamltext
from lakemill_planner.config.conventions import DBT
from lakemill_planner.config.relation import Relation
from lakemill_planner.problems import Place, ProjectError
from lakemill_planner.render.renderer import Renderer

_VERSION = "1.11.0"
_RE_FUNCTIONS = ("match", "search", "fullmatch", "findall", "finditer", "sub", "subn", "split", "escape", "compile")


class Lazy:
    """Stands for a value that is worked out each time that a template uses it."""

    def __init__(self, value: Callable[[], Any]) -> None:
        self._value = value

    def __getattr__(self, name: str) -> Any:
        return getattr(self._value(), name)

    def __add__(self, other: Any) -> Any:
        return self._value() + other

    def __sub__(self, other: Any) -> Any:
        return self._value() - other

    def __str__(self) -> str:
        return str(self._value())


def clocks(renderer: Renderer) -> dict[str, Any]:
    started, invocation = datetime.datetime.now(datetime.UTC), str(uuid.uuid4())

    def uncacheable(value: Any) -> Any:
        renderer.current.report.uncacheable = True
        message = "the template reads the clock, so a scheduled run keeps the time of the last apply"
        renderer.current.report.warn("clock_in_template", message, renderer.place(), "use now() or today() in the SQL")
        return value

    def with_clock(kind: Any, *methods: str) -> type:
        def reading(name: str) -> Any:
            return staticmethod(lambda *args, **kwargs: uncacheable(getattr(kind, name)(*args, **kwargs)))

        return type(kind.__name__, (kind,), {name: reading(name) for name in methods})

    dates = _some_of(datetime, "time", "timedelta")
    dates.date = with_clock(datetime.date, "today")
    dates.datetime = with_clock(datetime.datetime, "now", "utcnow", "today")
    return {
        "run_started_at": Lazy(lambda: uncacheable(started)),
        "invocation_id": Lazy(lambda: uncacheable(invocation)),
        "modules": SimpleNamespace(
            datetime=dates,
            pytz=SimpleNamespace(timezone=zoneinfo.ZoneInfo, utc=datetime.UTC, UTC=datetime.UTC),
            re=_some_of(re, *_RE_FUNCTIONS, "I", "IGNORECASE", "M", "MULTILINE", "S", "DOTALL", "X", "VERBOSE"),
            itertools=_some_of(itertools, "chain", "product", "permutations", "combinations", "zip_longest", "islice"),
        ),
    }


def _some_of(module: Any, *names: str) -> SimpleNamespace:
    return SimpleNamespace(**{name: getattr(module, name) for name in names})


def _raise_error(msg: Any, *_node: Any) -> NoReturn:
    raise ProjectError("raised", str(msg))


def _from_json(string: str, default: Any = None) -> Any:
    try:
        return json.loads(string)
    except ValueError:
        return default


def _to_yaml(value: Any, default: Any = None, sort_keys: bool = False) -> str:
    return yaml.safe_dump(json.loads(json.dumps(value)), sort_keys=sort_keys)


def _silent(*_args: Any, **_kwargs: Any) -> str:
    return ""


def _create_relation(database: str = "", schema: str = "main", identifier: str = "", **_options: Any) -> Relation:
    return Relation(database, schema, identifier)


def context_free() -> dict[str, Any]:
    column = SimpleNamespace(translate_type=lambda kind: "TEXT" if kind.upper() == "STRING" else kind)
    return {
        **dict.fromkeys(("log", "print"), _silent),
        **dict.fromkeys(("zip", "zip_strict"), lambda *lists, **_: list(zip(*lists, strict=False))),
        # Not a real set, whose order would change the SQL from one plan to the next.
        **dict.fromkeys(("set", "set_strict"), lambda value, default=None: dict.fromkeys(value).keys()),
        "exceptions": SimpleNamespace(raise_compiler_error=_raise_error, warn=_silent),
        "api": SimpleNamespace(Column=column, Relation=SimpleNamespace(create=_create_relation)),
        "fromjson": _from_json,
        "tojson": lambda value, default=None, sort_keys=False: json.dumps(value, sort_keys=sort_keys),
        "fromyaml": lambda value, default=None: yamltext.load(value, Place(), DBT),
        "toyaml": _to_yaml,
        "local_md5": lambda value: hashlib.md5(value.encode(), usedforsecurity=False).hexdigest(),
        "dbt_version": _VERSION,
    }
