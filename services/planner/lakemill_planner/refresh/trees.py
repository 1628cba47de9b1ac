"""Parses, builds and prints DuckDB's whole syntax trees, which a refresh rewrites."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import duckdb

from lakemill.tables import literal
from lakemill_planner.sql import ast, scratch
from lakemill_planner.sql.ast import Tree

_LOCATION = re.compile(r',"query_location":\d+')
_DOUBLE_LITERAL = '"value":{"type":{"id":"DOUBLE"'
# These hold types, values and queries, and no operand of the expression.
_NOT_OPERANDS = ("cast_type", "value", "subquery")


class ObstacleError(Exception):
    """Says which part of a query keeps it from being refreshed in some way."""


def parse(sql: str) -> Tree:
    """Returns a tree of the caller's own, which is known to print as a query of the same meaning."""
    return json.loads(_faithful(sql))  # type: ignore[no-any-return]


def expression(sql: str, **operands: Tree) -> Tree:
    """Parses an expression of the planner's own, and puts trees in place of the columns of those names."""

    def filled(node: Tree) -> Tree:
        return operands.get(node.get("column_names", [""])[0]) or with_operands(node, filled)

    return filled(_parsed(f"SELECT {sql}")["select_list"][0])


def column(name: str) -> Tree:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": [name]}


def table(name: str) -> Tree:
    return {**_parsed("FROM t")["from_table"], "table_name": name}


def subquery(node: Tree) -> Tree:
    return {**_parsed("FROM (SELECT 1)")["from_table"], "subquery": {"node": node, "named_param_map": []}}


def select(items: list[Tree], **clauses: Any) -> Tree:
    return {**_parsed("SELECT 1"), "select_list": items, **clauses}


def printed(node: Tree) -> str:
    statement = {"error": False, "statements": [{"node": node, "named_param_map": []}]}
    try:
        return str(scratch.rows(f"SELECT json_deserialize_sql({literal(json.dumps(statement))})")[0][0])
    except duckdb.Error:
        raise ObstacleError("DuckDB cannot print it") from None


def printed_expression(node: Tree) -> str:
    return printed(select([node | {"alias": ""}])).removeprefix("SELECT ")


def with_operands(node: Tree, replace: Callable[[Tree], Any]) -> Tree:
    """Copies an expression with something else in place of each expression directly inside it."""

    def within(value: Any) -> Any:
        if type(value) is dict:
            return replace(value) if "class" in value else {key: within(each) for key, each in value.items()}
        return [within(each) for each in value] if type(value) is list else value

    return {key: value if key in _NOT_OPERANDS else within(value) for key, value in node.items()}


def replaced(value: Any, replace: Callable[[Tree], Tree | None]) -> Any:
    """Copies any part of a tree, with the nodes for which `replace` has an answer replaced."""
    if type(value) is dict:
        return replace(value) or {key: replaced(each, replace) for key, each in value.items()}
    return [replaced(each, replace) for each in value] if type(value) is list else value


def conjuncts(condition: Tree | None) -> Iterator[Tree]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        for child in condition["children"]:
            yield from conjuncts(child)
    elif condition:
        yield condition


def _parsed(sql: str) -> Tree:
    return json.loads(_serialized(sql))  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def _serialized(sql: str) -> str:
    answer = json.loads(_LOCATION.sub("", next(ast.serialize([sql], whole=True))))
    if answer["error"]:
        raise ObstacleError("DuckDB cannot give its syntax tree")
    return json.dumps(answer["statements"][0]["node"], separators=(",", ":"))


@functools.lru_cache(maxsize=256)
def _faithful(sql: str) -> str:
    tree = _parsed(sql)
    if _DOUBLE_LITERAL in _serialized(sql):
        tree = replaced(tree, _cast_double)
    if _parsed(printed(tree)) != tree:
        raise ObstacleError("DuckDB does not print it as it was written")
    return json.dumps(tree)


def _cast_double(node: Tree) -> Tree | None:
    """DuckDB prints 1e3 as 1000.0, which is a decimal."""
    if node.get("class") == "CONSTANT" and node["value"]["type"]["id"] == "DOUBLE":
        return expression(f"CAST('{node['value']['value']!r}' AS DOUBLE)") | {"alias": node["alias"]}
    return None
