"""Reads DuckDB's syntax tree. The rest of the planner sees only the facts gathered here."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import duckdb

from lakemill.tables import fold, literal
from lakemill_planner import limits
from lakemill_planner.memo import digest
from lakemill_planner.problems import Place, ProjectError
from lakemill_planner.sql import scratch
from lakemill_planner.sql.pivots import StandIn
from lakemill_planner.sql.text import Offsets, line_at, tokens

PARSER, DIALECT, VERSION = "duckdb", "duckdb", duckdb.__version__

_BATCH = 250
_LOCATION = re.compile(r'"query_location":\d+')
_CANNOT_SERIALIZE = "not implemented"
_NO_NAMES: frozenset[str] = frozenset()

Tree = dict[str, Any]


class Name(NamedTuple):
    """Holds a dotted name, or a string literal as its one part, and where it starts."""

    parts: tuple[str, ...]
    start: int
    has_alias: bool = False


class Call(NamedTuple):
    """Describes one call of a function in a query."""

    name: str
    start: int
    argument_count: int
    # The first argument, if it is a literal string or a list of them.
    literals: tuple[Name, ...] | None


@dataclass
class Parsed:
    """Holds the facts that the syntax tree gives about a query."""

    # Equal for queries that differ only in comments, whitespace and the case of keywords.
    hash: str
    # The names after FROM that are not CTEs.
    tables: list[Name] = field(default_factory=list)
    table_functions: list[Call] = field(default_factory=list)
    functions: list[Call] = field(default_factory=list)
    ctes: list[str] = field(default_factory=list)
    # The last part of each column reference. `current_date` is one of them.
    column_names: set[str] = field(default_factory=set)
    # The column references of three or more parts, which may name their table's schema.
    long_columns: list[Name] = field(default_factory=list)
    # What SHOW lists.
    listings: list[Name] = field(default_factory=list)
    samples: bool = False
    travels_in_time: bool = False
    # It has a subquery that may give a column its name, or it describes a table.
    shows_tables: bool = False
    ends_in_order_by: bool = False
    # The query, or one within it, has an ORDER BY.
    orders_somewhere: bool = False
    # Why the facts come from a stand-in of the query.
    degraded: str = ""


def parse(sql: str) -> Parsed:
    [result] = parse_each([sql])
    if isinstance(result, ProjectError):
        raise result
    return result


def parse_each(queries: Sequence[str]) -> Iterator[Parsed | ProjectError]:
    """An error's place holds only the line within the query."""
    for sql, tree in zip(queries, serialize(queries), strict=True):
        try:
            yield _facts(sql, tree)
        except ProjectError as error:
            yield error
        except RecursionError:
            yield ProjectError("limit_exceeded", f"the query nests deeper than {limits.SQL_DEPTH:,} levels")


def split_at_select_lists(sql: str) -> list[tuple[str, Parsed]]:
    """Returns the facts of each named item of a SELECT list under its name, and those of the rest under none."""
    root, parts = _only_statement(sql, json.loads(next(serialize([sql])))), list[tuple[str, Parsed]]()
    waiting: list[Any] = [root]
    for node in waiting:
        if type(node) is dict:
            for item in [item for item in node.get("select_list", ()) if item.get("alias")]:
                node["select_list"].remove(item)
                parts.append((fold(item["alias"]), _Walk(Parsed(""), int).over(item)))
            # A column that is only passed on decides no row.
            node["select_list"] = [item for item in node.get("select_list", ()) if item["type"] != "COLUMN_REF"]
        waiting += node.values() if type(node) is dict else node if type(node) is list else ()
    return [*parts, ("", _Walk(Parsed(""), int).over(root))]


def serialize(queries: Sequence[str], *, whole: bool = False) -> Iterator[str]:
    """DuckDB's tree of each query, as JSON. One call for many queries is five times faster than one for each."""
    options = "" if whole else ", skip_default := true"
    for start in range(0, len(queries), _BATCH):
        # Literals, since the first bound parameter makes DuckDB import pandas.
        texts = ", ".join(literal(sql.replace("\0", " ")) for sql in queries[start : start + _BATCH])
        for (tree,) in scratch.rows(f"SELECT json_serialize_sql(unnest([{texts}]){options})"):
            yield tree


def _facts(sql: str, serialized: str) -> Parsed:
    tree, position = json.loads(serialized), Offsets(sql)
    parsed = Parsed(digest(_LOCATION.sub("", serialized)))
    if tree.get("error_type") == _CANNOT_SERIALIZE and (stand_in := StandIn(sql)).sql != sql:
        parsed = Parsed(digest(sql), degraded="a PIVOT takes its columns from the data")
        tree, within = json.loads(next(serialize([stand_in.sql]))), Offsets(stand_in.sql)
        if tree.get("error_type") == "parser":
            hint = "list its values with IN (...), or put what it pivots in a CTE"
            raise ProjectError("unreadable_pivot", "cannot tell what this PIVOT reads", hint)
        return _Walk(parsed, lambda byte: stand_in.original(within(byte))).over(_only_statement(sql, tree))
    return _Walk(parsed, position).over(_only_statement(sql, tree))


def _only_statement(sql: str, tree: Tree) -> Tree:
    if tree["error"] and tree["error_type"] != _CANNOT_SERIALIZE:
        message, line = tree["error_message"], line_at(sql, int(tree.get("position", 0)))
        if "expression depth" in message or "memory exhausted" in message:
            raise ProjectError("limit_exceeded", f"the query nests deeper than {limits.SQL_DEPTH:,} levels")
        raise ProjectError("syntax_error", message, "correct the SQL, which is DuckDB's dialect", Place("", line))
    statements = tree.get("statements", [])
    if len(statements) == 1 and not statements[0].get("named_param_map"):
        return statements[0]["node"]  # type: ignore[no-any-return]
    found = tokens(sql)
    second = next((index + 1 for index, token in enumerate(found[:-1]) if token.word == ";"), 0)
    if not found:
        message = "there is no query"
    elif second:
        message = "there is more than one statement"
    elif statements:
        message = "the query has a parameter (? or $1), which nothing fills"
    else:
        message = tree["error_message"] if "SELECT" not in tree["error_message"] else "this statement is not a query"
    place = Place("", line_at(sql, found[second].start) if found else 0)
    raise ProjectError("not_one_query", message, "write exactly one SELECT", place)


def _is_ordered(query: Tree) -> bool:
    return any(each["type"] == "ORDER_MODIFIER" for each in query.get("modifiers", ()))


class _Walk:
    def __init__(self, parsed: Parsed, position: Callable[[int], int]) -> None:
        self._parsed, self._position = parsed, position

    def over(self, root: Tree) -> Parsed:
        self._visit(root, _NO_NAMES)
        self._parsed.ends_in_order_by = _is_ordered(root)
        return self._parsed

    def _visit(self, node: Tree, ctes: frozenset[str]) -> None:
        parsed, kind = self._parsed, node.get("type")
        if kind == "COLUMN_REF":
            parts = node["column_names"]
            parsed.column_names.add(fold(parts[-1]))
            if len(parts) > 2:
                parsed.long_columns.append(Name(tuple(parts), self._start(node)))
            return None
        if kind == "VALUE_CONSTANT":
            return None
        if kind in ("FUNCTION", "WINDOW_AGGREGATE"):
            parsed.functions.append(self._call(node))
        elif "class" not in node:
            return self._visit_clause(node, kind, ctes)
        parsed.shows_tables |= kind == "SUBQUERY"
        return self._visit_all(node.values(), ctes)

    def _visit_clause(self, node: Tree, kind: object, ctes: frozenset[str]) -> None:
        parsed = self._parsed
        parsed.orders_somewhere |= _is_ordered(node)
        parsed.samples |= bool(node.get("sample"))
        parsed.shows_tables |= kind == "SHOW_REF"
        # A CTE sees those before it. It sees itself only in the second half of a recursive union.
        for entry in node.pop("cte_map", {}).get("map", ()):
            self._visit(entry["value"], ctes)
            parsed.ctes.append(entry["key"])
            ctes |= {fold(entry["key"])}
        if kind == "RECURSIVE_CTE_NODE":
            self._visit(node.pop("right"), ctes | {fold(node["cte_name"])})
        elif kind == "BASE_TABLE":
            if not node.get("table_name"):
                raise ProjectError("syntax_error", "the name after FROM is empty", "name a table or a file")
            parts = tuple(node[key] for key in ("catalog_name", "schema_name", "table_name") if node.get(key))
            is_cte = fold(parts[-1]) in ctes and [fold(part) for part in parts[:-1]] in ([], ["recurring"])
            if not is_cte:
                parsed.tables.append(Name(parts, self._start(node), bool(node.get("alias"))))
            parsed.travels_in_time |= bool(node.get("at_clause"))
        elif kind == "TABLE_FUNCTION":
            function = node.pop("function")
            parsed.table_functions.append(self._call(function))
            self._visit_all(function.values(), ctes)
        elif kind == "SHOW_REF" and not node.get("query"):
            parsed.listings.append(Name((node.get("table_name", "tables").strip('"'),), 0))
        self._visit_all(node.values(), ctes)

    def _visit_all(self, values: Iterable[Any], ctes: frozenset[str]) -> None:
        for value in values:
            if type(value) is dict:
                self._visit(value, ctes)
            elif type(value) is list:
                self._visit_all(value, ctes)

    def _call(self, node: Tree) -> Call:
        arguments = node.get("children", ())
        literals = self._literals(arguments[0]) if arguments and not arguments[0].get("alias") else None
        return Call(fold(node.get("function_name", "")), self._start(node), len(arguments), literals)

    def _literals(self, node: Tree) -> tuple[Name, ...] | None:
        if node["type"] == "VALUE_CONSTANT" and node["value"]["type"]["id"] == "VARCHAR":
            return (Name((node["value"].get("value", ""),), self._start(node)),)
        if node.get("function_name") == "list_value":
            items = [self._literals(child) for child in node.get("children", ())]
            return tuple(name for item in items for name in item or ()) if all(items) else None
        return None

    def _start(self, node: Tree) -> int:
        return self._position(node.get("query_location", 0))
