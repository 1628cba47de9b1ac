"""Each fault at its worst moment. A lock on the lake's snapshot table holds a commit at a known point."""

import asyncio
import contextlib
import functools
import http.server
import json
import os
import signal
import subprocess
import threading

import asyncpg
import pytest

from tests.faults.cluster import is_running, running_cluster
from tests.faults.counting import assert_counted, write_counters
from tests.support.waiting import wait_until

ENDLESS = "-- @model: {materialized: table}\nselect max(hash(range)) as h from range(1000000000000)"


@pytest.fixture(scope="module")
def cluster():
    with running_cluster(MAX_FAULTS=4, THREADS=2) as cluster:
        cluster.start("runner0")
        yield cluster


@pytest.fixture
def mill(cluster):
    """The counters stand at 1."""
    with contextlib.closing(cluster.mill()) as mill:
        cluster.wait_for_runners(mill, 1)
        write_counters(mill)
        mill.build()
        yield mill


@contextlib.contextmanager
def build_held_by(lock, cluster, mill, *options):
    """Gives the waiting CLI. The build goes on when the block ends."""
    with asyncio.Runner() as loop:
        holder = loop.run(asyncpg.connect(cluster.lake_url))
        try:
            loop.run(holder.execute(f"begin; lock {lock}"))
            build = mill.process("build", "--format", "json", *options)
            wait_until(lambda: loop.run(holder.fetch("select from pg_locks where not granted")))
            yield build
        finally:
            holder.terminate()


build_held_in_its_commit = functools.partial(build_held_by, "ducklake_snapshot in exclusive mode")


def outcome(build):
    stdout, stderr = build.communicate(timeout=90)
    assert stdout, stderr
    return json.loads(stdout)["run"]


def assert_built_once(build, mill):
    run = outcome(build)
    assert (run["state"], {step["state"] for step in run["steps"]}) == ("succeeded", {"built"}), run
    assert_counted(mill, 2)
    return run


def wait_for_step(mill, model):
    def is_running_it():
        runs = mill.json("runs", mill.name)["runs"]
        steps = mill.json("show", runs[0]["id"], exit=None)["run"]["steps"]
        return any((step["model"], step["state"]) == (model, "running") for step in steps) and runs[0]["id"]

    return wait_until(is_running_it)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_session_killed_during_its_commit(cluster, mill, threads):
    with build_held_in_its_commit(cluster, mill, "--threads", threads) as build:
        cluster.kill_sessions("runner0")
        [again] = wait_until(lambda: [run for run in mill.json("runs", mill.name)["runs"][:1] if run["attempt"] == 2])
    assert again["error"] == ""
    assert assert_built_once(build, mill)["attempt"] == 2


def test_a_runner_killed_between_a_commit_and_its_report(cluster, mill):
    lake = mill.lake()
    with build_held_in_its_commit(cluster, mill) as build:
        cluster.signal("runner0", signal.SIGSTOP)
    wait_until(lambda: lake.execute(f"from {mill.schema}.count2 where n = 2").fetchall())
    sessions = cluster.sessions("runner0")
    cluster.kill("runner0")
    wait_until(lambda: not any(map(is_running, sessions)))
    cluster.start("runner0")
    run = assert_built_once(build, mill)
    steps = mill.json("show", run["id"], "--sql")["run"]["steps"]
    assert run["attempt"] == 2
    assert all(step["statements"] for step in steps)


def test_a_resumed_run_renders_with_a_new_planner_and_the_time_of_its_first_attempt(cluster, mill):
    counted = "{{ run_query('select max(n) from ' ~ ref('count2')).rows[0][0] }}"
    mill.write({"asks.sql": f"select {counted} as n, '{{{{ run_started_at.strftime('%T.%f') }}}}' as started"})
    with build_held_in_its_commit(cluster, mill) as build:
        cluster.kill("planner")
        cluster.kill_sessions("runner0")
    cluster.start("planner")
    run = assert_built_once(build, mill)
    [(n, started)] = mill.query(f"from {mill.schema}.asks")
    assert (run["attempt"], n, started.rstrip("0") in run["start_time"]) == (2, 2, True)


def test_a_catalog_killed_between_a_commit_and_its_report(cluster, mill):
    with build_held_in_its_commit(cluster, mill) as build:
        cluster.kill("catalog0")
    cluster.start("catalog0")
    assert_built_once(build, mill)


def test_postgres_killed_during_a_commit(cluster, mill):
    with build_held_in_its_commit(cluster, mill) as build:
        cluster.crash_postgres()
    assert_built_once(build, mill)


@pytest.mark.parametrize("table", ["ducklake_snapshot_changes", "ducklake_file_column_stats"], ids=["takeover", "step"])
def test_postgres_killed_during_a_read_of_the_metadata(cluster, mill, table):
    mill.lake().execute(f"create table {mill.schema}.numbers as from range(5) as numbers(n)")
    mill.write({"filtered.sql": f"-- @model: {{materialized: table}}\nfrom {mill.schema}.numbers where n > 3"})
    with build_held_by(table, cluster, mill) as build:
        cluster.crash_postgres()
    assert_built_once(build, mill)
    assert mill.query(f"from {mill.schema}.filtered") == [(4,)]


def test_a_session_frozen_in_its_commit_neither_blocks_nor_follows_its_successor(cluster, mill):
    with build_held_in_its_commit(cluster, mill) as build:
        frozen = cluster.sessions("runner0")
        for process in frozen:
            process.suspend()
        cluster.signal("runner0", signal.SIGSTOP)
    try:
        cluster.start("runner1")
        assert assert_built_once(build, mill)["attempt"] == 2
    finally:
        for process in frozen:
            process.resume()
        cluster.signal("runner0", signal.SIGCONT)
        cluster.signal("runner1", signal.SIGTERM)
    assert cluster.processes["runner1"].wait(30) == 0
    mill.build()
    assert_counted(mill, 3)


def test_a_runner_that_wakes_after_its_lease_cannot_commit(cluster, mill):
    write_counters(mill, pause_ms=400)
    build = mill.process("build", "--format", "json")
    wait_for_step(mill, "count1")
    cluster.signal("runner0", signal.SIGSTOP)
    try:
        cluster.start("runner1")
        assert_built_once(build, mill)
    finally:
        cluster.signal("runner0", signal.SIGCONT)
        cluster.signal("runner1", signal.SIGTERM)
    cluster.processes["runner1"].wait(30)
    mill.build()
    assert_counted(mill, 3)


def test_a_stopping_runner_commits_its_step_and_hands_the_run_back(cluster, mill):
    write_counters(mill, pause_ms=700)
    build = mill.process("build", "--format", "json")
    run_id = wait_for_step(mill, "count0")
    cluster.signal("runner0", signal.SIGTERM)
    assert cluster.processes["runner0"].wait(30) == 0
    waiting = mill.json("show", run_id, exit=None)["run"]
    assert (waiting["state"], waiting["steps"][1]["state"], waiting["steps"][3]["state"]) == (
        "queued",
        "built",
        "pending",
    )
    assert "a runner that serves" in waiting["waiting_for"]
    cluster.start("runner0")
    assert_built_once(build, mill)


def test_a_step_that_is_killed_with_its_runner_gets_half_the_threads(cluster, mill):
    """As when a container runs out of memory on cgroup v2. The step can end only with fewer threads than it had."""
    rows = "range(if(current_setting('threads') = 2, 1000000000000, 1))"
    query = f"select max(hash(range)) as most, current_setting('threads') as threads from {rows}"
    mill.write({"greedy.sql": f"-- @model: {{materialized: table}}\n{query}"})
    build = mill.process("build", "--format", "json")
    wait_for_step(mill, "greedy")
    cluster.kill("runner0")
    cluster.start("runner0")
    assert outcome(build)["state"] == "succeeded"
    assert mill.query(f"select threads from {mill.schema}.greedy") == [(1,)]


def test_a_killed_step_is_retried_and_says_so(cluster, mill):
    write_counters(mill, pause_ms=400)
    build = mill.process("build", "--format", "json")
    wait_for_step(mill, "count1")
    cluster.kill_sessions("runner0")
    run = assert_built_once(build, mill)
    assert run["attempt"] == 1
    assert any("retried" in note for step in run["steps"] for note in step["notes"])


def test_cancel_and_a_time_limit_stop_a_running_statement(cluster, mill):
    mill.write({"endless.sql": ENDLESS})
    build = mill.process("build", "--format", "json", "--select", "endless")
    run_id = wait_for_step(mill, "endless")
    busy = cluster.sessions("runner0")
    mill.cli("cancel", run_id)
    run = outcome(build)
    assert (run["state"], run["steps"][0]["state"]) == ("cancelled", "cancelled")
    wait_until(lambda: not all(map(is_running, busy)))
    assert "limit" in mill.json("build", "--timeout", "0.5s", "--select", "endless", exit=1)["run"]["error"]


@contextlib.contextmanager
def tiny_disk(folder):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small disk takes privileges")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_step_that_keeps_meeting_an_outage_fails_alone():
    class Unavailable(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(503)

        def do_GET(self):
            self.send_error(503)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        with running_cluster(ALLOWED_LOCATIONS=url, MAX_FAULTS=2) as own, contextlib.closing(own.mill()) as mill:
            own.start("runner0")
            own.wait_for_runners(mill, 1)
            table = "{{ config(materialized='table') }} "
            mill.write(
                {"a.sql": table + "select 1", "b.sql": table + f"from '{url}b.csv'", "c.sql": table + "select 1"}
            )
            states = {model: step["state"] for model, step in mill.build(exit=1).items()}
        server.shutdown()
    assert (states, mill.last_run["attempt"]) == ({"a": "built", "b": "failed", "c": "built"}, 2)


def test_a_full_disk_fails_the_step_and_loses_nothing(cluster, mill):
    folder = cluster.home / "data" / mill.schema / "extra"
    folder.mkdir()
    mill.write({"extra.sql": "-- @model: {materialized: table, depends_on: [count2]}\nselect 1 as n"})
    with tiny_disk(folder):
        (folder / "filler").write_bytes(os.urandom(2**20))
        run = mill.json("build", exit=1)["run"]
        assert "No space left" in run["steps"][-1]["error"]
        assert_counted(mill, 2)
        (folder / "filler").unlink()
        mill.cli("retry", run["id"], "--wait")
        assert mill.query(f"from {mill.schema}.extra") == [(1,)]
        assert_counted(mill, 2)
