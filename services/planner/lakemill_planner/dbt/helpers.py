"""Provides the functions and modules of dbt's template context that need nothing of the project."""

import hashlib
import json
from types import SimpleNamespace
from typing import Any, NoReturn

import yaml

from lakemill_planner.config import yamltext
from lakemill_planner.config.conventions import DBT
from lakemill_planner.problems import Place, ProjectError

_VERSION = "1.11.0"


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


def context_free() -> dict[str, Any]:
    return {
        **dict.fromkeys(("zip", "zip_strict"), lambda *lists, **_: list(zip(*lists, strict=False))),
        # Not a real set, whose order would change the SQL from one plan to the next.
        **dict.fromkeys(("set", "set_strict"), lambda value, default=None: dict.fromkeys(value).keys()),
        "exceptions": SimpleNamespace(raise_compiler_error=_raise_error, warn=_silent),
        "fromjson": _from_json,
        "tojson": lambda value, default=None, sort_keys=False: json.dumps(value, sort_keys=sort_keys),
        "fromyaml": lambda value, default=None: yamltext.load(value, Place(), DBT),
        "toyaml": _to_yaml,
        "local_md5": lambda value: hashlib.md5(value.encode(), usedforsecurity=False).hexdigest(),
        "dbt_version": _VERSION,
    }
