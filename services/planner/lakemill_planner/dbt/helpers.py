"""Provides the functions and modules of dbt's template context that need neither the lake nor the run."""

import hashlib
import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import yaml

from lakemill_planner.config import yamltext
from lakemill_planner.config.conventions import DBT
from lakemill_planner.problems import Place, ProjectError
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.render.template import Template

_VERSION = "1.11.0"
_ERRORS = ("compiler_error", "database_error", "dependency_error", "not_implemented", "fail_fast_error")


def _raise_error(msg: Any, *_node: Any) -> NoReturn:
    raise ProjectError("raised", str(msg))


def _from_json(string: str, default: Any = None) -> Any:
    try:
        return json.loads(string)
    except ValueError:
        return default


def _to_yaml(value: Any, default: Any = None, sort_keys: bool = False) -> str:
    return yaml.safe_dump(json.loads(json.dumps(value)), sort_keys=sort_keys)


def _diff_of_two_dicts(dict_a: dict[str, list[str]], dict_b: dict[str, list[str]]) -> dict[str, list[str]]:
    """Gives what only the first has, without regard to case."""
    other = {key.casefold(): {each.casefold() for each in values} for key, values in dict_b.items()}
    left = {
        key: [x for x in values if x.casefold() not in other.get(key.casefold(), ())] for key, values in dict_a.items()
    }
    return {key: values for key, values in left.items() if values or key.casefold() not in other}


def _try_or_compiler_error(message_if_exception: str, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return func(*args, **kwargs)
    except (ValueError, TypeError, LookupError, ArithmeticError):
        _raise_error(message_if_exception)


def _wrong_type(relation: Any, expected_type: str, model: Any = None) -> NoReturn:
    _raise_error(f"{relation} is there, but it is no {expected_type}")


def names(renderer: Renderer) -> dict[str, Any]:
    def log(msg: Any, info: bool = False) -> str:
        renderer.inquiry.printed += [renderer.as_sql(msg)] if info else []
        return ""

    def warn(msg: Any, node: Any = None) -> str:
        message = " ".join(renderer.as_sql(msg).split())
        # The first pass over a model would say it a second time.
        if renderer.targets is not None:
            renderer.current.report.warn("warned", message, renderer.place())
        return log(f"warning: {message}", info=True)

    raising = dict.fromkeys((f"raise_{each}" for each in _ERRORS), _raise_error)
    return {
        "log": log,
        "print": lambda msg: log(msg, info=True),
        "render": lambda string: renderer.text_of(Template.of(str(string), eager=True)),
        "exceptions": SimpleNamespace(**raising, relation_wrong_type=_wrong_type, warn=warn),
    }


def context_free() -> dict[str, Any]:
    return {
        "try_or_compiler_error": _try_or_compiler_error,
        "diff_of_two_dicts": _diff_of_two_dicts,
        **dict.fromkeys(("zip", "zip_strict"), lambda *lists, **_: list(zip(*lists, strict=False))),
        # Not a real set, whose order would change the SQL from one plan to the next.
        **dict.fromkeys(("set", "set_strict"), lambda value, default=None: dict.fromkeys(value).keys()),
        "fromjson": _from_json,
        "tojson": lambda value, default=None, sort_keys=False: json.dumps(value, sort_keys=sort_keys),
        "fromyaml": lambda value, default=None: yamltext.load(value, Place(), DBT),
        "toyaml": _to_yaml,
        "local_md5": lambda value: hashlib.md5(value.encode(), usedforsecurity=False).hexdigest(),
        "dbt_version": _VERSION,
    }
