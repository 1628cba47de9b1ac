"""An environment is planned under its own name, and serves only the folder that it belongs to."""

import shutil
import subprocess

import pytest

TABLE = "-- @model: {materialized: table}\n"
NAMED = TABLE + "select '{{ target.name }}' as target, {{ var('n', 0) }} as n, '{{ env_var('PLACE', '') }}' as place"


def in_environment(mill, name):
    return mill.query(f"from {mill.name}__{name}__{mill.schema}.a")


def test_every_way_into_an_environment_gives_templates_its_name(mill):
    check = "from {{ ref('a') }} where target <> '{{ target.name }}'"
    mill.write({"models/a.sql": NAMED, "tests/is_named.sql": check})
    mill.cli("apply", "--var", "n=5", env={"PLACE": "applied"})
    mill.cli("run", mill.name, "--wait")
    mill.build("--env", "dev")
    mill.cli("test", "--env", "dev")
    checked = mill.json("ci", "--keep", "--env", "pr", env={"PLACE": "applied"})
    mill.write({"models/a.sql": "select 'half edited'"})
    mill.cli("run", mill.name, "--env", "qa", "--wait", env={"PLACE": "later"})

    assert mill.query(f"from {mill.schema}.a") == [("prod", 5, "applied")]
    assert in_environment(mill, "dev") == [("dev", 5, "")]
    assert (in_environment(mill, "pr"), checked["changes"]["models"]) == ([("pr", 5, "applied")], [])
    assert in_environment(mill, "qa") == [("qa", 5, "applied")]


def test_a_stored_version_asks_for_a_variable_that_only_environments_read(mill):
    mill.write({"a.sql": "select {{ 0 if target.name == 'prod' else env_var('ROWS') }} as n"})
    mill.cli("apply")
    mill.cli("run", mill.name, "--env", "qa", "--wait", env={"ROWS": "3"})
    assert in_environment(mill, "qa") == [(3,)]


@pytest.mark.parametrize(("project_file", "target"), [("lakemill.yml", "qa"), ("dbt_project.yml", "live")])
def test_a_stored_version_runs_in_an_environment_without_its_profile(mill, project_file, target):
    profiles = f"p: {{target: live, outputs: {{live: {{type: duckdb, schema: {mill.schema}}}}}}}"
    mill.write({"lakemill.yml": None})
    mill.write({project_file: f"name: {mill.name}\nprofile: p", "profiles.yml": profiles})
    mill.write({"models/a.sql": "select '{{ target.name }}' as target"})
    mill.cli("apply")
    mill.cli("run", mill.name, "--env", "qa", "--wait")
    assert in_environment(mill, "qa") == [(target,)]


def test_a_version_that_cannot_be_planned_again_is_refused_in_an_environment(mill):
    # A variable that gave an address its password is not stored.
    attach = """attach: [{alias: crm, type: postgres, path: "{{ env_var('CRM') }}"}]"""
    mill.write({"lakemill.yml": f"name: {mill.name}\n{attach}", "a.sql": NAMED})
    mill.cli("apply", env={"CRM": f"host={mill.dir} password=x"})
    assert "build DIR --env qa" in mill.cli("run", mill.name, "--env", "qa", exit=2).stderr


def namesake(mill):
    other = mill.another()
    shutil.copytree(mill.dir, other.dir, dirs_exist_ok=True)
    other.write({"a.sql": TABLE + "select 2 as n"})
    return other


def test_a_second_folder_of_the_same_name_is_kept_from_the_first_ones_tables(mill):
    mill.write({"a.sql": TABLE + "select 1 as n"})
    mill.build("--env", "dev")
    other = namesake(mill)
    for command in ("build", "test", "ci"):
        assert str(mill.dir) in other.cli(command, "--env", "dev", exit=2).stderr
    mill.cli("apply")
    for command in ("build --env new", "ci", "test", "freshness", "build --env dev --same-project"):
        assert str(mill.dir) in other.cli(*command.split(), exit=2).stderr
    assert in_environment(mill, "dev") == [(1,)]
    other.build("--env", "new", "--same-project")
    assert in_environment(mill, "new") == [(2,)]
    other.cli("apply", "--adopt")
    other.build("--env", "dev")
    assert in_environment(mill, "dev") == [(2,)]


def test_ci_runs_from_another_checkout_but_not_from_another_repository(mill, tmp_path):
    def git(folder, *words):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)

    mill.write({"a.sql": TABLE + "select 1 as n"})
    mill.build()
    unrelated = namesake(mill)
    for each in (mill, unrelated):
        for words in (("init",), ("add", "."), ("commit", "-m", "Start")):
            git(each.dir, *words)
    git(mill.dir, "clone", ".", tmp_path / "clone")
    git(mill.dir, "worktree", "add", tmp_path / "worktree")
    for checkout in ("clone", "worktree"):
        (tmp_path / checkout / "a.sql").write_text(f"{TABLE}select '{checkout}' as n")
        kept = mill.json("ci", tmp_path / checkout, "--keep")["kept_environment"]
        assert in_environment(mill, kept["name"]) == [(checkout,)]
    unrelated.cli("ci", exit=2)


@pytest.mark.parametrize(
    "command", ["plan", "plan --name x", "compile", "apply", "build", "build --env dev", "test", "freshness", "ci"]
)
def test_a_syntax_error_in_the_project_file_is_shown(mill, command):
    mill.write({"lakemill.yml": "name: shop\nvars: [1,\n", "a.sql": "select 1 as n"})
    assert "lakemill.yml:" in mill.cli(*command.split(), exit=2).stderr
