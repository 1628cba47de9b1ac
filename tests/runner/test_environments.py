"""An environment shows the folder as it is now, and leaves nothing behind."""

from tests.support.waiting import wait_until

TABLE = "{{ config(materialized='table') }} "
INCREMENTAL = "{{ config(materialized='incremental', unique_key='id', watermark='w') }} "
ROWS = "from (values (1, 1), (2, 2)) t(id, w)"


def tables_in(mill, environment):
    [found] = [each for each in mill.json("env", "list", mill.name)["environments"] if each["name"] == environment]
    return [table["name"] for table in found["tables"]]


def test_a_reverted_edit_leaves_the_environment(mill):
    mill.write({f"models/{name}.sql": f"{TABLE} select 1 as v" for name in "ab"})
    mill.build()
    mill.write({f"models/{name}.sql": f"{TABLE} select 2 as v" for name in "ab"})
    mill.build("--env", "dev")
    mill.build("--env", "dev", "--select", "a")
    assert tables_in(mill, "dev") == ["a", "b"]
    mill.write({"models/a.sql": f"{TABLE} select 1 as v"})
    assert mill.build("--env", "dev")["b"]["state"] == "unchanged"
    assert tables_in(mill, "dev") == ["b"]
    mill.write({"models/b.sql": f"{TABLE} select 1 as v"})
    mill.build("--env", "dev")
    assert tables_in(mill, "dev") == []
    mill.cli("diff", "production", "dev")


def test_a_build_fails_if_its_environment_was_not_cleared(mill, tmp_path):
    def runs_of(kind):
        return [run for run in mill.json("runs", mill.name)["runs"] if run["kind"] == kind]

    mill.write({"a.sql": f"{TABLE} select 1 as v"})
    mill.build()
    held = f"""import os, time
def model(ctx, session):
    while not os.path.exists("{tmp_path}/go"):
        time.sleep(0.02)
    return ctx.ref("a")"""
    mill.write({"a.sql": f"{TABLE} select 2 as v", "held.py": held})
    edited = mill.process("build", "--env", "dev")
    wait_until(lambda: len(runs_of("build")) == 2)
    mill.write({"a.sql": f"{TABLE} select 1 as v", "held.py": None})
    reverted = mill.process("build", "--env", "dev")
    mill.cli("cancel", wait_until(lambda: runs_of("prune"))[0]["id"])
    (tmp_path / "go").touch()

    assert "from another edit" in "".join(reverted.communicate())
    assert (edited.wait(), reverted.returncode) == (0, 1)
    mill.build("--env", "dev")
    assert tables_in(mill, "dev") == []


def test_ci_starts_from_an_empty_environment(mill):
    mill.write({"models/a.sql": f"{INCREMENTAL} select * {ROWS}"})
    mill.cli("ci", "--keep", "--env", "pr")
    [step] = mill.json("ci", "--keep", "--env", "pr")["run"]["steps"]
    assert (step["reason"], tables_in(mill, "pr")) == ("first build", ["a"])


def test_an_environment_that_does_not_exist_cannot_be_tested(mill):
    mill.write({"models/a.sql": "select 1 as v"})
    mill.build()
    assert "no environment 'typo'" in mill.cli("test", "--env", "typo", exit=2).stderr
    assert not mill.json("env", "list", mill.name)["environments"]


def test_a_project_is_deleted_only_after_its_environments(mill):
    mill.write({"models/a.sql": "select 1 as v"})
    mill.build("--env", "dev")
    assert f"lakemill env drop {mill.name} dev" in mill.cli("delete", mill.name, exit=2).stderr
    mill.cli("env", "drop", mill.name, "dev", "--wait")
    mill.cli("delete", mill.name)


def test_two_environments_cannot_share_their_schemas(mill):
    mill.write({"models/a.sql": "select 1 as v"})
    mill.build("--env", "a-b")
    assert "with 'a-b'" in mill.cli("build", "--env", "a_b", exit=2).stderr


def test_new_logic_rebuilds_an_incremental_model_in_an_environment(mill):
    def rows_after(upstream, own):
        mill.write(
            {
                "models/stg.sql": f"select *, {upstream} as v {ROWS}",
                "models/inc.sql": f"{INCREMENTAL} select id, w, v * {own} as v from {{{{ ref('stg') }}}}",
            }
        )
        mill.build("--env", "dev")
        return mill.query(f"select v from {mill.name}__dev__{mill.schema}.inc")

    assert rows_after(1, 1) == [(1,), (1,)]
    assert rows_after(2, 1) == [(2,), (2,)]
    assert rows_after(2, 3) == [(6,), (6,)]


def test_new_logic_in_production_rebuilds_its_reader_in_an_environment(mill):
    for value in (1, 2):
        mill.write({"models/stg.sql": f"{TABLE} select *, {value} as v {ROWS}"})
        mill.build("--select", "stg")
        mill.write({"models/inc.sql": f"{INCREMENTAL} select * from {{{{ ref('stg') }}}}"})
        assert list(mill.build("--env", "dev")) == ["inc"]
        assert mill.query(f"select v from {mill.name}__dev__{mill.schema}.inc") == [(value,), (value,)]


def test_plain_names_in_python_follow_the_environment(mill):
    code = f"""def model(ctx, session):
    {mill.name} = ctx.ref("{mill.name}")
    ctx.ref("named")
    return session.sql("select a.v as bare, b.v as qualified from {mill.name} a, {mill.schema}.named b")"""
    for value, options in ((1, ()), (2, ("--env", "dev"))):
        mill.write(
            {
                f"models/{mill.name}.sql": f"{{{{ config(schema='main') }}}} select {value} as v",
                "models/named.sql": f"{TABLE} select {value} as v",
                "models/reader.py": code,
            }
        )
        mill.build(*options)
    assert mill.query(f"from {mill.schema}.reader") == [(1, 1)]
    assert mill.query(f"from {mill.name}__dev__{mill.schema}.reader") == [(2, 2)]


def test_a_python_variable_is_not_taken_for_a_later_model_of_its_name(mill):
    code = f"""def model(ctx, session):
    {mill.name} = ctx.ref("base")
    return session.sql("from {mill.name}")"""
    later = "{{ config(schema='main', materialized='table') }} select v * 10 as v from {{ ref('middle') }}"
    mill.write({"base.sql": "select 1 as v", "middle.py": code, f"{mill.name}.sql": later})
    mill.build()
    mill.build()
    assert mill.query(f"from main.{mill.name}") == [(10,)]


def test_a_test_that_warns_is_no_edit(mill):
    warning = "-- @model: {materialized: table, tests: {n: [{not_null: {severity: warn}}]}}\n"
    mill.write({"a.sql": warning + "select null::int as n", "b.sql": "from {{ ref('a') }}"})
    mill.build()
    assert mill.build("--env", "dev") == {}
