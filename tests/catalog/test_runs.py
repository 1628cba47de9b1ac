"""What is kept of a run, and the runs that follow from another."""

from tests.support.waiting import wait_until

TABLE = "-- @model: {materialized: table}\n"


def test_a_run_shows_what_it_ran_whatever_was_applied_since(mill):
    mill.write({"a.sql": TABLE + "select 111 as n"})
    mill.build()
    before = mill.json("show", mill.last_run["id"], "--sql")
    mill.write({"a.sql": TABLE + "select 222 as n"})
    mill.cli("build")
    assert mill.json("show", mill.last_run["id"], "--sql") == before
    assert before["run"]["definition_hash"] == before["snapshot"]["hash"]
    assert [each["rows"] for each in before["run"]["steps"][0]["statements"] if "111" in each["sql"]] == [1]


def test_retry_runs_the_failed_and_skipped_steps_of_the_same_snapshot(mill):
    lake, s = mill.lake(), mill.schema
    lake.execute(f"create schema {s}; create table {s}.raw as select 'x' as v")
    mill.write(
        {"ok.sql": "select 1 as n", "a.sql": f"{TABLE}select v::int as n from {s}.raw", "b.sql": "from {{ ref('a') }}"}
    )
    mill.build(exit=1)
    assert [run["id"] for run in mill.json("runs", mill.name, "--model", "a", "--state", "failed")["runs"]] == [
        mill.last_run["id"]
    ]
    assert not mill.json("runs", mill.name, "--model", "ok", "--state", "failed")["runs"]
    mill.write({"b.sql": "select -1 as n"})
    mill.cli("apply")
    lake.execute(f"update {s}.raw set v = '7'")
    retried = mill.json("retry", mill.last_run["id"], "--wait")["run"]
    assert [(step["model"], step["state"]) for step in retried["steps"]] == [("a", "built"), ("b", "built")]
    assert mill.query(f"from {s}.b") == [(7,)]


def test_an_environment_builds_what_differs_and_leaves_production_alone(mill):
    s = mill.schema
    mill.write({"a.sql": TABLE + "select 1 as n", "b.sql": f"{TABLE}from {s}.a", "c.sql": f"{TABLE}from {s}.b"})
    mill.build()
    mill.write({"b.sql": f"{TABLE}select n + 1 as n from {s}.a"})
    assert list(mill.build("--env", "dev")) == ["b", "c"]
    assert {step["state"] for step in mill.build("--env", "dev").values()} == {"unchanged"}
    assert mill.query(f"from {mill.name}__dev__{s}.c, {s}.c") == [(2, 1)]
    assert mill.json("get", mill.name)["project"]["current_version"] == 1
    mill.cli("env", "drop", mill.name, "dev")
    assert not mill.query(f"from information_schema.schemata where schema_name like '{mill.name}%'")
    assert not mill.json("env", "list", mill.name)["environments"]


def test_a_prune_can_be_rolled_back(mill):
    mill.write({"a.sql": TABLE + "select 1 as n", "v.sql": "from {{ ref('a') }}", "kept.sql": "select 1 as n"})
    mill.build()
    mill.write({"a.sql": None, "v.sql": None})
    mill.build()
    mill.cli("rollback", mill.json("prune", mill.name)["run"]["id"])
    assert mill.query(f"from {mill.schema}.v") == [(1,)]


def test_many_projects_queued_at_once_each_run_once(mill):
    mills = [mill.another() for _ in range(8)]
    for each in mills:
        # One new schema for all, whose creation conflicts.
        each.write(
            {f"{each.name}.sql": f"-- @model: {{materialized: table, schema_name: {mill.schema}}}\nselect 1 as n"}
        )
        each.cli("apply")
    ids = [each.json("run", each.name)["run"]["id"] for each in mills]
    wait_until(lambda: all(mill.json("show", run_id, exit=None)["run"]["state"] == "succeeded" for run_id in ids))
    assert [mill.query(f"from {mill.schema}.{each.name}") for each in mills] == [[(1,)]] * len(mills)
