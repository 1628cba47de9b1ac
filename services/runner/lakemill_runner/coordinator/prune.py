"""The run that drops the tables of removed models, or those of an environment."""

import graphlib

from lakemill.tables import Table, fold
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import Drop
from lakemill.v1.workers_pb2 import BuildRecord, Commit
from lakemill_runner.coordinator.context import RunContext
from lakemill_runner.coordinator.execution import records
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.coordinator.results import stage, started
from lakemill_runner.coordinator.sessions.handles import Session
from lakemill_runner.names import FAILURES_SCHEMA, failures_prefix, loads_table, state_tables


async def prune(context: RunContext, session: Session) -> None:
    run = context.assignment.run
    if not context.assignment.drop:
        return
    transaction = await context.begin(session)
    lake, commit = LakeView(transaction.lake, context.records), Commit()
    left = dict(lake.objects)
    for table in _readers_first(context):
        result = started(str(table), session, table)
        if lake.holds_history(table) and not (run.options.drop_history or run.environment):
            _leave(context, result, runs.STEP_STATE_SKIPPED, "it holds history, which only --drop-history drops")
            continue
        commit.dropped.append(table.message)
        if not lake.owns(table):
            _leave(context, result, runs.STEP_STATE_UNCHANGED, "left alone: the project's own table is gone")
        elif run.options.dry_run:
            _leave(context, result, runs.STEP_STATE_UNCHANGED, "would be dropped")
        else:
            objects = [left.pop(each) for each in (table, loads_table(table), *state_tables(table)) if each in left]
            await stage(context, session, result, "dropped", drop=Drop(objects=objects))
            commit.steps.append(result.model)
            commit.earlier.extend(records.earlier(context.records[table], BuildRecord()))
    if run.options.dry_run or not commit.dropped:
        await transaction.abandon()
        return
    if run.environment:
        prefix = failures_prefix(run.project, run.environment)
        failures = [each for each in left.values() if each.schema == FAILURES_SCHEMA and each.name.startswith(prefix)]
        emptied = {fold(name.schema) for name in commit.dropped} - {fold(table.schema) for table in left}
        await session.call(drop=Drop(objects=failures, schemas=emptied))
    await transaction.commit(commit)


def _leave(context: RunContext, result: runs.StepResult, state: runs.StepState.ValueType, reason: str) -> None:
    result.state, result.reason = state, reason
    context.reporter.steps([result])


def _readers_first(context: RunContext) -> list[Table]:
    """The tables to drop, in an order whose reverse can restore them."""
    reads = {
        table: set(map(Table.of, context.records[table].inputs)) for table in map(Table.of, context.assignment.drop)
    }
    return [table for table in graphlib.TopologicalSorter(reads).static_order() if table in reads][::-1]
