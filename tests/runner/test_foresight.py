"""The runner prepares a small step while the one before it runs, which must not show in what is built."""

import pytest

TABLE = "-- @model: {materialized: table, tests: {n: [unique]}}\n"


def chain(middle):
    queries = ["select range as n from range(1000)", "from {{ ref('m0') }}", middle, "from {{ ref('m2') }}"]
    return {f"m{number}.sql": TABLE + sql for number, sql in enumerate(queries)}


@pytest.mark.parametrize("wrong", ["n % 2", "error('no')::int"])
def test_nothing_runs_after_a_small_step_that_fails(mill, wrong):
    mill.write(chain(f"select {wrong} as n from {{{{ ref('m1') }}}}"))
    mill.build(exit=1)
    steps = mill.json("show", mill.last_run["id"], "--sql")["run"]["steps"]
    assert [step["state"] for step in steps] == ["built", "built", "failed", "skipped"]
    assert not steps[3].get("statements")
    tables = mill.lake().sql(f"select table_name from duckdb_tables() where schema_name = '{mill.schema}' order by 1")
    assert tables.fetchall() == [("m0",), ("m1",)]


def test_the_child_of_a_small_step_that_makes_many_rows_is_not_taken_for_small(mill):
    mill.write(chain("select a.n * 1000 + b.n as n from {{ ref('m1') }} a, {{ ref('m1') }} b"))
    mill.write({"m3.sql": TABLE + "select n, md5(repeat(n::text, 30)) as digest from {{ ref('m2') }}"})
    mill.build()
    [last] = mill.json("show", mill.last_run["id"], "--sql")["run"]["steps"][3:]
    assert last["rows"] == 1_000_000
    # Small steps run with no profiler.
    assert any(statement.get("profile") for statement in last["statements"])
