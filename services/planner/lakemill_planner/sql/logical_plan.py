"""This module holds all knowledge of DuckDB's logical plan, and reads from it where each column comes from.

DuckDB has by then resolved every name, star, alias and macro, so only a few operators are left to understand. The
plan is not optimized, since the optimizer would find that the tables are empty and drop them.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import duckdb

from lakemill.tables import Table, fold, literal
from lakemill.v1.manifest_pb2 import SOURCE_KIND_TABLE, SourceKind

_Node = dict[str, Any]

# A lambda's body, in `function_data`, numbers its own parameters. The columns that it uses are the call's arguments.
_WITHOUT_COLUMNS = frozenset({"function_data", "return_type", "arguments", "original_arguments", "value"})


class UntraceableError(Exception):
    """The columns of a query cannot be followed, for the reason that the message gives."""


class Origin(NamedTuple):
    """An origin is a column of a table that a query reads."""

    table: Table
    column: str
    kind: SourceKind.ValueType = SOURCE_KIND_TABLE


@dataclass(frozen=True)
class Flow:
    """A flow tells what a query does with the columns of its inputs."""

    # For each output column, by name, the columns that its values are computed from.
    outputs: dict[str, frozenset[Origin]]
    # The columns that decide which rows there are, and in what order.
    deciding_rows: frozenset[Origin]

    @property
    def read(self) -> frozenset[Origin]:
        return self.deciding_rows.union(*self.outputs.values())

    def renamed(self, rename: Callable[[Origin], Origin]) -> "Flow":
        outputs = {name: frozenset(map(rename, origins)) for name, origins in self.outputs.items()}
        return Flow(outputs, frozenset(map(rename, self.deciding_rows)))


def prepare(connection: duckdb.DuckDBPyConnection) -> None:
    """Makes DuckDB plan a PIVOT of any width as filtered aggregates, which keep its columns apart."""
    connection.execute("SET pivot_filter_threshold = 1_000_000")


def flow_of(connection: duckdb.DuckDBPyConnection, sql: str, ctes_as_tables: Mapping[str, Table]) -> Flow:
    """Binds the query without running it. A CTE named in `ctes_as_tables` counts as that table."""
    if "ordinality" in fold(sql):
        # DuckDB fails to serialize WITH ORDINALITY, unless a lateral join has made it work out the types again.
        sql = f"SELECT q.* EXCLUDE (_one) FROM (SELECT 1 AS _one), LATERAL (SELECT _one, * FROM (\n{sql}\n)) q"
    # The outer query gives every column the name that a table would have for it.
    query = literal(f"FROM (\n{sql}\n)")
    options = "optimize := false, skip_null := true, skip_empty := true"
    [(text,)] = connection.execute(f"SELECT json_serialize_plan({query}, {options})").fetchall()
    answer = json.loads(text)
    if answer["error"]:
        raise UntraceableError(answer["error_message"].partition("\n")[0])
    [root], reading = answer["plans"], _Reading(ctes_as_tables)
    # DuckDB puts a cast, which has no name, around a column that holds an untyped NULL.
    named = zip((each.get("child", each) for each in root["expressions"]), reading.columns(root), strict=True)
    return Flow({each["alias"]: column.origins for each, column in named}, frozenset(reading.deciding_rows))


class _Column(NamedTuple):
    origins: frozenset[Origin] = frozenset()
    # The fields of a struct that the query itself packs, so that taking one out leaves the others behind.
    fields: Mapping[str, "_Column"] = {}
    # It is a subquery's copy of an outer column. DuckDB groups by those, though the query does not.
    is_correlated: bool = False


def _merged(columns: Iterable[_Column]) -> _Column:
    return _Column(frozenset().union(*(each.origins for each in columns)))


class _Reading:
    """Works out the columns that each operator gives, in their order, from those of its children."""

    def __init__(self, ctes_as_tables: Mapping[str, Table]) -> None:
        self.deciding_rows: set[Origin] = set()
        self._ctes_as_tables = ctes_as_tables
        # The plan numbers each operator that makes columns, and each CTE.
        self._numbered: dict[int, list[_Column]] = {}
        self._cte_tables: dict[int, Table] = {}
        # The outer columns of each correlated subquery that is being read, the innermost last.
        self._correlated: list[list[_Column]] = []

    def columns(self, node: _Node) -> list[_Column]:
        match node["type"].removeprefix("LOGICAL_"):
            case "GET":
                return self._scan(node)
            case "COMPARISON_JOIN" | "DELIM_JOIN" | "ASOF_JOIN" | "ANY_JOIN" | "CROSS_PRODUCT" | "POSITIONAL_JOIN":
                return self._join(node)
            case "UNION" | "INTERSECT" | "EXCEPT":
                return self._set_operation(node)
            case "RECURSIVE_CTE":
                return self._recursion(node)
            case "MATERIALIZED_CTE":
                definition, query = node["children"]
                self._number(node["table_index"], self.columns(definition))
                if table := self._ctes_as_tables.get(node["ctename"]):
                    self._cte_tables[node["table_index"]] = table
                return self.columns(query)
            case "CTE_REF":
                columns = self._numbered[node["cte_index"]]
                if table := self._cte_tables.get(node["cte_index"]):
                    columns = [_Column(frozenset({Origin(table, name)})) for name in node["bound_columns"]]
                return self._number(node["table_index"], columns)
            case "DELIM_GET":
                return self._number(node["table_index"], self._correlated[-1])
            case "DUMMY_SCAN":
                return self._number(node["table_index"], [_Column()])
            case "CHUNK_GET":
                raise UntraceableError("it describes tables, and does not read their rows")
        return self._over_one_child(node, self.columns(node["children"][0]))

    def _over_one_child(self, node: _Node, below: list[_Column]) -> list[_Column]:
        expressions = node.get("expressions", [])
        match node["type"].removeprefix("LOGICAL_"):
            case "PROJECTION":
                return self._number(node["table_index"], self._each(expressions, below))
            case "EXPRESSION_GET":
                by_column = zip(*(self._each(row, below) for row in expressions), strict=True)
                return self._number(node["table_index"], map(_merged, by_column))
            case "AGGREGATE_AND_GROUP_BY":
                return self._aggregate(node, below)
            case "WINDOW":
                return below + self._number(node["window_index"], (self._window(each, below) for each in expressions))
            case "UNNEST":
                return below + self._number(node["unnest_index"], self._decide_rows(self._each(expressions, below)))
            case "FILTER" | "ORDER_BY" | "DISTINCT" | "LIMIT" | "SAMPLE":
                self._decide_rows(self._within(node | {"children": []}, below))
                return below
        raise UntraceableError(f"its plan has the operator {node['type']}")

    def _scan(self, node: _Node) -> list[_Column]:
        # A scan of which no column is wanted still gives one. The row id is numbered past the table's columns.
        indexes = [each["index"] for each in node.get("column_indexes", ())] or [len(node["names"])]
        if node["name"] == "seq_scan":
            table, names = Table(node["function_data"]["schema"], node["function_data"]["table"]), node["names"]
            origins = (frozenset(Origin(table, name) for name in names[at : at + 1]) for at in indexes)
            return self._number(node["table_index"], map(_Column, origins))
        # A table function, such as `unnest(tags)`, gets its arguments from a child, and passes on some of its columns.
        below = self.columns(node["children"][0]) if "children" in node else []
        result = _merged(self._decide_rows(below[: len(node.get("input_table_types", ()))]))
        passed_on = [below[at] for at in node.get("projected_input", ())]
        return self._number(node["table_index"], [result] * len(indexes)) + passed_on

    def _join(self, node: _Node) -> list[_Column]:
        left = self.columns(node["children"][0])
        if outer := self._each(node.get("duplicate_eliminated_columns", ()), left):
            self._correlated.append([each._replace(is_correlated=True) for each in outer])
            right = [each._replace(is_correlated=False) for each in self.columns(node["children"][1])]
            self._correlated.pop()
        else:
            right = self.columns(node["children"][1])
        compared = list(self._within([node.get("condition"), node.get("predicate")], left + right))
        for condition in node.get("conditions", ()):
            compared += (self._value(condition["left"], left), self._value(condition["right"], right))
        self._decide_rows(compared)
        match node.get("join_type"):
            case "SEMI" | "ANTI":
                return left
            case "RIGHT_SEMI" | "RIGHT_ANTI":
                return right
            case "MARK":  # It adds the value of an IN or an EXISTS.
                return left + self._number(node["mark_index"], [_merged(compared)])
        return left + right

    def _set_operation(self, node: _Node) -> list[_Column]:
        branches = [self.columns(child) for child in node["children"]]
        if node["type"] != "LOGICAL_UNION" or not node.get("setop_all", True):
            self._decide_rows(column for branch in branches for column in branch)
        giving = branches[:1] if node["type"] == "LOGICAL_EXCEPT" else branches
        return self._number(node["table_index"], map(_merged, zip(*giving, strict=True)))

    def _recursion(self, node: _Node) -> list[_Column]:
        """A value may move one column further with each round, so the step is read until nothing is added."""
        anchor, step = node["children"]
        known, columns = None, self.columns(anchor)
        while columns != known:
            known = self._number(node["table_index"], columns)
            columns = list(map(_merged, zip(known, self.columns(step), strict=True)))
        self._decide_rows(columns if not node.get("union_all") or "key_targets" in node else ())
        return columns

    def _aggregate(self, node: _Node, below: list[_Column]) -> list[_Column]:
        keys = self._decide_rows(self._each(node.get("groups", ()), below))
        written = [key for key in keys if not key.is_correlated]
        results = (_merged([each, *written]) for each in self._each(node.get("expressions", ()), below))
        groupings = (_merged(keys[at] for at in each) for each in node.get("grouping_functions", ()))
        return [
            *self._number(node["group_index"], keys),
            *self._number(node["aggregate_index"], results),
            *self._number(node["groupings_index"], groupings),
        ]

    def _window(self, call: _Node, below: list[_Column]) -> _Column:
        keys = (key for key in self._each(call.get("partitions", ()), below) if not key.is_correlated)
        return _merged([*keys, self._value(call | {"partitions": []}, below)])

    def _each(self, expressions: Iterable[_Node], below: list[_Column]) -> list[_Column]:
        return [self._value(each, below) for each in expressions]

    def _value(self, expression: _Node, below: list[_Column]) -> _Column:
        match expression:
            case {"type": "BOUND_REF", "index": index}:
                return below[int(index)]
            # Under a table function, columns still go by the number of the operator that made them.
            case {"type": "BOUND_COLUMN_REF", "binding": {"table_index": number, "column_index": index}}:
                return self._numbered[number][int(index)]
            case {"name": "struct_pack", "children": children, "return_type": {"type_info": {"child_types": types}}}:
                values = self._each(children, below)
                names = (fold(each.get("first", "")) for each in types)
                return _Column(_merged(values).origins, dict(zip(names, values, strict=True)))
            case {"name": "struct_extract", "children": [struct, {"value": {"value": str(name)}}]}:
                whole = self._value(struct, below)
                return whole.fields.get(fold(name), _Column(whole.origins))
        return _merged(self._within(expression, below))

    def _within(self, part: _Node | list[Any], below: list[_Column]) -> Iterator[_Column]:
        """Gives the value of each outermost expression inside a part of the plan."""
        for each in part if isinstance(part, list) else (part[key] for key in part.keys() - _WITHOUT_COLUMNS):
            if isinstance(each, dict) and "expression_class" in each:
                yield self._value(each, below)
            elif isinstance(each, dict | list):
                yield from self._within(each, below)

    def _number(self, number: int, columns: Iterable[_Column]) -> list[_Column]:
        self._numbered[number] = list(columns)
        return self._numbered[number]

    def _decide_rows(self, columns: Iterable[_Column]) -> list[_Column]:
        listed = list(columns)
        self.deciding_rows.update(*(each.origins for each in listed))
        return listed
