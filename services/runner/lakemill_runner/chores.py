"""The runs that build nothing: prune, rollback and maintain."""

import graphlib
from collections.abc import Awaitable, Callable
from typing import Any

from lakemill.tables import Table, fold
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import Compact, Drop, Restore, Sweep
from lakemill.v1.workers_pb2 import BuildRecord, Commit
from lakemill_runner.build.staleness import LakeView, owns
from lakemill_runner.faults import refusal
from lakemill_runner.job import Job
from lakemill_runner.names import FAILURES_SCHEMA, failures_prefix, loads_table
from lakemill_runner.results import fill_in, started
from lakemill_runner.sessions import Session


async def prune(job: Job, session: Session) -> None:
    run = job.assignment.run
    if not job.assignment.drop:
        return
    transaction = await job.begin(session)
    lake, commit = LakeView(transaction.lake, job.records), Commit()
    left = dict(lake.objects)
    for table in _readers_first(job):
        result = started(str(table), session, table)
        commit.dropped.append(table.message)
        if owns(job.records.get(table), left.get(table)):
            objects = [left.pop(each) for each in (table, loads_table(table)) if each in left]
            await _stage(job, session, result, "dropped", drop=Drop(objects=objects))
            commit.steps.append(result.model)
        else:
            result.state, result.reason = runs.STEP_STATE_UNCHANGED, "left alone: the project's own table is gone"
            job.reporter.steps([result])
    if run.environment:
        prefix = failures_prefix(run.project, run.environment)
        failures = [each for each in left.values() if each.schema == FAILURES_SCHEMA and each.name.startswith(prefix)]
        emptied = {fold(name.schema) for name in commit.dropped} - {fold(table.schema) for table in left}
        await session.call(drop=Drop(objects=failures, schemas=emptied))
    await transaction.commit(commit)


async def roll_back(job: Job, session: Session) -> None:
    if job.assignment.run.steps and all(step.state == runs.STEP_STATE_BUILT for step in job.assignment.run.steps):
        return  # An earlier attempt committed it.
    undo = job.assignment.undo
    first = min(commit.snapshot for commit in undo)
    # One further back, to learn whether the state before the run can still be read.
    transaction = await job.begin(session, changes_after=first - 2)
    if transaction.lake.complete_after >= first - 1:
        raise refusal("cannot roll back: the lake's history from before that run has expired")
    lake, restoring = LakeView(transaction.lake, job.records), Commit()
    for snapshot, undone in _writes(list(undo)):
        table = Table.of(undone.target)
        if problem := _changed_since(lake, table, snapshot, was_dropped=not undone.write_snapshot):
            raise refusal(f"cannot roll back: {table} {problem}")
        result = started(undone.model, session, table)
        restore = Restore(target=undone.target, snapshot=snapshot - 1)
        stands = await _stage(job, session, result, f"restored to lake snapshot {snapshot - 1}", restore=restore)
        if stands and not undone.adopted:
            restoring.records.append(_restored(undone))
        else:
            restoring.dropped.append(undone.target)
        restoring.steps.append(undone.model)
    await transaction.commit(restoring)


async def maintain(job: Job, session: Session) -> None:
    settings, result = job.settings, started("maintenance", session)
    command: dict[str, Any]
    if job.assignment.slot:
        tables = [record.target for record in job.records.values() if record.write_snapshot]
        command = {"compact": Compact(tables=tables, epoch=job.epoch)}
    else:
        ages = {"retention_seconds": settings.retention_seconds, "file_age_seconds": settings.file_age_seconds}
        command = {"sweep": Sweep(upkeep=job.assignment.upkeep, **ages)}
    fill_in(result, (await session.call(**command)).outcome)
    result.state = runs.STEP_STATE_BUILT if result.notes else runs.STEP_STATE_UNCHANGED
    job.reporter.steps([result])


BY_KIND: dict[int, Callable[[Job, Session], Awaitable[None]]] = {
    runs.RUN_KIND_PRUNE: prune,
    runs.RUN_KIND_ROLLBACK: roll_back,
    runs.RUN_KIND_MAINTAIN: maintain,
}


async def _stage(job: Job, session: Session, result: runs.StepResult, reason: str, **command: Any) -> bool:
    outcome = (await session.call(**command)).outcome
    fill_in(result, outcome)
    result.state, result.reason = runs.STEP_STATE_STAGED, reason
    job.reporter.steps([result])
    return outcome.wrote


def _readers_first(job: Job) -> list[Table]:
    """The tables to drop, in an order whose reverse can restore them."""
    reads = {table: set(map(Table.of, job.records[table].inputs)) for table in map(Table.of, job.assignment.drop)}
    return [table for table in graphlib.TopologicalSorter(reads).static_order() if table in reads][::-1]


def _writes(commits: list[Commit]) -> list[tuple[int, BuildRecord]]:
    """Each target that the commits wrote or dropped, parents first, because a view needs them to exist."""
    writes = [(c.snapshot, record) for c in commits for record in c.records if record.write_snapshot == c.snapshot]
    drops = [(c.snapshot, name) for c in commits for name in c.dropped]
    return writes + [(at, BuildRecord(target=name, model=str(Table.of(name)))) for at, name in reversed(drops)]


def _changed_since(lake: LakeView, table: Table, snapshot: int, was_dropped: bool) -> str:
    if not (now := lake.objects.get(table)):
        return "" if was_dropped else "has been dropped since"
    later = [at for at in (now.created, *now.changes) if at > snapshot]
    return f"was changed by a later commit (lake snapshot {min(later)})" if later else ""


def _restored(undone: BuildRecord) -> BuildRecord:
    """The table is still the project's, but nothing is known of it, so the next build runs its model."""
    return BuildRecord(
        target=undone.target,
        model=undone.model,
        materialization=undone.materialization,
        logic_hash=undone.earlier_full_build_hash,
        full_build_hash=undone.earlier_full_build_hash,
        volatility="was rolled back",
    )
