"""Runs templates in Jinja's sandbox, with limits on time and size."""

import contextvars
import functools
import json
import time
from collections.abc import Callable, Iterable, Sized
from types import ModuleType
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

from lakemill_planner import limits
from lakemill_planner.config.conventions import Conventions
from lakemill_planner.problems import Place, ProjectError, did_you_mean

_deadline = contextvars.ContextVar[float]("deadline")
_known_names = contextvars.ContextVar[Iterable[str]]("known_names")
# The names whose values may be `Lazy`.
_LAZY_NAMES = (
    "run_started_at",
    "invocation_id",
    "invocation_args_dict",
    "selected_resources",
    "graph",
    "context",
    "model",
    "results",
    "schemas",
    "database_schemas",
)
# The rest of agate reads and writes files, or leads to other libraries.
_OPEN_IN_AGATE = frozenset(
    {"rows", "columns", "column_names", "column_types", "row_names", "name", "data_type", "index", "count"}
    | {"keys", "values", "items", "get", "dict"}
    | {"values_distinct", "values_sorted", "values_without_nulls", "values_without_nulls_sorted"}
    | {"select", "exclude", "where", "find", "limit", "order_by", "distinct", "rename", "group_by"}
)


class Lazy:
    """Stands for a value that is worked out only where a template really comes to its name."""

    def __init__(self, value: Callable[[], Any]) -> None:
        self._value = value

    @staticmethod
    def resolved(named: Any) -> Any:
        return named._value() if isinstance(named, Lazy) else named


def run(text: str, path: str, names: dict[str, Any], deadline: float, conventions: Conventions) -> str:
    template, output, size = _compiled(text, path, conventions.undefined_is_blank), [], 0
    earlier = _deadline.set(min(deadline, _deadline.get(deadline)))
    _known_names.set(names)
    try:
        for piece in template.root_render_func(template.new_context(names, shared=True)):
            output.append(piece)
            _check_size(size := size + len(piece))
    finally:
        _deadline.reset(earlier)
    return "".join(output)


def macro(text: str, path: str, name: str, names: dict[str, Any], conventions: Conventions) -> Any:
    return getattr(_compiled(text, path, conventions.undefined_is_blank).make_module(names, shared=True), name)


def built_ins() -> dict[str, Any]:
    return {name: value for name, value in _environment(True).globals.items() if name != "lipsum"}


def _check_size(size: int) -> None:
    if size > limits.TEXT_BYTES:
        raise ProjectError("limit_exceeded", f"the template makes a value of over {limits.TEXT_BYTES // 2**20} MiB")


def _checked(value: Any) -> Any:
    if time.monotonic() > _deadline.get():
        message = f"a template may take {limits.TEMPLATE_SECONDS:g} s, and all together {limits.RENDER_SECONDS:g} s"
        raise ProjectError("limit_exceeded", message, "look for a loop that runs too often")
    if isinstance(value, str | list | tuple):
        _check_size(len(value))
    return value


@functools.lru_cache(maxsize=256)
def _is_of_agate(kind: type) -> bool:
    return any(each.__module__.startswith("agate.") for each in kind.__mro__)


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "+"})

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(value, ModuleType):
            return False
        is_own = str(getattr(value, "__module__", "")).startswith("lakemill_planner.") if callable(value) else False
        if _is_of_agate(obj.__class__) and attr not in _OPEN_IN_AGATE and not is_own:
            return False
        return super().is_safe_attribute(obj, attr, value)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(function, "__name__", "") in ("center", "ljust", "rjust", "zfill", "expandtabs"):
            _check_size(args[0] if args and isinstance(args[0], int) else 0)
        return _checked(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(each) if isinstance(each, Sized) else each for each in (left, right)]
        if operator != "+" and isinstance(left, int) and isinstance(right, int):
            # Arithmetic on huge integers cannot be interrupted, so its limit is lower.
            _check_size(64 * left.bit_length() * (right if operator == "**" else 1))
        elif operator == "*" and all(isinstance(size, int) for size in sizes):
            _check_size(sizes[0] * sizes[1])
        return _checked(super().call_binop(context, operator, left, right))


class _WithChecks(NodeTransformer):
    """Loops and joined text pass through the limits, and lazy values are worked out."""

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        return _filtered(node, "resolved") if node.ctx == "load" and node.name in _LAZY_NAMES else node

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _filtered(node.iter, "ticking")
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return _filtered(self.generic_visit(node), "checked")

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        return _filtered(self.generic_visit(node), "checked")


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno, environment=node.environment)


class _Lenient(jinja2.Undefined):
    def __call__(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        self._refuse("there is no macro named")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("jinja_pass_arg", "unsafe_callable", "alters_data"):
            raise AttributeError(name)
        self._refuse("nothing is named", "if it is a package, list it in packages.yml and run `lakemill deps`")

    def _refuse(self, problem: str, otherwise: str = "if the braces are SQL, wrap them in {% raw %}") -> NoReturn:
        if self._undefined_obj is not jinja2.utils.missing or not self._undefined_name:
            self._fail_with_undefined_error()
        hint = did_you_mean(self._undefined_name, _known_names.get(), otherwise)
        raise ProjectError("undefined_name", f"{problem} {self._undefined_name!r}", hint)


class _Strict(_Lenient):
    """It may be tested with `if`, but not printed or looped over."""

    def __str__(self) -> NoReturn:
        self._refuse("nothing is named")

    __iter__ = __str__


@functools.cache
def _environment(lenient: bool) -> _Sandbox:
    extensions, undefined = ["jinja2.ext.do", "jinja2.ext.loopcontrols"], _Lenient if lenient else _Strict
    environment = _Sandbox(extensions=extensions, undefined=undefined, keep_trailing_newline=True, optimized=False)
    environment.filters.update(dict.fromkeys(("as_text", "as_bool", "as_native"), lambda value: value))
    # They need the context so that Jinja does not call them while it compiles.
    environment.filters["ticking"] = jinja2.pass_context(lambda _, items: map(_checked, items))
    environment.filters["checked"] = jinja2.pass_context(lambda _, value: _checked(value))
    environment.filters["resolved"] = jinja2.pass_context(lambda _, value: Lazy.resolved(value))
    environment.filters["as_number"] = lambda value: json.loads(str(value))
    environment.filters["is_list"] = lambda value: isinstance(value, list)
    return environment


@functools.lru_cache(maxsize=4096)
def _compiled(text: str, path: str, lenient: bool) -> jinja2.Template:
    environment = _environment(lenient)
    try:
        code = environment.compile(_WithChecks().visit(environment.parse(text)), path)
    except jinja2.TemplateSyntaxError as error:
        hint = "if the braces are SQL, wrap them in {% raw %} and {% endraw %}"
        raise ProjectError("bad_template", error.message or "", hint, Place(path, error.lineno)) from None
    return environment.template_class.from_code(environment, code, {})
