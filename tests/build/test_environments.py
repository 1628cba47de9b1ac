"""An environment shows the folder as it is now, and leaves nothing behind."""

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
