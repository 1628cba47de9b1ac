"""This module writes the SQL that prints rows as valid JSON, with each value exactly as the lake has it.

DuckDB's `to_json` takes most decimals through a DOUBLE (24.00 becomes 24.0), widens a FLOAT (0.1 becomes 0.10000000149)
and prints NaN and the infinities bare, which no strict reader accepts.
"""

import json
from collections.abc import Iterable
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from lakemill.tables import literal
from lakemill_runner.session.unit_of_work import UnitOfWork

_NUMBERS = ("decimal", "float", "double")
_NESTED = ("list", "array", "struct", "map")


def samples(work: UnitOfWork, row: str, rest: str, limit: int) -> list[str]:
    """Returns the first values of `SELECT row FROM rest` as JSON."""
    [(_, kind)] = work.shape(f"SELECT {row} FROM {rest}")
    return [text for (text,) in work.run(f"SELECT {value_text(row, kind)} FROM {rest} LIMIT {limit}")]


def object_text(members: Iterable[tuple[str, str, DuckDBPyType]]) -> str:
    """Returns SQL for the text of a JSON object. Each member is a name, with the SQL and the type of its value."""
    pairs = (
        f"{literal(json.dumps(name, ensure_ascii=False) + ':')}, {value_text(value, kind)}"
        for name, value, kind in members
    )
    return "concat('{', " + ", ',', ".join(pairs) + ", '}')"


def value_text(value: str, kind: DuckDBPyType) -> str:
    """Returns SQL for the JSON text of one value."""
    # A column with no type of its own is described as INTEGER. `to_json` would pass over it, and so over an `error()`.
    if kind.id == "integer":
        return f"coalesce({value}::VARCHAR, 'null')"
    if not _holds_numbers(kind):
        return f"coalesce(to_json({value})::VARCHAR, 'null')"
    return f"CASE WHEN {value} IS NULL THEN 'null' ELSE {_exact_text(value, kind)} END"


def _exact_text(value: str, kind: DuckDBPyType) -> str:
    if kind.id in ("float", "double"):
        number = f"{value}::VARCHAR::DOUBLE" if kind.id == "float" else value
        return f"(CASE WHEN isfinite({value}) THEN to_json({number}) ELSE to_json({value}::VARCHAR) END)::VARCHAR"
    parts: list[tuple[str, Any]] = kind.children
    match kind.id:
        case "decimal":
            # A type with no whole digits prints none, and JSON needs the 0 of 0.5.
            return f"replace({value}::VARCHAR, '.', '0.')" if parts[0][1] == parts[1][1] else f"{value}::VARCHAR"
        case "struct":
            numbered = enumerate(parts, 1)
            return object_text((name, f"struct_extract_at({value}, {at})", part) for at, (name, part) in numbered)
        case "map":
            entry = f"to_json((item).key::VARCHAR)::VARCHAR || ':' || {value_text('(item).value', parts[1][1])}"
            return "'{' || " + _joined(f"map_entries({value})", entry) + " || '}'"
        case _:
            return "'[' || " + _joined(value, value_text("item", parts[0][1])) + " || ']'"


def _joined(items: str, text: str) -> str:
    return f"coalesce(array_to_string(list_transform({items}, lambda item: {text}), ','), '')"


def _holds_numbers(kind: DuckDBPyType) -> bool:
    parts = kind.children if kind.id in _NESTED else ()
    return kind.id in _NUMBERS or any(isinstance(part, DuckDBPyType) and _holds_numbers(part) for _, part in parts)
