"""Decides which macro a name means, by dbt's rules for packages and for `adapter.dispatch`."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jinja2

from lakemill_planner.config.owners import conventions_at
from lakemill_planner.config.project import Macro, Package, Project
from lakemill_planner.problems import ProjectError, did_you_mean
from lakemill_planner.render import sandbox
from lakemill_planner.render.macros import ENTRY

Function = Callable[..., Any]

# The namespace of dbt's own macros.
BUILT_IN = "dbt"
_PREFIXES = ("duckdb__", "default__")


class _Returned(Exception):  # noqa: N818 - it carries a value, and is no error.
    """Carries the value of `return()` to the macro's caller. Its message shows only if there is no macro."""

    def __init__(self, value: Any) -> None:
        super().__init__("return() works only inside a macro")
        self.value = value


def return_value(value: Any) -> None:
    raise _Returned(value)


class Namespace(dict[str, Function]):
    """Holds one package's macros. As in dbt it is a mapping, so the sandbox lets a name start with `_`."""

    def __init__(self, package: str) -> None:
        self._package = package

    def __missing__(self, name: str) -> jinja2.Undefined:
        problem = f"{self._package!r} has no macro named {name!r}"
        return jinja2.Undefined(hint=": ".join(filter(None, (problem, did_you_mean(str(name), self)))))


class Namespaces:
    """Holds the macros of the project and of its packages as functions. Each is compiled when it is first called."""

    def __init__(self, project: Project, on_call: Callable[[str], None]) -> None:
        """`on_call` is given the text of each macro that is called."""
        self._project, self._on_call = project, on_call
        self._entered: Package | None = None
        # All that the project's own templates can name, and what the template at hand can. Macros read the latter.
        self.shared: dict[str, Any] = {}
        self.names = collections.ChainMap(dict[str, Any](), self.shared)
        self.by_package = {name: Namespace(name) for name in (*project.packages, project.name)}
        self.root = self.by_package[project.name]
        self.root.update({name: self._function(macro, self.names) for name, macro in project.macros.items()})
        for package in project.packages.values():
            own = self.by_package[package.name]
            # A package's generic test may call the macros beside it by their bare names.
            visible = collections.ChainMap(self.names, dict[str, Any]())
            own.update({name: self._function(macro, visible) for name, macro in package.macros.items()})
            visible.maps[1].update(own)

    @contextlib.contextmanager
    def inside(self, package: Package | None) -> Iterator[None]:
        """In a package's template, a bare name means that package's macro before any other."""
        outer = self._entered, self.names.maps[0]
        self._entered, self.names.maps[0] = package, dict(self.by_package.get(package.name, {})) if package else {}
        try:
            yield
        finally:
            self._entered, self.names.maps[0] = outer

    def dispatch(self, name: str, namespace: str | None, built_in: Mapping[str, Function]) -> Function:
        """Finds the implementation of a macro. `built_in` holds dbt's own, by their names without a prefix."""
        project = self._project
        if namespace in project.search_orders:
            order = [*project.search_orders[str(namespace)], *([BUILT_IN] if namespace == BUILT_IN else [])]
        elif namespace == BUILT_IN or namespace in self.by_package:
            order = [project.name, str(namespace)]
        else:
            # With no namespace, an implementation for DuckDB wins wherever it is.
            nearest = self._nearest(self._entered)
            candidates = (self.by_package[each].get(prefix + name) for prefix in _PREFIXES for each in nearest)
            if found := next(filter(None, candidates), None):
                return found
            order = [*nearest, BUILT_IN]
        for package in order:
            macros = self.by_package.get(package, Namespace(package))
            found = next((macros[prefix + name] for prefix in _PREFIXES if prefix + name in macros), None)
            if found := found or (built_in.get(name) if package == BUILT_IN else None):
                return found
        message = f"there is no macro named 'duckdb__{name}' or 'default__{name}' in {' or '.join(order)}"
        raise ProjectError("undefined_name", message, "define one, or correct `dispatch` in the project file")

    def generic_test(self, kind: str, within: Package | None) -> Function | None:
        """Finds the macro of a test such as `dbt_utils.recency`."""
        package, _, name = kind.rpartition(".")
        order = [package] if package else self._nearest(within)
        candidates = (self.by_package[each].get(f"test_{name}") for each in order if each in self.by_package)
        return next(filter(None, candidates), None)

    def generic_tests(self) -> list[str]:
        """Lists the names that a property file would give the tests."""
        return [
            ("" if macros is self.root else f"{package}.") + name.removeprefix("test_")
            for package, macros in self.by_package.items()
            for name in macros
            if name.startswith("test_")
        ]

    def _nearest(self, package: Package | None) -> list[str]:
        """The packages whose macros a template can call by their bare names."""
        return [*([package.name] if package else []), self._project.name]

    def _function(self, macro: Macro, names: Any) -> Function:
        conventions = conventions_at(self._project, macro.place.path)
        compiled = functools.cache(lambda: sandbox.macro(macro.text, macro.place.path, ENTRY, names, conventions))

        def call(*args: Any, **kwargs: Any) -> Any:
            self._on_call(macro.text)
            try:
                return compiled()(*args, **kwargs)
            except _Returned as returned:
                return returned.value
            except TypeError as error:
                error.args = (str(error).replace(repr(ENTRY), repr(macro.name)),)
                raise

        return call
