"""This module puts runs of every kind in the one queue."""

import secrets
from collections.abc import Sequence

from lakemill.errors import LakemillError, Reason
from lakemill.hooks import RUN_END, RUN_START
from lakemill.jsonform import word
from lakemill.step_sql import templates_of
from lakemill.tables import Table
from lakemill.v1 import runs_pb2
from lakemill.v1.runs_pb2 import CreateRunRequest, CreateRunResponse, Run, RunKind
from lakemill.v1.step_pb2 import Snapshot, TableName
from lakemill.v1.workers_pb2 import Assignment, Upkeep
from lakemill_catalog import backfills, folders, projects, rendering, retrying, run_plans, runs, signals, slots
from lakemill_catalog.access import caller
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Connection, Database, Row
from lakemill_catalog.run_planning import RunPlanning
from lakemill_catalog.runners import DEFAULT_PROFILE
from lakemill_common import telemetry


class Queue:
    """The queue stores each run, with its run plan, for a runner to claim."""

    def __init__(self, database: Database, planning: RunPlanning, settings: CatalogSettings) -> None:
        self._database = database
        self._planning = planning
        self._settings = settings

    async def create(self, request: CreateRunRequest, trigger: str = "manual", schedule: str = "") -> CreateRunResponse:
        planned = await self._planning.plan(request, trigger, schedule)
        run, project, run_plan, response = planned.run, planned.project, planned.run_plan, planned.response
        async with self._database.transaction() as connection:
            if run_plan and any(map(templates_of, run_plan.steps)):
                origin = await rendering.origin_of(connection, project, run, planned.manifest, planned.asked)
                run_plan = await run_plans.store_with_origin(connection, run_plan, origin)
            elif run_plan:
                await run_plans.store(connection, run_plan)
            if run_plan and run.environment and run.kind == runs_pb2.RUN_KIND_BUILD:
                slot = await slots.ensure(connection, project, run.environment)
                await folders.claim_environment(connection, project, slot, planned.folder, request.fresh_environment)
                keep = [] if request.fresh_environment else run_plan.environment_tables
                await self._clear_environment(connection, project, slot, run, keep, request.request_id)
            response.run.CopyFrom(
                await self.add(connection, project, Assignment(run=run), request.request_id, run_plan)
            )
        return response

    async def retry(self, run_id: str, request_id: str) -> Run:
        async with self._database.transaction() as connection:
            origin, project = await _ended_run(connection, run_id)
            if origin["state"] == "succeeded":
                raise LakemillError(Reason.NOTHING_TO_DO, f"run {run_id} succeeded, so there is nothing to retry")
            again = Assignment.FromString(origin["assignment"])
            again.run.trigger = "retry"
            again.ClearField("lost_runners")
            if not origin["definition_hash"]:
                return await self.add(connection, project, again, request_id)
            results = await runs.all_steps(connection, origin)
            left = [step.model for step in results if step.state not in runs.SUCCEEDED_STEP_STATES]
            if project and origin["kind"] == "build":
                await slots.ensure(connection, project, origin["environment"])
                # Later builds of the same version do not do what a backfill has left, and it harms none of them.
                is_timeless = backfills.has_range(again.run) and again.run.version == project["current_version"]
                if not (is_timeless or await _is_repeated(connection, request_id)):
                    await retrying.refuse_if_overtaken(connection, origin, left)
            # As in any run, the project's own hooks come before and after what is left.
            planned = (step.model for step in (await run_plans.of_run(connection, origin)).steps)
            left += [name for name in planned if name in (RUN_START, RUN_END) and name not in left]
            again.run.origin_run_id = run_id
            again.ClearField("batches")
            again.MergeFrom(Assignment(batches=await backfills.progress_to_retry(connection, origin)))
            return await self.add(connection, project, again, request_id, only_models=left)

    async def roll_back(self, run_id: str, request_id: str) -> Run:
        async with self._database.transaction() as connection:
            origin, project = await _ended_run(connection, run_id)
            query = "select count(*) from run_steps where run_position = $1 and lake_snapshot is not null"
            if not await connection.fetchval(query, origin["position"]):
                raise LakemillError(Reason.NOTHING_TO_DO, f"run {run_id} changed no table, so there is nothing to undo")
            run = Run(
                kind=runs_pb2.RUN_KIND_ROLLBACK,
                environment=origin["environment"],
                trigger="manual",
                origin_run_id=run_id,
            )
            return await self.add(connection, project, Assignment(run=run), request_id)

    async def drop_environment(self, reference: str, name: str, request_id: str, trigger: str = "manual") -> Run:
        async with self._database.transaction() as connection:
            project, environment = await projects.get(connection, reference), slots.environment_name(name)
            await slots.require_environment(connection, project, environment)
            run = Run(kind=runs_pb2.RUN_KIND_PRUNE, environment=environment, trigger=trigger)
            return await self.add(connection, project, Assignment(run=run), request_id)

    async def maintain(
        self, request_id: str, trigger: str = "manual", older_than_seconds: float | None = None
    ) -> list[Run]:
        """Queues each project's upkeep, which also finds its unreported commits, and then that of the whole lake."""
        async with self._database.transaction() as connection:
            rows = await connection.fetch(
                "select projects.*, environment from projects join slots on project_id = projects.id "
                "where environment = '' or unsettled order by slug"
            )
            queued = []
            for project, environment in [*((row, row["environment"]) for row in rows), (None, "")]:
                run = Run(kind=runs_pb2.RUN_KIND_MAINTAIN, trigger=trigger, environment=environment)
                own_id = request_id and f"{request_id}:{project['id'] if project else ''}:{environment}"
                upkeep = None if project else Upkeep(older_than_seconds=older_than_seconds)
                queued.append(await self.add(connection, project, Assignment(run=run, upkeep=upkeep), own_id))
            return queued

    async def add(
        self,
        connection: Connection,
        project: Row | None,
        assignment: Assignment,
        request_id: str,
        run_plan: Snapshot | None = None,
        only_models: Sequence[str] | None = None,
    ) -> Run:
        """Queues a run. For a repeated request, or a schedule whose last run still waits, it returns that run."""
        run, most = assignment.run, self._settings.max_queued_runs
        if await connection.fetchval("select count(*) from runs where state = 'queued'") >= most:
            raise LakemillError(Reason.LIMIT_EXCEEDED, f"{most:,} runs are queued already (LAKEMILL_MAX_QUEUED_RUNS)")
        if run_plan:
            run.definition_hash = run_plan.hash
        slot = (await slots.ensure(connection, project, run.environment))["id"] if project else ""
        run.project_id, run.author, run.trace_id = (
            project["id"] if project else "",
            caller().identity,
            telemetry.trace_id(),
        )
        run.compute_profile = run.compute_profile or DEFAULT_PROFILE
        assignment.traceparent = telemetry.trace_headers().get("traceparent", "")
        key = _request_key(request_id)
        run_id = await connection.fetchval(
            """
            insert into runs (id, request_id, project_id, slot, environment, kind, trigger, full_refresh, profile,
                definition_hash, only_models, assignment, total_steps, schedule)
            values ($1, $2, nullif($3, ''), $4, $5, $6, $7, $8, $9, nullif($10, ''), $11, $12, $13, $14)
            on conflict do nothing returning id
            """,
            *(secrets.token_hex(6), key, run.project_id, slot, run.environment, word(RunKind, run.kind), run.trigger),
            *(run.options.full_refresh, run.compute_profile, run.definition_hash, only_models),
            *(assignment.SerializeToString(), len(run_plan.steps if run_plan else only_models or ()), run.schedule),
        ) or await connection.fetchval(
            """
            select id from runs where request_id = $1
                or (slot, trigger, full_refresh, schedule) = ($2, $3, $4, $5) and state in ('queued', 'running')
            order by request_id = $1 desc nulls last, position desc limit 1
            """,
            *(key, slot, run.trigger, run.options.full_refresh, run.schedule),
        )
        await signals.notify(connection, signals.QUEUE)
        return runs.message(await runs.get(connection, run_id))

    async def _clear_environment(
        self, connection: Connection, project: Row, slot: Row, build: Run, keep: Sequence[TableName], request_id: str
    ) -> None:
        """Queues a prune ahead of the build, so that the environment keeps no table of an edit that was undone."""
        if await _is_repeated(connection, request_id):
            return
        if await slots.may_grow(connection, slot) or await slots.owned(
            connection, project["id"], build.environment, besides=map(Table.of, keep)
        ):
            run = Run(kind=runs_pb2.RUN_KIND_PRUNE, environment=build.environment, trigger=build.trigger)
            await self.add(connection, project, Assignment(run=run, keep=keep), "")


def _request_key(request_id: str) -> str | None:
    return f"{caller().identity}:{request_id}" if request_id else None


async def _is_repeated(connection: Connection, request_id: str) -> bool:
    return bool(await connection.fetchval("select true from runs where request_id = $1", _request_key(request_id)))


async def _ended_run(connection: Connection, run_id: str) -> tuple[Row, Row | None]:
    run = await runs.get(connection, run_id)
    if run["state"] in runs.OPEN_STATES:
        raise LakemillError(Reason.BUSY, f"run {run_id} has not ended: wait for it, or cancel it")
    if run["environment"] and not await connection.fetchval("select true from slots where id = $1", run["slot"]):
        raise LakemillError(Reason.NOTHING_TO_DO, f"the environment {run['environment']!r} has been dropped since")
    return run, await projects.get(connection, run["project_id"]) if run["project_id"] else None
