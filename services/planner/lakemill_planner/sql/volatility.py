"""Finds why a query may give other rows over the same tables."""

from collections.abc import Iterable

from lakemill_planner.sql import ast, scratch
from lakemill_planner.sql.ast import Call, Parsed

# The parser takes these for columns.
_KEYWORDS = frozenset(
    {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
    | {"current_catalog", "current_schema", "current_role", "current_user", "session_user"}
)
# DuckDB calls these stable, or says nothing because they are macros.
_HIDDEN = frozenset(
    {"ago", "current_localtime", "current_localtimestamp", "current_setting", "current_catalog", "getvariable"}
    | {"pg_conf_load_time", "pg_postmaster_start_time", "pg_get_viewdef", "reservoir_quantile", "version"}
)
# DuckDB calls `error` volatile only to keep it in place, and does not list what its binder handles itself.
_STABLE = frozenset({"error", "unnest", "unlist"})


def volatility(parsed: Parsed, macros: list[str]) -> str:
    """`macros` are those that it calls under the name of a built-in function."""
    if macros:
        return f"calls {macros[0]}(), a macro of the lake"
    if parsed.degraded:
        return "has a PIVOT that takes its columns from the data"
    if parsed.samples:
        return "takes a sample"
    if parsed.travels_in_time:
        return "reads a table's past"
    if keywords := _KEYWORDS & parsed.column_names:
        return f"reads {min(keywords)}"
    return next(filter(None, map(_of_call, parsed.functions)), "")


def volatile_columns(queries: Iterable[str]) -> set[str]:
    """Returns the names that these queries give to values made from the clock or from chance, directly or not.

    The empty name is among them if such a value may also decide which rows there are.
    """
    parts = [part for sql in queries for part in ast.split_at_select_lists(sql)]
    found = {name for name, parsed in parts if reads_clock_or_chance(parsed)}
    while more := {name for name, parsed in parts if parsed.column_names & found} - found:
        found |= more
    return found


def reads_clock_or_chance(parsed: Parsed) -> bool:
    calls = (call for call in parsed.functions if is_built_in(call.name))
    return parsed.samples or bool(_KEYWORDS & parsed.column_names) or any(map(_of_call, calls))


def is_built_in(function: str) -> bool:
    return function in scratch.built_in_functions() or function in _STABLE


def _of_call(call: Call) -> str:
    if call.name in _STABLE:
        return ""
    if not is_built_in(call.name):
        return f"calls {call.name}(), which is not built in"
    from_today = call.name == "age" and call.argument_count < 2
    if from_today or call.name in _HIDDEN or not scratch.built_in_functions()[call.name]:
        return f"calls {call.name}()"
    return ""
