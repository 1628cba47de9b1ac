"""Builds the names that a template can use: Lakemill's own functions and the project's macros."""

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
    """Carries the value of `return()` to the macro's caller. Its message shows only if there is no macro."""

    def __init__(self, value: Any) -> None:
        super().__init__("return() works only inside a macro")
        self.value = value


def _return(value: Any) -> None:
    raise _Returned(value)


class _Config:
    """A template calls `config` to set fields, and uses its methods to read them."""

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


def names(renderer: Renderer, more: Callable[[Renderer, Macros], dict[str, Any]]) -> dict[str, Any]:
    """Returns one dict for all of a plan's templates. Macros read it as they run, so they see `this` change."""
    project = renderer.project
    known: dict[str, Any] = sandbox.built_ins()
    var: Any = lambda *args, **kwargs: renderer.var(*args, **kwargs)  # noqa: E731 - a method takes no attribute.
    var.has_var = lambda name: name in project.vars
    macros = {name: _callable(macro, known, renderer) for name, macro in project.macros.items()}
    known |= more(renderer, macros)
    known |= {name: getattr(renderer, name) for name in ("ref", "source", "env_var", "is_incremental")}
    known["builtins"] = SimpleNamespace(ref=renderer.ref, source=renderer.source, var=renderer.var)
    known |= {"config": _Config(renderer), "var": var, "return": _return, **macros}
    known.setdefault(project.name, SimpleNamespace(**macros))
    return known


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
