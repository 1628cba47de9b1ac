"""Builds the names that a template can use: Lakemill's own functions and the project's macros."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from lakemill_planner.problems import ProjectError
from lakemill_planner.render import sandbox
from lakemill_planner.render.namespaces import return_value
from lakemill_planner.render.renderer import Renderer


class _Config:
    """A template calls `config` to set fields, and uses its methods to read them."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    def __call__(self, fields: dict[str, Any] | None = None, /, **keywords: Any) -> str:
        return self._renderer.config(fields, **keywords)

    def set(self, name: str, value: Any) -> str:
        return self({name: value})

    def get(self, name: str, default: Any = None, **_options: Any) -> Any:
        value = self._renderer.current.settings.get(name, default)
        return default if value is None and not self._renderer.project.conventions.settings_have_defaults else value

    def meta_get(self, name: str, default: Any = None, **_options: Any) -> Any:
        return self.get("meta", {}).get(name, default)

    def __getitem__(self, name: str) -> Any:
        return self._renderer.current.settings[name]

    def require(self, name: str, **_options: Any) -> Any:
        return self._required(name, self._renderer.current.settings)

    def meta_require(self, name: str, **_options: Any) -> Any:
        return self._required(name, self.get("meta", {}))

    def _required(self, name: str, fields: dict[str, Any]) -> Any:
        # The first pass is what finds the settings, so none is missing yet.
        if name not in fields and self._renderer.targets is not None:
            raise ProjectError("bad_template", f"the template requires `{name}`, which the model does not set")
        return fields.get(name)


def names(renderer: Renderer, more: Callable[[Renderer], dict[str, Any]]) -> dict[str, Any]:
    """Returns one dict for all of a plan's templates. Macros read it as they run, so they see `this` change."""
    namespaces = renderer.namespaces
    var: Any = lambda *args, **kwargs: renderer.var(*args, **kwargs)  # noqa: E731 - a method takes no attribute.
    var.has_var = lambda name: name in renderer.vars
    known = namespaces.shared
    known |= sandbox.built_ins() | more(renderer)
    known |= {name: getattr(renderer, name) for name in ("ref", "source", "env_var", "is_incremental")}
    known["builtins"] = SimpleNamespace(ref=renderer.ref, source=renderer.source, var=renderer.var)
    known |= {"config": _Config(renderer), "var": var, "return": return_value}
    # The project's own name hides nothing, since it may be that of any folder.
    known |= namespaces.by_package | known | namespaces.root
    return known
