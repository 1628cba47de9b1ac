"""`partitioned_by` and `sorted_by` shape a table's files, through rebuilds, increments and rollbacks."""

import re

import pytest

ROWS = "select date '2026-01-01' + (range % 45)::int as day, range * 7919 % 1000 as n from range({})"


def model(count=1000, **settings):
    return {"t.sql": f"{{{{ config({settings!r}) }}}} {ROWS.format(count)}"}


def layout(mill):
    """The partitions that the table's files lie in, and whether each file has falling `n`."""
    lake, table = mill.lake(), f"{mill.schema}.t"
    files = [name for (name,) in lake.sql(f"select distinct filename from {table}").fetchall()]
    rises = f"from {table} qualify n > lag(n) over (partition by filename order by file_row_number)"
    return {"/".join(re.findall(r"\w+=\w+", name)) for name in files}, not lake.sql(rises).fetchall()


def test_a_layout_survives_a_rebuild_and_comes_back_with_a_rollback(mill):
    settings = {"materialized": "table", "partitioned_by": "year(day), month(day)", "sorted_by": ["N desc"]}
    by_month = ({"year=2026/month=1", "year=2026/month=2"}, True)
    mill.write(model(**settings))
    mill.build()
    mill.write(model(300_000, **settings))
    mill.build()
    assert layout(mill) == by_month
    mill.write(model(300_000, materialized="table", description="Flat"))
    assert mill.build()["t"]["state"] == "built"
    assert layout(mill)[0] == {""}
    mill.cli("rollback", mill.last_run["id"])
    assert layout(mill) == by_month
    assert mill.query(f"select count(*) from {mill.schema}.t") == [(300_000,)]


def test_an_incremental_model_keeps_its_history_when_its_layout_changes(mill):
    settings = {"materialized": "incremental", "unique_key": "n"}
    mill.write(model(100, **settings))
    mill.build()
    mill.write(model(10, **settings, partitioned_by=["bucket(2, n)"], sorted_by="n desc", description="Kept"))
    mill.build()
    assert layout(mill) == ({"bucket=0", "bucket=1"}, True)
    assert mill.query(f"select count(*) from {mill.schema}.t") == [(100,)]
    mill.write(model(200, **settings, partitioned_by=["bucket(2, n)"], sorted_by="n desc", description="Reworded"))
    assert "layout" not in str(mill.build()["t"]["notes"])
    assert layout(mill) == ({"bucket=0", "bucket=1"}, True)
    assert mill.query(f"select count(*) from {mill.schema}.t") == [(200,)]


def test_a_refresh_writes_into_the_partitions(mill):
    settings = "materialized='table', refresh_mode='incremental', partitioned_by='k', sorted_by='n desc'"
    mill.write({"t.sql": f"{{{{ config({settings}) }}}} select id, id % 2 as k, n from {mill.schema}.raw"})
    lake = mill.lake()
    lake.execute(f"create schema {mill.schema}; use {mill.schema}")
    lake.execute("create table raw as select range as id, 1 as n from range(99)")
    mill.build()
    lake.execute("update raw set n = 2 where id < 4; delete from raw where id = 50")
    assert mill.build()["t"]["rows"] == 4
    assert layout(mill)[0] == {"k=0", "k=1"}
    assert mill.query(f"select k, sum(n) from {mill.schema}.t group by k order by k") == [(0, 51), (1, 51)]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"partitioned_by": "dya"}, "did you mean 'day'"),
        ({"partitioned_by": "month(n)"}, "needs a date or a timestamp"),
        ({"partitioned_by": "lower(day)"}, "bucket(N, column)"),
        ({"sorted_by": "n); drop table t; --"}, "cannot hold"),
    ],
)
def test_a_plan_refuses_a_layout_that_does_not_fit(mill, setting, cause):
    mill.write(model(materialized="table", **setting))
    refused = mill.cli("plan", exit=None)
    assert refused.exit
    assert cause in " ".join((refused.stdout + refused.stderr).split())
