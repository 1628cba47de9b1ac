"""A build with --select, --exclude or --var is for that run alone, and `apply --var` lasts."""

import pytest

TABLE = "-- @model: {materialized: table}\n"
A = TABLE + "select {{ var('n', 0) }} as n"


def rows(mill):
    return mill.query(f"from {mill.schema}.a, {mill.schema}.b t(m)")


def tables(mill):
    listed = f"select table_name from information_schema.tables where table_schema = '{mill.schema}' order by 1"
    return [name for (name,) in mill.query(listed)]


@pytest.fixture
def built(mill):
    mill.write({"a.sql": A, "b.sql": TABLE + "select 0 as n"})
    mill.build()
    return mill


@pytest.mark.parametrize(
    ("flags", "tried"), [("--select a --var n=1", (1, 0)), ("--exclude b", (0, 0)), ("--var n=1", (1, 99))]
)
def test_the_next_run_keeps_the_version_last_applied_in_full(built, flags, tried):
    built.write({"b.sql": TABLE + "select 99 as n"})
    built.build(*flags.split())
    assert rows(built) == [tried]
    built.cli("run", built.name, "--wait")
    assert rows(built) == [(0, 0)]
    built.build()
    assert rows(built) == [(0, 99)]


def test_a_one_off_can_be_explained_and_repeats_share_its_version(built):
    built.write({"c.sql": "from {{ ref('a') }}"})
    for n in (1, 2, 1, 2, 1):
        built.build("--select", "a+", "--var", f"n={n}")
    listed = [(x["number"], x["one_off"], x["vars"]) for x in built.json("versions", built.name)["versions"]]
    assert listed == [(3, True, {"n": "2"}), (2, True, {"n": "1"}), (1, False, {})]
    assert built.last_run["version"] == 2
    files = built.json("get", built.name, "--version", 2, "--include-sql")["files"]
    assert "c.sql" in [file["path"] for file in files]
    assert {node["model"] for node in built.json("lineage", "--run", built.last_run["id"])["models"]} == set("abc")
    assert {node["model"] for node in built.json("lineage", "--project", built.name)["models"]} == set("ab")
    assert built.json("get", built.name)["project"]["model_count"] == 2


def test_applied_variables_are_shown_and_hold_until_they_are_cleared(built):
    built.cli("apply", "--var", "n=5")
    assert "n=5" in built.cli("get", built.name).stdout
    assert "n=5" in built.cli("versions", built.name).stdout
    built.build("--var", "n=6")
    built.write({"b.sql": TABLE + "select {{ var('m', 1) }} as n"})
    assert list(built.build("--env", "dev", "--select", "b")) == ["b"]
    built.build("--var", "m=2")
    assert rows(built) == [(5, 2)]
    built.build()
    assert rows(built) == [(5, 1)]
    built.build("--clear-vars")
    assert rows(built) == [(0, 1)]


def test_stored_variables_follow_the_name_in_the_files_and_not_the_folder(built):
    built.cli("apply", "--var", "n=5")
    copy = built.another()
    copy.write({"lakemill.yml": (built.dir / "lakemill.yml").read_text(), "a.sql": A})
    copy.build("--adopt")
    assert rows(built) == [(5, 0)]
    copy.write({"lakemill.yml": f"name: {copy.name}\ndefault_schema: {copy.schema}\n"})
    copy.build()
    assert copy.query(f"from {copy.schema}.a") == [(0,)]


def test_a_one_off_changes_no_setting(built):
    assert "lakemill apply" in built.cli("build", "--var", "n=1", "--cron", "0 6 * * *", exit=2).stderr
    built.build("--select", "a", "--default-schema", f"{built.schema}_tried")
    assert built.query(f"from {built.schema}_tried.a") == [(0,)]
    assert {step["target"]["schema"] for step in built.build().values()} == {built.schema}


def test_a_one_off_adopts_only_what_it_selects(mill):
    mill.lake().execute(f"create schema {mill.schema}")
    mill.lake().execute(";".join(f"create table {mill.schema}.{name} as select 7 as n" for name in "ab"))
    mill.write({"a.sql": A, "b.sql": A})
    mill.cli("apply")
    mill.build("--select", "a", "--adopt")
    mill.cli("run", mill.name, "--wait", exit=1)
    assert rows(mill) == [(0, 7)]


def test_prune_spares_a_table_whose_model_only_a_one_off_lacks(built):
    built.write({"b.sql": None})
    assert "prune" not in built.cli("build", "--select", "a").stderr
    built.cli("prune", built.name)
    assert tables(built) == ["a", "b"]


def test_a_project_with_only_one_offs_has_nothing_to_run_or_prune(mill):
    mill.write({"a.sql": A, "b.sql": A})
    mill.build("--select", "a")
    for command in ("run", "prune"):
        assert "only one-off builds" in mill.cli(command, mill.name, exit=2).stderr
    assert tables(mill) == ["a"]
    assert mill.build()["a"]["state"] == "unchanged"
    mill.cli("run", mill.name, "--wait")


@pytest.mark.parametrize("first", [(), ("--var", "n=1")])
def test_a_one_off_is_refused_for_what_it_would_break_and_lifts_no_later_check(mill, first):
    reader = mill.another()
    mill.write({"a.sql": A, "b.sql": TABLE + "select 1 as id, 2 as v"})
    mill.build(*first)
    reader.write({"r.sql": f"select v from {mill.schema}.b"})
    reader.build()
    mill.write({"b.sql": TABLE + "select 1 as id"})
    assert reader.name in mill.cli("build", "--select", "b", exit=2).stderr
    mill.cli("build", "--select", "a", exit=2 if first else 0)
    assert reader.name in mill.cli("build", exit=2).stderr
    assert reader.query(f"from {reader.schema}.r") == [(2,)]


def test_a_one_off_is_retried_with_its_own_variables(built):
    lake, s = built.lake(), built.schema
    lake.execute(f"create table {s}.raw as select 'x' as v")
    built.write({"a.sql": f"{TABLE}select v::int + {{{{ var('n') }}}} as n from {s}.raw"})
    built.build("--var", "n=1", exit=1)
    lake.execute(f"update {s}.raw set v = '10'")
    built.cli("retry", built.last_run["id"])
    assert rows(built) == [(11, 0)]
    built.cli("run", built.name, "--wait")
    assert rows(built) == [(0, 0)]
