"""Files as people save them load exactly, or are refused with the cause."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg
import duckdb
import grpc
import psutil
import pytest

from lakemill.tables import Table
from lakemill.v1.lake_pb2 import LOAD_MODE_APPEND, LOAD_MODE_REPLACE, REPEATS_LOAD, LoadHeader, LoadRequest
from lakemill.v1.lake_pb2_grpc import LakeServiceStub
from lakemill_local.home import Home
from lakemill_local.postgres import Postgres
from tests.support.waiting import wait_until

CLEAN = 'id,zip,name,amount,day\n1,01234,Café,1234.5,2024-01-31\n2,99999,"b, c",-3.25,2024-02-01\n'
ROWS = [(1, "01234", "Café", 1234.5, "2024-01-31"), (2, "99999", "b, c", -3.25, "2024-02-01")]
EUROPEAN = "id;zip;name;amount;day\n1;01234;Café;1.234,5;31.01.2024\n2;99999;b, c;-3,25;01.02.2024\n"
TABLE = "{{ config(materialized='table') }} select 1 as n"
INCREMENTAL = "{{ config(materialized='incremental', unique_key='n') }} select 1 as n"


def load(mill, content, *options, name="data.csv", status=0):
    mill.write({name: content})
    return mill.cli("load", name, "--table", f"{mill.schema}.t", *options, exit=status)


def rows(mill):
    return mill.query(f"from {mill.schema}.t order by 1")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), id="byte order mark and CRLF"),
        pytest.param(CLEAN.replace("\n", "\r", 1), id="mixed line ends"),
        pytest.param("Sales report,,,,\n\n" + CLEAN + ",,,,\n \n", id="a title and empty rows"),
        pytest.param(CLEAN.replace("\n", ",\n"), id="an empty last column"),
        pytest.param("sep=;\n" + EUROPEAN, id="semicolons, decimal commas and dotted dates"),
        pytest.param(CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/2024"), id="month first"),
    ],
)
def test_a_file_as_saved_equals_the_clean_one(mill, content):
    load(mill, content)
    assert rows(mill) == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("day\n01/02/2024\n03/04/2024\n", "--date-format '%d/%m/%Y'"),
        ("id;n\n1;1,234\n", "--decimal-separator"),
        ("n;price\n1.234;3,50\n750;1,10\n", "'1.234' can be read in two ways"),
        ("name\nSmith, J\nDoe, K\nLee, M\n", "may be a title"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 fields"),
        ('a,b\n1,"open\n2,x\n', "line 2 and never closes"),
        ("a,A\n1,2\n", "two columns"),
        ("a,b\n1,2,3\n4,5,6\n", "header"),
        ("name\nCafé\n".encode("latin-1"), "not UTF-8"),
        ("", "empty"),
    ],
)
def test_a_file_that_is_ambiguous_or_broken_is_refused(mill, content, cause):
    assert cause in " ".join(load(mill, content, status=2).stderr.split())
    assert not mill.query(f"from information_schema.tables where table_schema = '{mill.schema}'")


def test_options_settle_what_is_ambiguous(mill):
    load(mill, "name,day\nCafé,01/02/2024\n".encode("latin-1"), "--date-format", "%d/%m/%Y", "--encoding", "latin-1")
    assert rows(mill) == [("Café", "2024-02-01")]


@pytest.mark.parametrize(("separator", "number"), [(".", 1.234), (",", 1234)])
def test_a_seed_says_which_mark_is_its_decimal_separator(mill, separator, number):
    config = f"seeds:\n- name: t\n  config: {{decimal_separator: '{separator}'}}"
    mill.write({"seeds/t.csv": "id;n\n1;1.234\n", "seeds/t.yml": config})
    mill.build()
    assert rows(mill) == [(1, number)]


def test_a_declared_decimal_gets_the_digits_as_written(mill):
    load(mill, "n\n0.1\n", "--column-type", "n=DECIMAL(38,20)")
    assert mill.query(f"select n::varchar from {mill.schema}.t") == [("0.10000000000000000000",)]


def test_what_no_number_type_holds_exactly_stays_text(mill):
    load(mill, "long,phone,hex,fine\n12345678901234567890123,+4930123,0x1F,0.30000000000000004\n")
    assert rows(mill) == [("12345678901234567890123", "+4930123", "0x1F", 0.30000000000000004)]


def test_a_late_row_of_a_large_file_decides_its_column_too(mill):
    load(mill, "code,day\n" + "123456,01/02/2024\n" * 150_000 + "007,01/13/2024\n")
    assert mill.query(f"select code, min(day), count(*) from {mill.schema}.t group by 1 order by 1") == [
        ("007", "2024-01-13", 1),
        ("123456", "2024-01-02", 150_000),
    ]


def test_appending_goes_by_name_and_never_rounds(mill):
    load(mill, "n,zip\n1,01234\n")
    assert "--append" in load(mill, "n,zip\n2,99999\n", status=2).stderr
    assert "33.4 does not fit BIGINT" in load(mill, "n,zip\n33.4,1\n", "--append", status=2).stderr
    assert "lacks [zip]" in load(mill, "n\n3\n", "--append", status=2).stderr
    load(mill, "ZIP,n\n99999,2.0\n", "--append")
    assert rows(mill) == [(1, "01234"), (2, "99999")]


def test_json_keeps_codes_and_does_not_guess_dates(mill):
    load(mill, '\ufeff{"zip": "01234", "day": "01-02-2024", "n": 9007199254740993}\n', name="DATA.JSON")
    assert rows(mill) == [("01234", "01-02-2024", 9007199254740993)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"n": 12345678901234567890123}', "12345678901234567890123 would be rounded"),
        ('[{"a": {"n": [1.5]}}, {"a": {"n": [-9007199254740993]}}]', "-9007199254740993 would be rounded"),
        ('{"n": 12345678901234567.89}', "12345678901234567.89 would be rounded"),
        ('{"n": "x"} {"n": 0.12345678901234567891}', "0.12345678901234567891 would be rounded"),
        ('{"n": 1e-400}', "1e-400 would be rounded"),
        ('[{"A": 1}, {"a": 2}]', "the keys 'A' and 'a'"),
        ("[]", "empty"),
        ("", "empty"),
        ('[{"n": 1},, {"n": 2}]', 'in file "data.json"'),
    ],
)
def test_json_that_is_broken_or_would_be_rounded_replaces_nothing(mill, content, cause):
    load(mill, '{"id": 9007199254740993, "share": 0.1234567890123456, "n": 1e22}', name="first.json")
    assert cause in " ".join(load(mill, content, "--replace", name="data.json", status=2).stderr.split())
    assert rows(mill) == [(9007199254740993, 0.1234567890123456, 1e22)]


def test_json_takes_a_double_however_it_was_printed(mill):
    printed = "0.10000000000000001, 0.30000000000000004, -1.5000000000000000000, 1.0000000000000001e+300, 0e-400"
    load(mill, f'{{"n": [{printed}], "n_1": "0.12345678901234567891"}}', name="data.json")
    assert rows(mill) == [([0.1, 0.30000000000000004, -1.5, 1e300, 0], "0.12345678901234567891")]


def test_a_duckdb_file_brings_its_tables(mill):
    with duckdb.connect(mill.dir / "old.duckdb") as old:
        old.execute("create table a as select 5::hugeint as n; create table b as select 'x' as v")
    mill.cli("load", "old.duckdb", "--schema", mill.schema)
    assert mill.query(f"from {mill.schema}.a, {mill.schema}.b") == [(5, "x")]


def upload(table, mode, meanwhile=lambda: None, repeats=None):
    """The messages of a load of one row."""
    data = b"n\n2\n"
    header = LoadHeader(table=table.message, file_name="data.csv", mode=mode, size=len(data), repeats=repeats)
    yield LoadRequest(header=header)
    meanwhile()
    yield LoadRequest(data=data)


@pytest.mark.parametrize(
    ("model", "mode"),
    [(TABLE, "--replace"), (INCREMENTAL, "--replace"), ("select 1 as n", "--replace"), (TABLE, "--append")],
)
def test_a_load_that_would_lose_rows_of_a_projects_table_is_refused(mill, model, mode):
    mill.write({"T.sql": model})
    mill.build()
    assert f"built by the project {mill.name}" in " ".join(load(mill, "n\n2\n", mode, status=2).stderr.split())
    assert rows(mill) == [(1,)]


def test_older_rows_can_be_appended_to_an_incremental_model(mill):
    mill.write({"t.sql": INCREMENTAL})
    mill.build()
    load(mill, "n\n0\n", "--append")
    mill.build()
    assert rows(mill) == [(0,), (1,)]


def test_a_table_that_is_no_longer_a_projects_can_be_replaced(mill):
    mill.write({"t.sql": TABLE, "u.sql": TABLE})
    mill.build()
    mill.lake().execute(f"create or replace table {mill.schema}.t as select 5 as n")
    load(mill, "n\n2\n", "--replace")
    mill.cli("delete", mill.name)
    mill.cli("load", "data.csv", "--table", f"{mill.schema}.u", "--replace")
    assert mill.query(f"from {mill.schema}.t, {mill.schema}.u") == [(2, 2)]


def test_a_source_that_a_project_tests_can_be_replaced(mill):
    load(mill, "n\n1\n")
    source = f"{{name: {mill.schema}, tables: [{{name: t, tests: {{n: [unique]}}}}]}}"
    mill.write({"sources.yml": f"sources: [{source}]", "u.sql": f"from {{{{ source('{mill.schema}', 't') }}}}"})
    mill.build()
    load(mill, "n\n2\n", "--replace")
    assert rows(mill) == [(2,)]


def test_a_duckdb_file_with_a_projects_table_brings_none_of_its_tables(mill):
    mill.write({"t.sql": TABLE})
    mill.build()
    with duckdb.connect(mill.dir / "old.duckdb") as old:
        old.execute(f"create schema {mill.schema}; use {mill.schema}; create table a (n int); create table t (n int)")
    for where in ([], ["--schema", mill.schema]):
        assert f"{mill.schema}.t" in mill.cli("load", "old.duckdb", *where, "--replace", exit=2).stderr
    assert mill.query(f"select table_name from duckdb_tables() where schema_name = '{mill.schema}'") == [("t",)]
    assert rows(mill) == [(1,)]


def test_a_table_that_is_built_during_the_upload_is_not_replaced(mill):
    mill.write({"t.sql": TABLE})

    def build_once_the_runner_waits_for_the_file():
        wait_until(lambda: list((mill.stack.home / "scratch").rglob("upload")))
        mill.build()

    parts = upload(Table(mill.schema, "t"), LOAD_MODE_REPLACE, build_once_the_runner_waits_for_the_file)
    with pytest.raises(grpc.RpcError, match="built by a project"):
        LakeServiceStub(mill.channel()).Load(parts)
    assert rows(mill) == [(1,)]


def test_a_table_whose_commit_the_catalog_has_not_heard_of_is_not_replaced(mill):
    mill.write({"t.sql": TABLE})
    mill.build()

    async def forget_the_commit():
        home = Home(mill.stack.home)
        catalog = await asyncpg.connect(Postgres(home.postgres, home.sockets / "postgres").url("catalog"))
        slot = await catalog.fetchval("select slot from runs where id = $1", mill.last_run["id"])
        await catalog.execute("update slots set unsettled = true, synced_snapshot = 0 where id = $1", slot)
        await catalog.execute("delete from build_records where slot = $1", slot)
        await catalog.close()

    asyncio.run(forget_the_commit())
    load(mill, "n\n2\n", "--replace", status=2)
    assert rows(mill) == [(1,)]


def test_parallel_first_loads_into_a_new_schema_all_succeed(mill):
    lake, schemas = LakeServiceStub(mill.channel()), [f"{mill.schema}_{number}" for number in range(3)]
    with ThreadPoolExecutor(4) as threads:
        for schema in schemas:
            list(
                threads.map(
                    lake.Load, [upload(Table(schema, name), LOAD_MODE_APPEND, repeats=REPEATS_LOAD) for name in "abcc"]
                )
            )
    for schema in schemas:
        counts = ", ".join(f"(select count(*) from {schema}.{name}) as {name}" for name in "abc")
        assert mill.query(f"select {counts}") == [(1, 1, 2)]


def test_a_load_and_a_build_that_race_for_a_new_schema_both_succeed(mill):
    mill.write({"t.sql": TABLE})
    mill.cli("apply")
    duckdb.sql(f"copy (select md5(range::text) as n from range(1_000_000)) to '{mill.dir / 'large.parquet'}'")
    loading = mill.process("load", "large.parquet", "--table", f"{mill.schema}.large")
    # The load's session stands still once it has begun to write, so that the build commits first.
    wait_until((mill.stack.home / "lake" / mill.schema).exists)
    sessions = psutil.Process(mill.stack.state["processes"]["runner"]).children()
    [session] = [each for each in sessions if (Path(each.cmdline()[-1]) / "upload").exists()]
    session.suspend()
    try:
        mill.cli("run", mill.name, "--wait")
    finally:
        session.resume()
    assert loading.wait() == 0, loading.stderr.read()
    assert mill.query(f"select count(*) from {mill.schema}.large, {mill.schema}.t") == [(1_000_000,)]


def test_query_gives_every_value_exactly(mill):
    values = "0.1::float a, 'nan'::double b, 170141183460469231731687303715884105727 c, '' d, null e, 'a\"\n,' f"
    assert mill.query(f"select {values}") == [(0.1, "nan", 2**127 - 1, "", None, 'a"\n,')]
    assert mill.query("select 1 where false") == []
    assert mill.query("pivot (select 'x' as k, 1 as v) on k using sum(v)") == [(1,)]
