"""Rolling back several runs in a row."""

import json
import time

from tests.support.waiting import wait_until


def test_runs_are_rolled_back_from_the_last_to_the_first(mill):
    lake, s, runs = mill.lake(), mill.schema, []
    lake.execute(f"create schema {s}; create table {s}.raw (n int)")
    for n in (1, 2, 3):
        lake.execute(f"insert into {s}.raw values ({n})")
        mill.write(
            {
                "log.sql": f"{{{{ config(materialized='incremental', load_key='n') }}}} from {s}.raw",
                "total.sql": "{{ config(materialized='table') }} select sum(n) as total from {{ ref('log') }}",
                "v.sql": f"select {n} as v",
            }
        )
        mill.build()
        runs.append(mill.last_run["id"])
    state = f"select (select count(*) from {s}.log), total, v from {s}.total, {s}.v"
    assert "changed by a later commit" in mill.cli("rollback", runs[1], exit=1).stdout
    mill.cli("rollback", runs[2])
    assert "rolled back already" in mill.cli("rollback", runs[2], exit=1).stdout
    assert "changed by a later commit" in mill.cli("rollback", runs[0], exit=1).stdout
    mill.cli("rollback", runs[1])
    assert mill.query(state) == [(1, 1, 1)]
    mill.build()
    assert mill.query(state) == [(3, 6, 3)]
    mill.cli("rollback", mill.last_run["id"])
    mill.cli("rollback", runs[0])
    assert mill.query(f"select table_name from information_schema.tables where table_schema = '{s}'") == [("raw",)]


def test_rows_come_back_although_another_commit_came_during_the_run(mill):
    lake = mill.lake()
    model = """-- @model: {materialized: incremental, unique_key: id}
select range as id, {{ var('round') }} as round from range(10)
{% if is_incremental() %} where id = {{ var('round') }} and sleep_ms({{ var('round') }} * 500) is null {% endif %}"""
    mill.write({"a.sql": model})
    for number in (0, 1):
        mill.build("--var", f"round={number}")
    before = mill.query(f"from {mill.schema}.a order by id")
    building = mill.process("build", "--var", "round=2", "--format", "json")
    while building.poll() is None:
        lake.execute(f"create or replace table {mill.schema}.other as select 1 as n")
        time.sleep(0.2)
    mill.cli("rollback", json.loads(building.communicate()[0])["run"]["id"])
    assert mill.query(f"from {mill.schema}.a order by id") == before


def test_a_row_that_another_writer_added_during_the_run_is_not_rolled_back(mill):
    lake = mill.lake()
    model = """-- @model: {materialized: incremental, incremental_strategy: append}
select {{ var('round') }} as round {% if is_incremental() %} where sleep_ms(1000) is null {% endif %}"""
    mill.write({"a.sql": model})
    mill.build("--var", "round=0")
    building = mill.process("build", "--var", "round=1", "--format", "json")
    wait_until(lambda: len(mill.json("runs", mill.name)["runs"]) == 2)
    wait_until(lambda: mill.json("show", f"{mill.name}@last")["run"]["steps"][0]["state"] != "pending")
    lake.execute(f"insert into {mill.schema}.a values (7)")
    refused = mill.cli("rollback", json.loads(building.communicate()[0])["run"]["id"], exit=1)
    assert "cannot roll back" in refused.stdout
    assert mill.query(f"from {mill.schema}.a order by round") == [(0,), (1,), (7,)]
