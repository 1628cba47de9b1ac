"""The TPC-H and TPC-DS queries equal a rebuild after inserts, updates and deletes.

The suite takes a few of them. REFRESH_TPC=all takes all 121, and prints how many were refreshed.
"""

import os
from collections import Counter

import duckdb
import pytest

from lakemill.extension_files import extension_file

EVERY_QUERY = os.environ.get("REFRESH_TPC") == "all"
# By suite: its generator, and the tables that change, each with a key and a measure.
SUITES = {
    "tpch": (
        "dbgen(sf = 0.01)",
        {
            "orders": ("o_orderkey", "o_totalprice"),
            "lineitem": ("l_orderkey", "l_quantity"),
            "customer": ("c_custkey", "c_acctbal"),
            "partsupp": ("ps_partkey", "ps_supplycost"),
        },
    ),
    "tpcds": (
        "dsdgen(sf = 0.01)",
        {
            "store_sales": ("ss_ticket_number", "ss_quantity"),
            "store_returns": ("sr_ticket_number", "sr_return_amt"),
            "catalog_sales": ("cs_order_number", "cs_ext_sales_price"),
            "catalog_returns": ("cr_order_number", "cr_return_amount"),
            "web_sales": ("ws_order_number", "ws_net_profit"),
            "web_returns": ("wr_order_number", "wr_return_amt"),
            "inventory": ("inv_item_sk", "inv_quantity_on_hand"),
        },
    ),
}
CHANGES = [
    "insert into {table} select * replace ({key} + 1000000 as {key}) from {table} where {key} % 40 = 1",
    "update {table} set {measure} = {measure} + 1 where {key} % 40 = 2",
    "delete from {table} where {key} % 40 = 3",
]


def rows_of(relation):
    """Sums of floats differ in their last digits from one rebuild to the next."""
    return Counter(tuple(f"{x:.9g}" if isinstance(x, float) else x for x in row) for row in relation.fetchall())


@pytest.mark.parametrize("suite", SUITES if EVERY_QUERY else ["tpch"])
def test_each_query_equals_a_rebuild_after_each_sort_of_change(mill, suite, tmp_path):
    (generator, changing), lake = SUITES[suite], mill.lake()
    reference = duckdb.connect(config={"autoinstall_known_extensions": False})
    reference.execute(f"load '{extension_file(suite)}'; call {generator}")
    lake.execute(f"begin; create schema {mill.schema}; use lake.{mill.schema}")
    for (table,) in reference.sql("select table_name from duckdb_tables()").fetchall():
        reference.execute(f"copy {table} to '{tmp_path / table}.parquet'")
        lake.execute(f"create table {table} as from '{tmp_path / table}.parquet'")
    lake.execute("commit")
    listed = reference.sql(f"select query_nr, query from {suite}_queries()").fetchall()
    queries = {f"q{number}": sql.strip().rstrip(";") for number, sql in listed if EVERY_QUERY or number in (1, 13, 21)}

    def write(name, mode):
        # Some give two columns one name, which a subquery makes distinct.
        mill.write({f"{name}.sql": f"-- @model: {{materialized: table, refresh_mode: {mode}}}\nfrom ({queries[name]})"})

    for name in queries:
        write(name, "auto")
    for each in mill.json("plan", "--explain-refresh")["order"]:
        if not each["refresh"]["obstacle"]:
            write(each["model"], "incremental")
    mill.build()
    always = set(queries)
    for change in CHANGES:
        statements = [
            change.format(table=table, key=key, measure=measure) for table, (key, measure) in changing.items()
        ]
        for database in (lake, reference):
            database.execute("; ".join(["begin", *statements, "commit"]))
        steps = mill.build()
        failed = [(name, note) for name, step in steps.items() for note in step["notes"] if "refresh" in note]
        assert [(name, note) for name, note in failed if "it was stopped" not in note] == []
        for name, sql in queries.items():
            assert rows_of(lake.sql(f"from {name}")) == rows_of(reference.sql(sql)), f"{name} after {change}"
        ways = {name: step["refresh"]["way"] if step.get("refresh") else "untouched" for name, step in steps.items()}
        always -= {name for name, way in ways.items() if way in ("rebuild", "untouched")}
        print(suite, change.split()[0], dict(Counter(ways.values())), failed)
    print(f"{suite}: {len(always)} of {len(queries)} refreshed every time, all but {sorted(set(queries) - always)}")
    assert len(always) > len(queries) / 2
