"""This module stores what a runner reports about its run."""

from collections.abc import Sequence

from lakemill.errors import LakemillError, Reason
from lakemill.jsonform import word
from lakemill.v1.runs_pb2 import RUN_STATE_QUEUED, Run, RunState, StepResult, StepState
from lakemill.v1.workers_pb2 import Commit, ReportRunRequest
from lakemill_catalog import run_leases, runs, signals, slots, verdicts
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Connection, Row


async def apply(connection: Connection, report: ReportRunRequest, settings: CatalogSettings) -> None:
    run = await runs.get(connection, report.lease.run_id, lock=True)
    if run["attempt"] == report.lease.attempt and report.sequence <= run["last_report"]:
        return
    if run["attempt"] != report.lease.attempt or run["state"] != "running":
        raise LakemillError(Reason.LEASE_LOST, f"attempt {report.lease.attempt} no longer holds run {run['id']}")
    await verdicts.save(connection, run, report.steps)
    await _save_steps(connection, run, report.steps)
    for commit in report.commits:
        if await slots.apply_commit(connection, commit):
            await _mark_built(connection, commit)
    await slots.save_records(connection, run["slot"], report.records)
    for verified in report.verified:
        await slots.save_verified(connection, run["slot"], verified)
    if report.logs:
        await run_leases.add_logs(connection, run, report.logs)
    if report.HasField("synced_snapshot"):
        await connection.execute(
            "update slots set synced_snapshot = $2 where id = $1", run["slot"], report.synced_snapshot
        )
    await connection.execute("update runs set last_report = $2 where id = $1", run["id"], report.sequence)
    await _recount(connection, run["id"])
    if report.HasField("ending"):
        await _end(connection, await runs.get(connection, run["id"]), report, settings)


async def _end(connection: Connection, run: Row, report: ReportRunRequest, settings: CatalogSettings) -> None:
    ending = report.ending
    if run["kind"] == "build":
        await slots.use_up_adoption(connection, run["slot"], run["position"])
    if ending.state == RUN_STATE_QUEUED:
        await run_leases.hand_back(connection, run, ending.error.replace("\0", "") if ending.back_off else "", settings)
    else:
        await run_leases.end(
            connection, run, word(RunState, ending.state), ending.error, report.HasField("synced_snapshot")
        )


async def _save_steps(connection: Connection, run: Row, results: Sequence[StepResult]) -> None:
    if not results:
        return
    ran = Run(steps=[StepResult(model=each.model, statements=each.statements) for each in results if each.statements])
    if ran.steps:
        query = "insert into run_statements (run_position, statements) values ($1, $2)"
        await connection.execute(query, run["position"], ran.SerializeToString())
    for result in results:
        result.ClearField("statements")
    await connection.execute(
        """
        insert into run_steps (run_position, revision, model, state, result)
        select $1, $2, * from unnest($3::text[], $4::text[], $5::bytea[])
        on conflict (run_position, model) do update
        set (revision, state, result) = (excluded.revision, excluded.state, excluded.result)
        """,
        *(run["position"], run["revision"] + 1),
        [result.model for result in results],
        [word(StepState, result.state) for result in results],
        [result.SerializeToString() for result in results],
    )


async def _mark_built(connection: Connection, commit: Commit) -> None:
    """The commit may be of an earlier run, whose runner died before it could report."""
    await connection.execute(
        """
        with run as (update runs set faults = 0 where id = $1 returning position, revision)
        update run_steps set state = 'built', lake_snapshot = $2, revision = run.revision + 1
        from run where run_position = run.position and model = any($3)
        """,
        *(commit.run_id, commit.snapshot, list(commit.steps)),
    )
    if partly := [model for model, progress in commit.batches.items() if progress.wrote]:
        await connection.execute(
            "update run_steps set lake_snapshot = $2 from runs where id = $1 and run_position = position "
            "and model = any($3)",
            *(commit.run_id, commit.snapshot, partly),
        )
    await _recount(connection, commit.run_id)


async def _recount(connection: Connection, run_id: str) -> None:
    await connection.execute(
        """
        update runs set revision = revision + 1, step_counts = coalesce((
            select jsonb_object_agg(state, count)
            from (select state, count(*) from run_steps where run_position = runs.position group by 1) counted
        ), '{}')
        where id = $1
        """,
        run_id,
    )
    await signals.notify(connection, run_id)
