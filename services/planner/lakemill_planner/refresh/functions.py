"""Tells which of DuckDB's functions combine or multiply rows."""

import functools
import re

from lakemill_planner.refresh import terms
from lakemill_planner.refresh.terms import Call
from lakemill_planner.sql import scratch
from lakemill_planner.sql.ast import Tree

_COUNTS = ("count", "count_star", "count_if", "countif", "bool_and", "bool_or")
_EXACT_OVER_EXACT_VALUES = ("sum", "avg", "mean", "min", "max")


def is_aggregate(name: str) -> bool:
    return name in _classes()[0]


def multiplies_rows(name: str) -> bool:
    return name in _classes()[1]


def is_repeatable(call: Call, node: Tree) -> bool:
    """Whether an aggregate gives the same value in whatever order its rows come."""
    name = node["function_name"].lower()
    if name in _EXACT_OVER_EXACT_VALUES:
        return terms.is_exact(terms.type_of(call.operation.operands[0]))
    return name in _COUNTS


@functools.cache
def _classes() -> tuple[frozenset[str], frozenset[str]]:
    listed = scratch.rows(
        "SELECT lower(function_name), macro_definition FROM duckdb_functions() "
        "WHERE function_type IN ('aggregate', 'macro')"
    )
    calls = [(name, set(re.findall(r'(\w+)"?\(', text.lower()))) for name, text in listed if text]

    def with_macros(names: set[str]) -> frozenset[str]:
        while more := {name for name, called in calls if called & names} - names:
            names |= more
        return frozenset(names)

    return with_macros({name for name, text in listed if not text}), with_macros({"unnest", "unlist"})
