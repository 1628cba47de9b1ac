"""The runs that build nothing: prune, rollback and maintain."""

import graphlib
from collections.abc import Awaitable, Callable
from typing import Any

from lakemill.tables import Table, fold
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import Compact, Drop, Restore, Sweep
from lakemill.v1.workers_pb2 import BuildRecord, Commit
from lakemill_runner.build import records
from lakemill_runner.build.staleness import LakeView, owns
from lakemill_runner.faults import refusal
from lakemill_runner.job import Job
from lakemill_runner.names import FAILURES_SCHEMA, failures_prefix, loads_table
from lakemill_runner.past import Past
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
        if lake.holds_history(table) and not (run.options.drop_history or run.environment):
            _leave(job, result, runs.STEP_STATE_SKIPPED, "it holds history, which only --drop-history drops")
            continue
        commit.dropped.append(table.message)
        if not owns(job.records.get(table), left.get(table)):
            _leave(job, result, runs.STEP_STATE_UNCHANGED, "left alone: the project's own table is gone")
        elif run.options.dry_run:
            _leave(job, result, runs.STEP_STATE_UNCHANGED, "would be dropped")
        else:
            objects = [left.pop(each) for each in (table, loads_table(table)) if each in left]
            await _stage(job, session, result, "dropped", drop=Drop(objects=objects))
            commit.steps.append(result.model)
            commit.earlier.extend(records.earlier(job.records[table], BuildRecord()))
    if run.options.dry_run or not commit.dropped:
        await transaction.abandon()
        return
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
    restoring, past = Commit(), Past(session, transaction.lake, job.assignment.later_rollbacks, first)
    earlier = {Table.of(record.target): record for commit in undo for record in commit.earlier}
    for snapshot, undone in _writes(list(undo)):
        table = Table.of(undone.target)
        if problem := await past.change_since(table, snapshot, was_dropped=not undone.write_snapshot):
            raise refusal(f"cannot roll back: {table} {problem}")
        result = started(undone.model, session, table)
        restore = Restore(target=undone.target, snapshot=snapshot - 1)
        stands = await _stage(job, session, result, f"restored to lake snapshot {snapshot - 1}", restore=restore)
        record = BuildRecord()
        if stands and not undone.adopted:
            restoring.records.append(record := records.restored(undone, earlier.get(table), snapshot - 1))
        else:
            restoring.dropped.append(undone.target)
        restoring.earlier.extend(records.earlier(job.records.get(table), record))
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
    fill_in(result, outcome := (await session.call(**command)).outcome)
    result.error = "\n".join(outcome.failures)
    done = runs.STEP_STATE_BUILT if result.notes else runs.STEP_STATE_UNCHANGED
    result.state = runs.STEP_STATE_FAILED if result.error else done
    job.reporter.steps([result])
    if result.error:
        raise refusal(outcome.failures[0].partition("\n")[0])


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


def _leave(job: Job, result: runs.StepResult, state: runs.StepState.ValueType, reason: str) -> None:
    result.state, result.reason = state, reason
    job.reporter.steps([result])


def _readers_first(job: Job) -> list[Table]:
    """The tables to drop, in an order whose reverse can restore them."""
    reads = {table: set(map(Table.of, job.records[table].inputs)) for table in map(Table.of, job.assignment.drop)}
    return [table for table in graphlib.TopologicalSorter(reads).static_order() if table in reads][::-1]


def _writes(commits: list[Commit]) -> list[tuple[int, BuildRecord]]:
    """Each target that the commits wrote or dropped, parents first, because a view needs them to exist."""
    writes = [(c.snapshot, record) for c in commits for record in c.records if record.write_snapshot == c.snapshot]
    drops = [(c.snapshot, name) for c in commits for name in c.dropped]
    return writes + [(at, BuildRecord(target=name, model=str(Table.of(name)))) for at, name in reversed(drops)]
