"""What becomes of a Spark job, and of its files, when something goes wrong."""

import contextlib
import json
import os
from pathlib import Path

import pytest

from lakemill_common.spark import Cluster, NoSparkError
from tests.support.spark import PATIENCE_SECONDS, on_spark
from tests.support.waiting import wait_until

FOR_EVER = "reflect('java.lang.Thread', 'sleep', 86400000L + id)"
ON_SECOND_WORKER = "reflect('java.lang.System', 'getenv', 'WORKER') = 'second'"


def running_jobs(cluster):
    return cluster.status("jobs?status=running")


def files(mill):
    """Unlike `rglob`, `os.walk` passes over a folder that Spark removes just then."""
    return {
        Path(folder, name) for folder, _, names in os.walk(mill.stack.home / "lake" / mill.schema) for name in names
    }


def sweep_as_if_days_later(mill, lake):
    """Takes two rounds, since a file is removed only a while after its last snapshot has expired."""
    for _ in range(2):
        lake.execute("create or replace table tick as select 1")
        for statement in (
            "update ducklake_snapshot set snapshot_time = snapshot_time - interval ''1 day''",
            "update ducklake_files_scheduled_for_deletion set schedule_start = ''2000-01-01''",
        ):
            lake.execute(f"call postgres_execute('__ducklake_metadata_lake', '{statement}')")
        for path in files(mill):
            with contextlib.suppress(FileNotFoundError):
                os.utime(path, (0, 0))
        mill.cli("maintain")


def test_a_failed_test_keeps_the_old_table_and_leaves_no_file(mill):
    tests = "tests: {id: [unique]}"
    mill.write({"model.sql": on_spark("select 1 as id", tests)})
    mill.build()
    before = files(mill)
    mill.write({"model.sql": on_spark("select id % 2 as id from range(4)", tests)})
    assert "offending" in mill.build(exit=1)["model"]["error"]
    assert mill.query(f"from {mill.schema}.model") == [(1,)]
    assert files(mill) == before


def test_a_worker_that_is_killed_in_the_middle_of_its_file_changes_no_row(mill, cluster):
    cluster.make_whole()
    # The second worker gets halfway through a task, and stays there. The first does all the other tasks.
    stall = f"case when id % 1000 = 500 and {ON_SECOND_WORKER} then {FOR_EVER} end"
    mill.write({"model.sql": on_spark(f"select id, {stall} as stall from range(0, 4000, 1, 4)")})
    build = mill.process("build", "--format", "json")

    def is_stalled():
        assert build.poll() is None, build.communicate()
        is_last_task = any(job["numCompletedTasks"] == 3 for job in running_jobs(cluster))
        return is_last_task and sum(path.suffix == ".parquet" for path in files(mill)) == 4

    wait_until(is_stalled, PATIENCE_SECONDS)
    cluster.kill("second")
    assert json.loads(build.communicate()[0])["run"]["state"] == "succeeded"
    assert mill.query(f"select count(*), count(distinct id), count(stall) from {mill.schema}.model") == [
        (4000, 4000, 0)
    ]
    assert sum(path.suffix == ".parquet" for path in files(mill)) == 4


def test_a_cancel_stops_the_job_and_upkeep_removes_what_was_left(mill, lake, cluster):
    for number in (1, 2):
        mill.write({"numbers.sql": "select range as id from range(2)", "model.sql": on_spark(f"select {number} as id")})
        earlier = files(mill)
        mill.build()
    current = {path for path in files(mill) - earlier if path.suffix == ".parquet"}
    # The session is killed, and so cannot remove its copy of the view.
    mill.write({"model.sql": on_spark(f"select id, {FOR_EVER} as never from {{{{ ref('numbers') }}}}")})
    mill.cli("apply")
    before, run = files(mill), mill.json("run", mill.name)["run"]["id"]
    wait_until(lambda: any(job["numActiveTasks"] for job in running_jobs(cluster)), PATIENCE_SECONDS)
    mill.cli("cancel", run)
    wait_until(cluster.is_idle, PATIENCE_SECONDS)
    wait_until(lambda: mill.json("show", run, exit=None)["run"]["state"] == "cancelled", PATIENCE_SECONDS)
    assert files(mill) > before

    mill.cli("maintain")
    assert files(mill) >= before
    sweep_as_if_days_later(mill, lake)
    assert files(mill) == current
    assert mill.query(f"from {mill.schema}.model") == [(2,)]


def test_a_time_limit_stops_the_job(mill, cluster):
    mill.write({"model.sql": on_spark(f"select {FOR_EVER} as never from range(1)")})
    assert "time limit" in mill.build("--step-timeout", "5s", exit=1)["model"]["error"]
    wait_until(cluster.is_idle, PATIENCE_SECONDS)


def test_a_wrong_token_is_named_and_not_shown(cluster):
    wrong = Cluster(cluster.env["LAKEMILL_SPARK_URL"], "not-the-token", ("default",))
    with pytest.raises(NoSparkError, match="refuses LAKEMILL_SPARK_TOKEN") as raised, wrong.session("default"):
        pass
    assert wrong.token not in str(raised.value)
