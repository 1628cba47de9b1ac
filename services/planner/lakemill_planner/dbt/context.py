"""Builds dbt's template context. What Lakemill lacks is reported where it is used."""

from collections.abc import Iterator
from inspect import isfunction
from typing import Any

from lakemill_planner.config.dbt_fields import PACKAGE_HINT
from lakemill_planner.dbt import crossdb, helpers, hooks, invocation, standard
from lakemill_planner.dbt.adapter import DbtAdapter
from lakemill_planner.dbt.resources import OwnModel
from lakemill_planner.dbt.results import Statements
from lakemill_planner.problems import unsupported
from lakemill_planner.render import context
from lakemill_planner.render.namespaces import BUILT_IN
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.render.sandbox import Lazy

_ADAPTER_HINT = "Lakemill creates, alters and drops the models' tables itself: remove the call"


class _Missing:
    """Stands for what is not supported. It reports its first use and then plays along, so that later ones show too."""

    def __init__(self, renderer: Renderer, name: str, hint: str, /, **working: Any) -> None:
        self._renderer, self._name, self._hint, self._working = renderer, name, hint, working
        vars(self).update(working)

    def __getattr__(self, name: str) -> "_Missing":
        if name.startswith("_") or name in ("jinja_pass_arg", "unsafe_callable", "alters_data"):
            raise AttributeError(name)
        return _Missing(self._renderer, self._name and f"{self._name}.{name}", self._hint)()

    def __getitem__(self, key: object) -> Any:
        # Not by getattr: the sandbox does not check items, so that would hand out private attributes.
        return self._working[str(key)] if str(key) in self._working else self.__getattr__(str(key))

    def __call__(self, *_args: Any, **_kwargs: Any) -> "_Missing":
        if self._name:
            self._renderer.fail(unsupported(f"`{self._name}`", self._hint))
        return _Missing(self._renderer, "", "")

    def __iter__(self) -> Iterator[Any]:
        return iter(str(self))

    def __len__(self) -> int:
        return len(str(self))

    def __str__(self) -> str:
        self()
        return ""


def template_names(renderer: Renderer) -> dict[str, Any]:
    """Returns all that a template can name: Lakemill's own functions, and dbt's context."""
    return context.names(renderer, _dbt_names)


def _dbt_names(renderer: Renderer) -> dict[str, Any]:
    project, namespaces = renderer.project, renderer.namespaces

    def generate_schema_name(custom: Any, node: Any = None) -> str:
        return "_".join(filter(None, (project.default_schema, str(custom or "").strip())))

    def generate_schema_name_for_env(custom: str | None, node: Any = None) -> str:
        return custom.strip() if custom and project.target["name"] == "prod" else project.default_schema

    def generate_alias_name(custom: Any, node: Any) -> str:
        suffix = f"_v{node['version']}".replace(".", "_") if node["version"] else ""
        return str(custom or "").strip() or f"{node['name']}{suffix}"

    def doc(*names: str) -> str:
        name = ".".join(names)
        keys = (f"{project.name}.{name}", f"{(renderer.package or project).name}.{name}", name)
        return next((project.docs[key] for key in keys if key in project.docs), "")

    def own_context() -> dict[str, Any]:
        """It is a copy, so that what one template puts there reaches no other."""
        if not renderer.current.context:
            renderer.current.context.update(namespaces.names)
        return renderer.current.context

    own = (generate_alias_name, generate_schema_name, generate_schema_name_for_env)
    defaults: dict[str, Any] = crossdb.MACROS | {each.__name__: each for each in own}
    statements = Statements(renderer)
    lake, of_the_run = DbtAdapter(renderer, statements), invocation.names(renderer)
    defaults |= statements.names() | lake.macros() | standard.macros(statements)
    defaults |= {key: each for key, each in of_the_run.items() if isfunction(each)}
    if project.float_is_double:
        defaults["type_float"] = lambda: "DOUBLE"
    # A project overrides `dbt.x` by defining `duckdb__x` or `default__x`.
    dispatched = {name: namespaces.dispatch(name, BUILT_IN, defaults) for name in defaults}

    # A macro that wraps one of dbt's calls the original by such a name.
    prefixed = {f"{prefix}__{name}": each for prefix in ("default", "duckdb") for name, each in defaults.items()}

    def dispatch(macro_name: str, macro_namespace: str | None = None, **_options: Any) -> Any:
        return namespaces.dispatch(macro_name, macro_namespace, defaults)

    adapter = lake.methods() | {"dispatch": dispatch}
    return {
        **of_the_run,
        **hooks.names(renderer),
        **dispatched,
        **prefixed,
        **helpers.context_free(),
        **helpers.names(renderer),
        "context": Lazy(own_context),
        "api": {name: adapter[name] for name in ("Column", "Relation")},
        "graph": Lazy(lambda: renderer.inquiry.graph()),
        "dbt": _Missing(
            renderer, "dbt", PACKAGE_HINT, **dispatched, **prefixed, is_incremental=renderer.is_incremental
        ),
        "adapter": _Missing(renderer, "adapter", _ADAPTER_HINT, **adapter),
        "target": project.target,
        "project_name": project.name,
        "model": Lazy(lambda: OwnModel(renderer)),
        "database": project.database,
        "schema": project.default_schema,
        "doc": doc,
    }
