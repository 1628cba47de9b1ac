"""Asks DuckDB's optimizer whether a filter on a query's output spares any of the query's work."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

# Each of these works on all its input before a filter above it sees a row.
_BLOCKING = ("WINDOW", "GROUP_BY", "AGGREGATE", "CTE")


def stays_on_top(connection: duckdb.DuckDBPyConnection, sql: str, constant: str) -> bool:
    """Whether the comparison with this constant is made only after a window or an aggregate has read every row."""
    # A PIVOT without a list is several statements, which cannot be explained.
    if len(connection.extract_statements(sql)) > 1:
        return True
    [(_, plan)] = connection.execute(f"EXPLAIN (FORMAT json) {sql}").fetchall()
    return any(
        operator["name"].strip() == "FILTER"
        and constant in str(operator["extra_info"].get("Expression"))
        and any(word in below["name"] for below in _walk(operator["children"]) for word in _BLOCKING)
        for operator in _walk(json.loads(plan))
    )


def _walk(operators: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for operator in operators:
        yield operator
        yield from _walk(operator["children"])
