"""Gathers what a runner needs for one attempt, as things stand when it starts."""

from collections.abc import Sequence

from lakemill.hooks import hook_tables
from lakemill.jsonform import number
from lakemill.kinds import kind_of
from lakemill.step_sql import tables_read
from lakemill.tables import Table
from lakemill.v1.runs_pb2 import RunState
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import Assignment, BuildRecord, Commit, Upkeep
from lakemill_catalog import attachments, backfills, projects, promotable, run_plans, runs, slots, versions
from lakemill_catalog.database import Connection, Row


async def of_run(connection: Connection, run: Row, max_faults: int) -> Assignment:
    assignment = Assignment.FromString(run["assignment"])
    assignment.run.CopyFrom(runs.message(run))
    assignment.snapshot.CopyFrom(await run_plans.of_run(connection, run))
    query = "select * from run_steps where run_position = $1 and state = any($2)"
    ended = await connection.fetch(query, run["position"], runs.ENDED_STEP_STATES)
    assignment.run.steps.extend(runs.step_result(row, run["state"]) for row in ended)
    if run["attempt"] > 1:
        assignment.MergeFrom(Assignment(batches=await backfills.progress(connection, run)))
    assignment.is_last_attempt = run["faults"] + 1 >= max_faults
    if run["settle_as"]:
        assignment.settle_as = number(RunState, run["settle_as"])
    if slot := await connection.fetchrow("select * from slots where id = $1", run["slot"]):
        await _add_slot(connection, assignment, run, slot)
    else:
        assignment.upkeep.MergeFrom(await _upkeep(connection))
    return assignment


async def _add_slot(connection: Connection, assignment: Assignment, run: Row, slot: Row) -> None:
    project_id, environment = slot["project_id"], slot["environment"]
    assignment.MergeFrom(Assignment(slot=slot["id"], epoch=slot["epoch"], synced_snapshot=slot["synced_snapshot"]))
    assignment.records.extend(await slots.records(connection, project_id, environment))
    if environment:
        assignment.production_views.extend(await slots.records(connection, project_id, only=lambda kind: kind.is_view))
    steps = assignment.snapshot.steps[:]
    assignment.other_views.extend(await attachments.view_records(connection, _read_from_others(steps)))
    if adopting := set(slot["adopt"]):
        assignment.adopt_snapshot = slot["adopt_snapshot"]
        assignment.adopt.extend(output.target for step in steps if step.model in adopting for output in step.outputs)
        assignment.adopt.extend(
            table.message for table in hook_tables(step for step in steps if step.model in adopting)
        )
    if run["kind"] == "prune":
        project = await projects.get(connection, project_id)
        kept = map(Table.of, assignment.keep)
        wanted = kept if environment else versions.outputs(await versions.manifest(connection, project))
        assignment.drop.extend(await slots.owned(connection, project_id, environment, besides=wanted))
    if run["kind"] == "build" and environment:
        wanted = map(Table.of, assignment.snapshot.environment_tables)
        assignment.drop.extend(await slots.owned(connection, project_id, environment, besides=wanted))
        if starts := {Table.of(x.starts_from) for step in steps for x in step.outputs if x.HasField("starts_from")}:
            stored = await slots.records(connection, project_id, only=lambda kind: kind.stores_rows)
            assignment.starting_records.extend(record for record in stored if Table.of(record.target) in starts)
    elif run["kind"] == "build":
        assignment.promotable.extend(await promotable.for_build(connection, project_id, assignment))
    if run["kind"] == "rollback":
        query = "select commit from commits where run_id = $1 order by snapshot"
        assignment.undo.extend(
            Commit.FromString(row[0]) for row in await connection.fetch(query, assignment.run.origin_run_id)
        )
        later = await connection.fetch(
            "select commit from commits join runs on runs.id = run_id "
            "where commits.slot = $1 and kind = 'rollback' and snapshot > $2",
            *(slot["id"], min((commit.snapshot for commit in assignment.undo), default=0)),
        )
        assignment.later_rollbacks.extend(Commit.FromString(row[0]) for row in later)


def _read_from_others(steps: Sequence[Step]) -> set[Table]:
    written = {Table.of(output.target) for step in steps if kind_of(step).owns_tables for output in step.outputs[:]}
    return set().union(*map(tables_read, steps)) - written


async def _upkeep(connection: Connection) -> Upkeep:
    owned = await connection.fetch("select record from build_records where write_snapshot > 0")
    times = await connection.fetch("select start_time, end_time from runs where end_time > start_time")
    return Upkeep(
        run_times=[Upkeep.Period(start=start, end=end) for start, end in times],
        owned=[BuildRecord.FromString(row["record"]).target for row in owned],
        slots=[row["id"] for row in await connection.fetch("select id from slots")],
        keep_after_snapshot=await connection.fetchval("select min(synced_snapshot) from slots where unsettled"),
    )
