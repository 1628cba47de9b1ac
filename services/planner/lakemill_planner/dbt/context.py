"""The rest of dbt's template context. What needs a live database or a package is reported where it is used."""

import datetime
import hashlib
import itertools
import json
import re
import uuid
import zoneinfo
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import yaml

from lakemill.tables import identifier
from lakemill_planner.config import yamltext
from lakemill_planner.dbt import crossdb
from lakemill_planner.dbt.fields import PACKAGE_HINT, unsupported
from lakemill_planner.problems import Place, ProjectError
from lakemill_planner.render.relation import Relation

if TYPE_CHECKING:
    from lakemill_planner.render.renderer import Renderer

_VERSION = "1.11.0"
_NEEDS_DATABASE = "templates are rendered before anything is built: compute it in SQL, or write the values out"
_QUERYING = (
    "run_query",
    "statement",
    "load_result",
    "load_relation",
    "load_cached_relation",
    "get_columns_in_relation",
)
_WELL_KNOWN_PACKAGES = ("dbt_utils", "dbt_expectations", "dbt_date")

Macros = dict[str, Callable[..., Any]]


class _Missing:
    """Stands for what is not supported. It reports its first use and then plays along, so that later ones show too."""

    def __init__(self, renderer: "Renderer", name: str, hint: str, **working: Any) -> None:
        self._renderer, self._name, self._hint = renderer, name, hint
        vars(self).update(working)

    def __getattr__(self, name: str) -> "_Missing":
        if name.startswith("_") or name in ("jinja_pass_arg", "unsafe_callable", "alters_data"):
            raise AttributeError(name)
        return _Missing(self._renderer, self._name and f"{self._name}.{name}", self._hint)

    def __getitem__(self, key: object) -> "_Missing":
        return self.__getattr__(str(key))

    def __call__(self, *_args: Any, **_kwargs: Any) -> "_Missing":
        # dbt runs no query while it parses, so neither is one reported then.
        if self._name and (self._renderer.targets is not None or self._hint != _NEEDS_DATABASE):
            self._renderer.fail(unsupported(f"`{self._name}`", self._hint))
        return _Missing(self._renderer, "", "")

    def __iter__(self) -> Iterator[Any]:
        return iter(str(self))

    def __len__(self) -> int:
        return len(str(self))

    def __str__(self) -> str:
        self()
        return ""


class _Current:
    """`model`, and other values that differ from one rendering to the next."""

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


def names(renderer: "Renderer", macros: Macros) -> dict[str, Any]:
    project = renderer.project
    packages = {*_WELL_KNOWN_PACKAGES, *project.packages}
    defaults = {
        **crossdb.MACROS,
        **({"type_float": lambda: "DOUBLE"} if project.float_is_double else {}),
        "generate_schema_name": lambda custom, node=None: "_".join(
            filter(None, (project.default_schema, str(custom or "").strip()))
        ),
        "generate_schema_name_for_env": lambda custom, node=None: (
            custom.strip() if custom and project.target["name"] == "prod" else project.default_schema
        ),
        "should_full_refresh": lambda: (
            renderer.current.settings.get("materialized") == "incremental" and not renderer.is_incremental()
        ),
    }
    # A project overrides `dbt.x` by defining `duckdb__x` or `default__x`.
    dispatched = {name: _dispatch(name, macros) or default for name, default in defaults.items()}

    def dispatch(macro_name: str, macro_namespace: str | None = None, **_options: Any) -> Any:
        found = _dispatch(macro_name, macros) or (defaults.get(macro_name) if macro_namespace == "dbt" else None)
        return found or _Missing(renderer, f"{macro_namespace or 'default_'}.{macro_name}", PACKAGE_HINT)

    adapter = {"dispatch": dispatch, "quote": identifier, "type": lambda: "duckdb"}
    return {
        **dispatched,
        **_plain_helpers(),
        **_clocks(renderer),
        **{name: _Missing(renderer, name, _NEEDS_DATABASE) for name in _QUERYING},
        **{name: _Missing(renderer, name, "name the models with ref()") for name in ("graph", "selected_resources")},
        **{name: _Missing(renderer, name, PACKAGE_HINT) for name in packages},
        "dbt": _Missing(renderer, "dbt", PACKAGE_HINT, **dispatched),
        "adapter": _Missing(renderer, "adapter", _NEEDS_DATABASE, **adapter),
        "flags": _Missing(renderer, "flags", "use is_incremental() or a variable", WHICH="build", STORE_FAILURES=False),
        "target": project.target,
        "project_name": project.name,
        "model": _Current(lambda: _model(renderer)),
        "database": project.database,
        "doc": lambda *name: project.docs.get(name[-1], ""),
    }


def _dispatch(name: str, macros: Macros) -> Callable[..., Any] | None:
    return macros.get(f"duckdb__{name}") or macros.get(f"default__{name}")


def _model(renderer: "Renderer") -> SimpleNamespace:
    current, project = renderer.current, renderer.project
    name, path = current.report.model, current.place.path
    return SimpleNamespace(
        name=name,
        alias=current.this.identifier if current.this else name,
        schema=current.this.schema if current.this else project.default_schema,
        database=project.database,
        resource_type="seed" if path.lower().endswith(".csv") else "model",
        package_name=project.name,
        unique_id=f"model.{project.name}.{name}",
        original_file_path=path,
        path=path.partition("/")[2],
        fqn=[project.name, *path.split("/")[1:-1], name],
        config=current.settings,
        tags=current.settings.get("tags", []),
        meta=current.settings.get("meta", {}),
    )


def _clocks(renderer: "Renderer") -> dict[str, Any]:
    started, invocation = datetime.datetime.now(datetime.UTC), str(uuid.uuid4())

    def fleeting(value: Any) -> Any:
        renderer.current.report.fleeting = True
        message = "the template reads the clock, so a scheduled run keeps the time of the last apply"
        renderer.current.report.warn("clock_in_template", message, renderer.place(), "use now() or today() in the SQL")
        return value

    def with_clock(kind: Any, *methods: str) -> type:
        read = {
            name: staticmethod(lambda *args, name=name, **kwargs: fleeting(getattr(kind, name)(*args, **kwargs)))
            for name in methods
        }
        return type(kind.__name__, (kind,), read)

    dates = SimpleNamespace(
        date=with_clock(datetime.date, "today"),
        datetime=with_clock(datetime.datetime, "now", "utcnow", "today"),
        time=datetime.time,
        timedelta=datetime.timedelta,
    )
    return {
        "run_started_at": _Current(lambda: fleeting(started)),
        "invocation_id": _Current(lambda: fleeting(invocation)),
        "modules": SimpleNamespace(
            datetime=dates,
            pytz=SimpleNamespace(timezone=zoneinfo.ZoneInfo, utc=datetime.UTC, UTC=datetime.UTC),
            re=_some_of(
                re, "match", "search", "fullmatch", "findall", "sub", "split", "escape", "compile", "I", "IGNORECASE"
            ),
            itertools=_some_of(itertools, "chain", "product", "permutations", "combinations", "zip_longest", "islice"),
        ),
    }


def _some_of(module: Any, *names: str) -> SimpleNamespace:
    return SimpleNamespace(**{name: getattr(module, name) for name in names})


def _raise_error(msg: Any, *_node: Any) -> NoReturn:
    raise ProjectError("raised", str(msg))


def _silent(*_args: Any, **_kwargs: Any) -> str:
    return ""


def _plain_helpers() -> dict[str, Any]:
    return {
        **dict.fromkeys(("log", "print"), _silent),
        **dict.fromkeys(("zip", "zip_strict"), lambda *lists, **_: list(zip(*lists, strict=False))),
        # Not a real set, whose order would change the SQL from one plan to the next.
        **dict.fromkeys(("set", "set_strict"), lambda value, default=None: dict.fromkeys(value).keys()),
        "exceptions": SimpleNamespace(raise_compiler_error=_raise_error, warn=_silent),
        "api": SimpleNamespace(
            Column=SimpleNamespace(translate_type=lambda kind: "TEXT" if kind.upper() == "STRING" else kind),
            Relation=SimpleNamespace(
                create=lambda database="", schema="main", identifier="", **_: Relation(database, schema, identifier)
            ),
        ),
        "fromjson": lambda string, default=None: json.loads(string),
        "tojson": lambda value, default=None, sort_keys=False: json.dumps(value, sort_keys=sort_keys),
        "fromyaml": lambda value, default=None: yamltext.load(value, Place(), dbt=True),
        "toyaml": lambda value, default=None, sort_keys=False: yaml.safe_dump(
            json.loads(json.dumps(value)), sort_keys=sort_keys
        ),
        "local_md5": lambda value: hashlib.md5(value.encode(), usedforsecurity=False).hexdigest(),
        "dbt_version": _VERSION,
    }
