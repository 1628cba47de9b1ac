"""Profiles, sessions on other runners, and memory."""

import contextlib

import pytest

from lakemill_runner.coordinator import machine
from tests.faults.cluster import running_cluster
from tests.support.waiting import wait_until


def table(query, profile="default"):
    return f"-- @model: {{materialized: table, compute_profile: {profile}}}\n{query}"


@pytest.fixture(scope="module")
def cluster():
    with running_cluster(KNOWN_PROFILES="idle") as cluster:
        cluster.start("runner0", SESSIONS=1, PROFILES="default")
        cluster.start("runner1", SESSIONS=1, PROFILES="default,big", PYTHON_PROFILES="big")
        tight = {"PROFILE_TIGHT_MEMORY": "60MiB", "PROFILE_TIGHT_THREADS": 2, "PROFILE_TIGHT_SPILL": "30MiB"}
        cluster.start("runner2", SESSIONS=1, PROFILES="tight", **tight)
        yield cluster


@pytest.fixture
def mill(cluster):
    with contextlib.closing(cluster.mill()) as mill:
        cluster.wait_for_runners(mill, 3)
        yield mill


def test_one_profile_throughout_holds_one_session(mill):
    mill.write({"a.sql": table("select 1 as n", "big"), "b.sql": table("from {{ ref('a') }}", "big")})
    steps = mill.build()
    assert steps["a"]["session"] == steps["b"]["session"]
    assert steps["a"]["session"].startswith("big")


def test_mixed_profiles_give_each_bound_step_a_session_of_its_own(mill):
    profiles = {"a": "default", "b": "tight", "c": "tight", "d": "big", "e": "default"}
    for parent, (name, profile) in zip([None, *profiles], profiles.items(), strict=False):
        mill.write(
            {
                f"{name}.sql": table(
                    f"select n + 1 as n from {mill.schema}.{parent}" if parent else "select 1 as n", profile
                )
            }
        )
    steps = mill.build()
    assert {name: step["session"].split("-")[0] for name, step in steps.items()} == profiles
    assert steps["b"]["session"] != steps["c"]["session"]
    assert steps["b"]["runner"] != steps["a"]["runner"]
    assert mill.query(f"from {mill.schema}.e") == [(5,)]
    assert "mixed" in mill.cli("build", "--atomic", exit=2).stderr


def test_runs_that_want_each_others_sessions_all_finish(mill):
    mills = [mill, mill.another(), mill.another()]
    for each, order in zip(mills, [("big", "tight"), ("tight", "big"), ("default", "big")], strict=True):
        first = table("select 1 as n where sleep_ms(300) is null", order[0])
        each.write({"a.sql": first, "b.sql": table("from {{ ref('a') }}", order[1])})
    builds = [each.process("build") for each in mills]
    assert [build.wait(90) for build in builds] == [0, 0, 0]


def test_threads_spread_slow_steps_over_runners_and_leave_quick_ones_alone(mill):
    mill.write({"base.sql": "select 1 as n"})
    mill.write({f"quick{n}.sql": table("from {{ ref('base') }}") for n in range(4)})
    mill.write({f"slow{n}.sql": table("from {{ ref('base') }} where sleep_ms(1500 * n) is null") for n in range(2)})
    mill.write({"joined.sql": table("select count(*) as n from {{ ref('slow0') }}, {{ ref('slow1') }}")})
    steps = mill.build("--threads", "2", "--select", "+joined")
    assert steps["slow0"]["runner"] != steps["slow1"]["runner"]
    assert mill.query(f"from {mill.schema}.joined") == [(1,)]
    assert len({step["session"] for step in mill.build("--threads", "2", "--select", "quick*").values()}) == 1


def test_an_unknown_profile_fails_the_apply_and_an_unserved_one_says_what_it_waits_for(mill):
    mill.write({"a.sql": table("select 1 as n", "huge")})
    assert "unknown compute profile 'huge'" in mill.cli("apply", exit=2).stderr
    mill.write({"a.sql": table("select 1 as n", "idle")})
    mill.cli("apply")
    run_id = mill.json("run", mill.name)["run"]["id"]
    assert "profile 'idle'" in mill.json("show", run_id, exit=None)["run"]["waiting_for"]
    assert mill.json("cancel", run_id)["run"]["state"] == "cancelled"


def test_python_runs_only_where_the_operator_allows_it(mill):
    code = "def model(ctx, session):\n    return session.sql('select 1 as n')\n"
    mill.write({"refused.py": code, "allowed.py": "# @model: {compute_profile: big}\n" + code})
    steps = mill.build(exit=1)
    assert steps["allowed"]["state"] == "built"
    assert "LAKEMILL_PYTHON_PROFILES" in steps["refused"]["error"]


def test_running_out_names_the_setting_and_leaves_no_spill_files(cluster, mill):
    hungry = "select string_agg(md5(range::varchar)) as s from range(20000000)"
    spilling = "select md5(range::varchar) as s, count(*) as n from range(20000000) group by 1"
    mill.write({"hungry.sql": table(hungry, "tight"), "spilling.sql": table(spilling, "tight")})
    steps = mill.build(exit=1)
    assert "raise LAKEMILL_PROFILE_TIGHT_MEMORY" in steps["hungry"]["error"]
    assert steps["hungry"]["notes"] == ["retried with 1 of 2 threads, because it ran out of memory"]
    assert "raise LAKEMILL_PROFILE_TIGHT_SPILL" in steps["spilling"]["error"]
    wait_until(lambda: not list((cluster.home / "scratch").rglob("duckdb_temp*")))


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "1073741824\n", "cpu.max": "50000 100000\n"},
        {
            "memory/memory.limit_in_bytes": "1073741824",
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_limits_come_from_the_container(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (machine.memory_bytes(tmp_path), machine.cpus(tmp_path)) == (2**30, 1)


def test_a_container_without_limits_has_the_hosts(tmp_path):
    unlimited = (machine.memory_bytes(tmp_path), machine.cpus(tmp_path))
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert (machine.memory_bytes(tmp_path), machine.cpus(tmp_path)) == unlimited
