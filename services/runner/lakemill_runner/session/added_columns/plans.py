"""Has DuckDB plan queries over empty tables, and drop from the plans every column that nothing uses.

Stars, COLUMNS(), natural joins, whole rows and views are resolved by then. So two equal plans compute the same from
the columns that they scan, and this module need not understand any operator but the scan.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb

from lakemill.tables import Table, identifier, literal
from lakemill.v1.refresh_pb2 import RefreshInput
from lakemill_common.lake_settings import ALIAS
from lakemill_common.session_setup import SessionSettings

# The type of each column that is read, by its table and its name.
Scans = dict[Table, dict[str, str]]

# Any other optimizer may make use of the tables being empty.
_PRUNING = "('unused_columns', 'cte_inlining')"
# DuckDB keeps every column of a CTE that is read twice, unless it is told to inline it.
_CTE = re.compile(r"\bAS(?=\s*\(\s*(SELECT|FROM|WITH)\b)", re.IGNORECASE)
_CLOSED = {"autoload_known_extensions": False, "enable_external_access": False, "threads": 1}


class Plans(NamedTuple):
    """The plans of some queries, and what they read."""

    trees: list[Any]
    scans: Scans


def pruned_plans(
    queries: Sequence[str], lakes: Iterable[Sequence[RefreshInput]], prefix: str, settings: Mapping[str, str]
) -> list[Plans | None]:
    """Plans the queries over each set of tables and views, or gives None where one does not bind.

    In the trees, a table whose schema starts with the prefix counts as the one without it.
    """
    with duckdb.connect(config=dict(_CLOSED)) as scratch:
        [(others,)] = scratch.execute(
            f"SELECT string_agg(name) FROM duckdb_optimizers() WHERE name NOT IN {_PRUNING}"
        ).fetchall()
        scratch.execute(f"SET disabled_optimizers = {literal(others)}")
        SessionSettings(scratch).apply(settings)
        return [_plans(scratch, queries, inputs, prefix) for inputs in lakes]


def _plans(
    scratch: duckdb.DuckDBPyConnection, queries: Sequence[str], inputs: Sequence[RefreshInput], prefix: str
) -> Plans | None:
    scratch.execute(f"USE memory; DETACH DATABASE IF EXISTS {ALIAS}; ATTACH ':memory:' AS {ALIAS}; USE {ALIAS}")
    _create(scratch, inputs)
    plans = Plans([], {})
    types = {Table.of(each.name): {column.name: column.type for column in each.columns} for each in inputs}
    for sql in queries:
        # The outer query gives every column the name that a table would have for it.
        query = literal(f"FROM (\n{_inlining(sql)}\n)")
        [(text,)] = scratch.execute(f"SELECT json_serialize_plan({query}, optimize := true)").fetchall()
        answer = json.loads(text, object_hook=lambda node: _without_places(node, types, plans.scans, prefix))
        if answer["error"]:
            return None
        plans.trees.append((answer, scratch.sql(sql).columns))
    return plans


def _create(scratch: duckdb.DuckDBPyConnection, inputs: Iterable[RefreshInput]) -> None:
    """A view can be made only after what it reads, so this goes round until nothing more comes of it."""
    waiting, tried = list(inputs), 0
    while len(waiting) != tried:
        tried = len(waiting)
        for each in waiting[::-1]:
            table, columns = Table.of(each.name), ", ".join(f"{identifier(x.name)} {x.type}" for x in each.columns)
            view = _inlining(each.view_sql)
            made = f"VIEW {table.sql} AS {view}" if view else f"TABLE {table.sql} ({columns})"
            with contextlib.suppress(duckdb.Error):
                scratch.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(table.schema)}; CREATE {made}")
                waiting.remove(each)


def _inlining(sql: str) -> str:
    return _CTE.sub(r"\g<0> NOT MATERIALIZED", sql)


def _without_places(node: dict[str, Any], types: Scans, scans: Scans, prefix: str) -> dict[str, Any]:
    """Takes out where a part stood in the text, and has a scan name its columns and not count them."""
    node.pop("query_location", None)
    if node.get("type") != "LOGICAL_GET" or node["name"] != "seq_scan":
        return node
    found, names = node.pop("function_data"), node.pop("names")
    table = Table(found["schema"], found["table"])
    del node["returned_types"]
    # All else stays, such as the fields that the scan takes out of a struct.
    for column in node["column_indexes"]:
        # A scan of which no column is wanted gives the row id, which is numbered past the table's columns.
        column["index"] = {x: types[table][x] for x in names[column["index"] : column["index"] + 1]}
    scans.setdefault(table, {}).update(each for column in node["column_indexes"] for each in column["index"].items())
    return node | {"scan": Table(table.schema.removeprefix(prefix), table.name)}
