"""The lake beside DuckDB clients that keep their own defaults, and beside files that are not Lakemill's."""

import contextlib
import os
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.mill import open_lake
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def stack_env():
    return {"LAKEMILL_TRANSACTION_TIME": "1 hour", "LAKEMILL_RETENTION": "2 hours"}


def age_everything(mill, lake):
    """Two rounds of upkeep, with all snapshots and files old enough to go."""
    for _ in range(2):
        lake.execute(f"create or replace table {mill.schema}.tick as select 1")
        for statement in (
            "update ducklake_snapshot set snapshot_time = snapshot_time - interval ''1 day''",
            "update ducklake_files_scheduled_for_deletion set schedule_start = ''2000-01-01''",
        ):
            lake.execute(f"call postgres_execute('__ducklake_metadata_lake', '{statement}')")
        for path in (mill.stack.home / "lake").rglob("*.parquet"):
            os.utime(path, (0, 0))
        mill.cli("maintain")


@pytest.mark.parametrize(
    ("change", "changed"), [("delete from {} where id = 3", []), ("update {} set v = 1 where id = 3", [(1,)])]
)
def test_upkeep_never_undoes_an_open_change(mill, change, changed):
    client, table = mill.lake(own_defaults=True), f"{mill.schema}.t"
    client.execute(f"create schema {mill.schema}; create table {table} as select range id, 0 v from range(100)")
    client.execute(f"insert into {table} select range, 0 from range(100, 200)")
    client.execute("begin; " + change.format(table))
    mill.cli("maintain")
    with pytest.raises(duckdb.TransactionException, match="conflict"):
        client.execute("commit")
    client.execute(change.format(table))
    assert mill.query(f"select v from {table} where id = 3") == changed


def test_upkeep_deletes_only_what_this_lake_wrote(mill, tmp_path):
    lake, s, data = mill.lake(), mill.schema, mill.stack.home / "lake"
    lake.execute(f"create schema {s}; create table {s}.registered (n bigint); create table {s}.go as select 0 as ms")
    mill.write({"m.sql": f"{{{{ config(materialized='table') }}}} select sleep_ms(ms) is null as n from {s}.go"})
    mill.write({"a.sql": f"{{{{ config(materialized='table') }}}} select ms from {s}.go"})
    mill.build()
    lake.execute(f"update {s}.go set ms = 60000")
    run = mill.json("run", mill.name)["run"]["id"]
    wait_until(lambda: len(list((data / s / "a").iterdir())) == 2)
    # While the run is writing, a second lake fills a table of the same name.
    second = open_lake(
        mill.cli("attach", "--writable").stdout.replace("META_SECRET", "METADATA_SCHEMA 'dlt', META_SECRET")
    )
    second.execute(f"create schema {s}; create table {s}.a as from range(100)")
    mill.cli("cancel", run)
    elsewhere = open_lake("")
    elsewhere.execute(f"attach 'ducklake:{tmp_path}/other.ducklake' as other (data_path '{data}/'); use other")
    elsewhere.execute(f"create schema {s}; create table {s}.a as from range(100)")
    own = [data / "mine.parquet", data / s / "a" / "mine.parquet", tmp_path / "one.parquet", data / "two.parquet"]
    for path in own:
        pq.write_table(pa.table({"n": [1]}), path)
    for path in own[2:]:
        lake.execute(f"call ducklake_add_data_files('lake', 'registered', '{path}', schema => '{s}')")
    assert len(list((data / s / "a").iterdir())) == 5

    age_everything(mill, lake)

    assert [path for path in own if not path.exists()] == []
    for other in (second, elsewhere):
        assert other.execute(f"select sum(range) from {s}.a").fetchall() == [(4950,)]
    assert mill.query(f"select sum(n), any_value(ms) from {s}.registered, {s}.a") == [(2, 0)]
    # Only the cancelled run's file went.
    assert len(list((data / s / "a").iterdir())) == 4


def test_an_unreadable_table_does_not_stop_the_upkeep_of_the_rest(mill):
    lake, s, data = mill.lake(), mill.schema, mill.stack.home / "lake"
    lake.execute(f"create schema {s}")
    for name in ("broken", "sound"):
        lake.execute(f"create table {s}.{name} as select 1 as n; insert into {s}.{name} values (2)")
    next((data / s / "broken").iterdir()).unlink()
    result = mill.cli("maintain", "--format", "json", exit=1)
    lake.execute(f"drop table {s}.broken")
    assert f"cannot compact {s}.broken" in result.json["runs"][-1]["error"]
    assert lake.execute(f"select count(*) from ducklake_list_files('lake', 'sound', schema => '{s}')").fetchall() == [
        (1,)
    ]


def test_no_float_bound_hides_a_row(mill):
    lake, s, rng = mill.lake(own_defaults=True), mill.schema, random.Random(1)
    values = ["1e-05", "0.48481438", "0.46294738257660556", "3e+20", "inf", *(repr(rng.random()) for _ in range(5))]
    lake.execute(f"create schema {s}; create table {s}.t (id int, f float, d double, nested struct(d double))")
    for number, value in enumerate([*values, "nan"]):
        rows = f"from (values ('0'), ('{value}'), ('0')) t(v)"
        lake.execute(f"insert into {s}.t select {number}, v::float, v::double, {{'d': v::double}} {rows}")
    conditions = [f"{column} <> 0" for column in ("f", "d", "nested.d")]
    conditions += [f"{column} {op} '{value}'" for value in values for column in "fd" for op in ("=", ">=")]
    lake.execute(f"create temp table copy as from {s}.t")

    def assert_all_found():
        counts = "select " + ", ".join(f"(select count(*) from {{0}} where {each})" for each in conditions)
        assert mill.query(counts.format(f"{s}.t")) == lake.execute(counts.format("temp.copy")).fetchall()

    assert_all_found()
    # Rewriting one file has DuckLake work out the table's bounds again from those of all the files.
    for table in (f"{s}.t", "temp.copy"):
        lake.execute(f"delete from {table} where id = 0 and d > 0")
    lake.execute(f"call ducklake_rewrite_data_files('lake', 't', schema => '{s}', delete_threshold => 0.1)")
    assert_all_found()
    # Other columns still skip files, so losing one of them does not matter to this query.
    max((mill.stack.home / "lake" / s / "t").glob("*[0-9a-f].parquet")).unlink()
    assert mill.query(f"select count(d) from {s}.t where id = 1") == [(3,)]
    lake.execute(f"drop table {s}.t")


def test_a_check_finds_nan_in_a_file_that_arrow_wrote(mill, tmp_path):
    lake, s = mill.lake(), mill.schema
    pq.write_table(pa.table({"x": [1.0, float("nan"), 1.0]}), tmp_path / "arrow.parquet")
    lake.execute(f"create schema {s}; create table {s}.t (x double)")
    lake.execute(f"call ducklake_add_data_files('lake', 't', '{tmp_path}/arrow.parquet', schema => '{s}')")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(lake.execute, f"drop table {s}.t")
        assert mill.query(f"select count(*) from {s}.t where x <> 1") == [(1,)]
        mill.write({"v.sql": f"-- @model: {{tests: [{{check: {{expression: x = 1}}}}]}}\nfrom {s}.t"})
        assert mill.build(exit=1)["v"]["tests"][0]["failing_rows"] == 1
