"""The names that a template can use."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from lakemill_planner.config.project import Macro
from lakemill_planner.render import sandbox
from lakemill_planner.render.macros import ENTRY
from lakemill_planner.render.renderer import Renderer

Macros = dict[str, Callable[..., Any]]


class _Returned(Exception):  # noqa: N818 - it carries a value, and is no error.
    """`return` outside a macro makes no sense."""

    def __init__(self, value: Any) -> None:
        super().__init__("return() works only inside a macro")
        self.value = value


class _Config:
    """Called, it sets fields. It also reads them."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    def __call__(self, fields: dict[str, Any] | None = None, /, **keywords: Any) -> str:
        return self._renderer.config(fields, **keywords)

    def get(self, name: str, default: Any = None, **_options: Any) -> Any:
        value = self._renderer.current.settings.get(name)
        return default if value is None else value

    def meta_get(self, name: str, default: Any = None) -> Any:
        return self.get("meta", {}).get(name, default)

    def __getitem__(self, name: str) -> Any:
        return self._renderer.current.settings[name]

    require, meta_require = get, meta_get


class _Var:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._renderer.var(*args, **kwargs)

    def has_var(self, name: str) -> bool:
        return name in self._renderer.project.vars


def names(renderer: Renderer, more: Callable[[Renderer, Macros], dict[str, Any]]) -> dict[str, Any]:
    """One dict for all the templates of a plan. Macros look names up in it as they run, so they see `this` change."""
    project = renderer.project
    known: dict[str, Any] = sandbox.built_ins()
    macros = {name: _callable(macro, known, renderer) for name, macro in project.macros.items()}
    known |= more(renderer, macros)
    known |= {name: getattr(renderer, name) for name in ("ref", "source", "env_var", "is_incremental")}
    known["builtins"] = SimpleNamespace(ref=renderer.ref, source=renderer.source, var=renderer.var)
    known |= {"config": _Config(renderer), "var": _Var(renderer), "return": _return, **macros}
    known.setdefault(project.name, SimpleNamespace(**macros))
    return known


def _return(value: Any) -> None:
    raise _Returned(value)


def _callable(macro: Macro, known: dict[str, Any], renderer: Renderer) -> Callable[..., Any]:
    conventions = renderer.project.conventions
    compiled = functools.cache(lambda: sandbox.macro(macro.text, macro.place.path, ENTRY, known, conventions))

    def call(*args: Any, **kwargs: Any) -> Any:
        renderer.note_names_in(macro.text)
        try:
            return compiled()(*args, **kwargs)
        except _Returned as returned:
            return returned.value
        except TypeError as error:
            error.args = (str(error).replace(repr(ENTRY), repr(macro.name)),)
            raise

    return call
