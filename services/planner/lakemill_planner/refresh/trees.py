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
    tree = replaced(_parsed(sql), _printable)
    again = _parsed(printed(tree))
    if again != tree and replaced(again, _bare_values) != replaced(tree, _bare_values):
        raise ObstacleError("DuckDB does not print it as it was written")
    return json.dumps(tree)


def _printable(node: Tree) -> Tree | None:
    """Gives a node that DuckDB would print as something else a form that means the same."""
    if node.get("class") == "CONSTANT":
        kind, value = node["value"]["type"]["id"], node["value"].get("value")
        # DuckDB prints 1e3 as 1000.0, which is a decimal. The constant in `x IS TRUE` is read back as a cast.
        sql = f"CAST('{value!r}' AS DOUBLE)" if kind == "DOUBLE" else str(value) if kind == "BOOLEAN" else ""
        return expression(sql) | {"alias": node["alias"]} if sql else None
    if node.get("type") == "JOIN" and node["ref_type"] != "CROSS":
        # It prints CROSS JOIN as a comma, which binds less tightly than the join around it.
        sides = {side: _without_comma(node[side]) for side in ("left", "right")}
        return {key: replaced(each, _printable) for key, each in (node | sides).items()}
    return None


def _without_comma(side: Tree) -> Tree:
    is_cross = side["type"] == "JOIN" and side["ref_type"] == "CROSS"
    return side | {"ref_type": "REGULAR", "condition": expression("true")} if is_cross else side


def _bare_values(node: Tree) -> Tree | None:
    """Takes off the `SELECT *` that DuckDB puts around VALUES each time that it prints them."""
    if node.get("type") != "SUBQUERY" or node.get("alias") != "valueslist" or node.get("column_name_alias") != []:
        return None
    inner = node["subquery"]["node"]
    values = inner.get("from_table", {})
    return (
        values
        if values.get("type") == "EXPRESSION_LIST" and inner == _parsed("FROM t") | {"from_table": values}
        else None
    )
