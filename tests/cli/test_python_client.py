"""`lakemill.Client` and `lakemill.connect`, as a notebook or an orchestrator uses them."""

import pickle
from datetime import date

import duckdb
import pytest

import lakemill
from lakemill.v1.runs_pb2 import RUN_STATE_FAILED, RUN_STATE_SUCCEEDED


@pytest.fixture
def client(mill):
    with lakemill.Client(mill.stack.server) as opened:
        yield opened


def test_a_program_builds_a_folder_and_reads_the_lake(mill, client):
    mill.write({"models/m.sql": "select {{ var('n', 1) }} as n, date '{{ var('day', '2026-01-01') }}' as day"})
    assert not client.plan(mill.dir).errors
    built = client.build(mill.dir, variables={"n": 2, "day": date(2026, 3, 31)})
    assert [step.model for step in built.steps] == ["m"]
    with lakemill.connect(mill.stack.server) as lake:
        assert lake.sql(f"from {mill.schema}.m").fetchall() == [(2, date(2026, 3, 31))]
        with pytest.raises(duckdb.Error, match="read-only"):
            lake.execute(f"create table {mill.schema}.mine (n int)")
        client.apply(mill.dir)
        assert client.wait(client.run(mill.name, wait=False).id).state == RUN_STATE_SUCCEEDED
        assert lake.sql(f"select n from {mill.schema}.m").fetchall() == [(1,)]


def test_a_query_gives_typed_rows_and_no_listing_shows_lakemills_own_tables(mill, client):
    mill.write({"models/m.sql": "select date '2026-03-31' as day"})
    client.build(mill.dir)
    assert client.query("from {{ ref('m') }}", project=mill.name).to_pylist() == [{"day": date(2026, 3, 31)}]
    with lakemill.connect(mill.stack.server) as lake:
        assert lake.sql("from system.main.duckdb_tables() where schema_name = '_lakemill'").fetchall()
        for listing in ("show all tables", "from information_schema.columns", "from information_schema.schemata"):
            for listed in (str(lake.sql(listing).fetchall()), str(client.query(listing).to_pylist())):
                assert mill.schema in listed
                assert "_lakemill" not in listed
    assert "_lakemill" not in str(mill.query("from duckdb_tables()"))


def test_a_failed_run_raises_an_error_that_shows_the_failure_and_survives_pickling(mill, client):
    mill.write({"models/m.sql": "select -7 as n", "tests/positive.sql": "from {{ ref('m') }} where n < 0"})
    with pytest.raises(lakemill.RunFailedError, match=r"(?s)positive.*-7") as caught:
        client.build(mill.dir)
    assert pickle.loads(pickle.dumps(caught.value)).run == client.get_run(f"{mill.name}@last")
    assert client.run(mill.name, check=False).state == RUN_STATE_FAILED


def test_bad_usage_is_refused_before_anything_runs(mill, client):
    mill.write({"models/m.sql": "select 1 as n"})
    with pytest.raises(TypeError, match="unexpected argument 'env'"):
        client.build(mill.dir, env="dev")
    with pytest.raises(lakemill.LakemillError, match="is not a folder"):
        client.build(mill.dir / "missing")
    with pytest.raises(lakemill.LakemillError) as caught:
        client.run(mill.name)
    assert caught.value.reason == lakemill.Reason.NOT_FOUND
