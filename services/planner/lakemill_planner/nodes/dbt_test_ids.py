"""Gives a declared test the name and the id that dbt gives it, by which other tools know it."""

import hashlib
import re
from typing import Any, NamedTuple

from lakemill_planner.config.columns import TestSpec

# dbt takes these for settings wherever they stand, and all else that is not under `config` for arguments.
_NO_ARGUMENTS = frozenset(
    {"name", "description", "severity", "tags", "enabled", "where", "limit", "warn_if", "error_if", "fail_calc"}
    | {"store_failures", "store_failures_as", "meta", "database", "schema", "alias"}
)
_NOT_A_WORD = re.compile(r"\W+", re.ASCII)


class Tested(NamedTuple):
    """Says how dbt refers to the table that a test is declared on."""

    # Such as `orders_v2`, and `ref('orders', version='2')`.
    name: str
    call: str
    is_source: bool = False

    @classmethod
    def model(cls, name: str, version: Any = None) -> "Tested":
        if not version:
            return cls(name, f"ref('{name}')")
        return cls(f"{name}_v{version}", f"ref('{name}', version='{version}')")

    @classmethod
    def source(cls, source_name: str, table_name: str) -> "Tested":
        return cls(f"{source_name}_{table_name}", f"source('{source_name}', '{table_name}')", is_source=True)


def metadata_of(spec: TestSpec, tested: Tested) -> dict[str, Any]:
    """Returns dbt's `test_metadata`, whose arguments are as they were written."""
    namespace, _, name = spec.kind.rpartition(".")
    arguments = {
        key: each for key, each in spec.options.items() if not (key in _NO_ARGUMENTS or key in spec.configured)
    }
    arguments |= {"column_name": spec.column} if spec.column else {}
    arguments["model"] = f"{{{{ get_where_subquery({tested.call}) }}}}"
    return {"name": name, "namespace": namespace or None, "kwargs": arguments}


def dbt_name(spec: TestSpec, tested: Tested, metadata: dict[str, Any]) -> str:
    """Returns what follows the package in the test's `unique_id`: its name, a dot and a short hash."""
    arguments = metadata["kwargs"]
    listed = (part for key in sorted(arguments, key=str) if key != "model" for part in _parts(arguments[key]))
    kind = "_".join(filter(None, (metadata["namespace"], "source" * tested.is_source, metadata["name"])))
    words = "__".join(_NOT_A_WORD.sub("_", str(part)) for part in listed)
    name = spec.options.get("name") or f"{kind}_{tested.name}_{words}"
    hashed = hashlib.md5(f"{name}{_as_text(metadata)!r}".encode(errors="replace"), usedforsecurity=False)
    return f"{name}.{hashed.hexdigest()[-10:]}"


def _parts(argument: Any) -> list[Any]:
    if isinstance(argument, dict):
        return list(argument.values())
    return argument if isinstance(argument, list) else [argument]


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(value[key]) for key in sorted(value, key=str)}
    return list(map(_as_text, value)) if isinstance(value, list) else str(value)
