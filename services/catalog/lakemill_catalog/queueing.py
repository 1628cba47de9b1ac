"""This module puts runs of every kind in the one queue."""

import secrets
from collections.abc import Sequence

from lakemill.errors import LakemillError, Reason
from lakemill.hooks import RUN_END, RUN_START
from lakemill.jsonform import word
from lakemill.kinds import kind_of, materialized_as
from lakemill.step_sql import templates_of
from lakemill.tables import Table, fold
from lakemill.v1 import planner_pb2, runs_pb2
from lakemill.v1.manifest_pb2 import Manifest
from lakemill.v1.runs_pb2 import CreateRunRequest, CreateRunResponse, Run, RunKind, RunOptions
from lakemill.v1.step_pb2 import Snapshot, TableName
from lakemill.v1.workers_pb2 import Assignment, Upkeep
from lakemill_catalog import (
    backfills,
    folders,
    planning,
    projects,
    rendering,
    replanning,
    retrying,
    run_plans,
    runs,
    samples,
    signals,
    slots,
    versions,
)
from lakemill_catalog.access import caller
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Connection, Database, Row
from lakemill_catalog.planning import Planning
from lakemill_catalog.project_settings import SettingsCheck
from lakemill_catalog.runners import DEFAULT_PROFILE
from lakemill_common import telemetry

MAX_THREADS = 64
_PURPOSES = {
    runs_pb2.RUN_KIND_BUILD: planner_pb2.PURPOSE_BUILD,
    runs_pb2.RUN_KIND_TEST: planner_pb2.PURPOSE_TEST,
    runs_pb2.RUN_KIND_FRESHNESS: planner_pb2.PURPOSE_FRESHNESS,
}


class Queue:
    """The queue turns a request for a run into a run plan, and stores the run for a runner to claim."""

    def __init__(self, database: Database, planner: Planning, check: SettingsCheck, settings: CatalogSettings) -> None:
        self._database = database
        self._planner = planner
        self._check = check
        self._settings = settings

    async def create(self, request: CreateRunRequest, trigger: str = "manual", schedule: str = "") -> CreateRunResponse:
        kind, environment = request.kind or runs_pb2.RUN_KIND_BUILD, slots.environment_name(request.environment)
        if kind not in (*_PURPOSES, runs_pb2.RUN_KIND_PRUNE) or (kind not in _PURPOSES and environment):
            raise LakemillError(Reason.INVALID_ARGUMENT, "a run of that kind has a call of its own")
        from_folder = bool(request.source.files or request.source.folder)
        if request.HasField("operation"):
            if not (request.operation.macro and from_folder and kind == runs_pb2.RUN_KIND_BUILD) or environment:
                raise LakemillError(
                    Reason.INVALID_ARGUMENT, "an operation needs a macro and a folder, and no environment"
                )
        elif from_folder and kind in (runs_pb2.RUN_KIND_BUILD, runs_pb2.RUN_KIND_PRUNE) and not environment:
            raise LakemillError(Reason.INVALID_ARGUMENT, "production runs only what was applied: name an environment")
        response = CreateRunResponse()
        run = Run(
            kind=kind,
            environment=environment,
            trigger=trigger,
            schedule=schedule,
            selection=request.selection,
            options=request.options,
        )
        samples.check(run)
        if from_folder:
            project, manifest, asked = await self._plan_folder(request, environment, response)
        else:
            project, manifest = await self._stored_version(request, run)
            asked = planner_pb2.PlanRequest(source=request.source)
        folder = manifest.folder if from_folder else project["folder"]
        if environment and kind != runs_pb2.RUN_KIND_BUILD:
            async with self._database.connection() as connection:
                await slots.require_environment(connection, project, environment)
                folders.require_environment(project, await slots.ensure(connection, project, environment), folder)
        run_plan = await self._compile(run, project, manifest, request.build_everything) if kind in _PURPOSES else None
        response.warnings.extend(samples.warnings(run, run_plan))
        async with self._database.transaction() as connection:
            if run_plan and any(map(templates_of, run_plan.steps)):
                origin = await rendering.origin_of(connection, project, run, manifest, asked)
                run_plan = await run_plans.store_with_origin(connection, run_plan, origin)
            elif run_plan:
                await run_plans.store(connection, run_plan)
            if run_plan and environment and kind == runs_pb2.RUN_KIND_BUILD:
                slot = await slots.ensure(connection, project, environment)
                await folders.claim_environment(connection, project, slot, folder, request.fresh_environment)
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
            done = (runs_pb2.STEP_STATE_BUILT, runs_pb2.STEP_STATE_UNCHANGED)
            left = [step.model for step in await runs.all_steps(connection, origin) if step.state not in done]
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

    async def _plan_folder(
        self, request: CreateRunRequest, environment: str, response: CreateRunResponse
    ) -> tuple[Row, Manifest, planner_pb2.PlanRequest]:
        manifest, asked, name, project = await self._planner.plan_folder(request.source, request.project, None)
        planning.refuse(planning.errors_of(planning.excuse_models(manifest, request.selection)))
        projects.require_usable(name, project)
        if project and manifest.folder and not request.same_project:
            advice = "if it is another checkout of that project, pass --same-project"
            folders.require_project(project, manifest.folder, advice)
        async with self._database.connection() as connection:
            project = project or await projects.create(connection, name) or await projects.get(connection, name)
        if environment:
            # What an apply of these files would change is told from their plan for production.
            response.changes.CopyFrom(await self._planner.changes(project, project["slug"], manifest))
            if versions.may_read_target(asked.source):
                asked.environment = environment
                manifest = planning.excuse_models(await self._planner.plan(asked), request.selection)
                planning.refuse(planning.errors_of(manifest))
        if request.HasField("operation"):
            asked.operation.CopyFrom(request.operation)
            planning.refuse(planning.errors_of(manifest := await self._planner.plan(asked)))
        await self._check.require_profiles(model.step.compute_profile for model in manifest.models)
        response.warnings.extend(planning.warnings_of(manifest))
        response.target = manifest.target.name
        return project, manifest, asked

    async def _stored_version(self, request: CreateRunRequest, run: Run) -> tuple[Row, Manifest]:
        """Loads the version to run, and notes its number in `run`. A prune always goes by the current one."""
        async with self._database.connection() as connection:
            project = await projects.get(connection, request.project)
            run.version = (run.kind in _PURPOSES and request.version) or project["current_version"]
            manifest = await versions.manifest(connection, project, run.version)
        if run.environment:
            manifest = await replanning.for_environment(self._database, self._planner, project, run, request.source)
        return project, manifest

    async def _compile(self, run: Run, project: Row, manifest: Manifest, everything: bool) -> Snapshot:
        """Returns the run plan, and fills in the profile and the default options of `run`."""
        redirect = await self._redirect(project, run, everything) if run.environment else None
        purpose = _PURPOSES[run.kind]
        run_plan = await self._planner.compile(
            manifest,
            run.selection,
            purpose,
            project["compute_profile"],
            redirect,
            run.options.verify_refresh and run.kind == runs_pb2.RUN_KIND_TEST,
        )
        profiles = list(dict.fromkeys(step.compute_profile or DEFAULT_PROFILE for step in run_plan.steps))
        run.compute_profile = profiles[0] if profiles and DEFAULT_PROFILE not in profiles else DEFAULT_PROFILE
        options = run.options
        _check_options(options, run_plan, profiles)
        backfills.check(run, run_plan)
        options.threads = options.threads or (1 if options.atomic else min(manifest.threads, MAX_THREADS) or 1)
        options.run_timeout_seconds = options.run_timeout_seconds or project["run_timeout_seconds"]
        options.step_timeout_seconds = options.step_timeout_seconds or project["step_timeout_seconds"]
        return run_plan

    async def _redirect(self, project: Row, run: Run, everything: bool) -> planner_pb2.Redirect:
        async with self._database.connection() as connection:
            slot = await slots.ensure(connection, project, run.environment)
            built = await slots.records(connection, project["id"])
        production = {
            fold(f"{each.target.schema}.{each.target.name}"): planner_pb2.Redirect.Built(
                hash=each.hash,
                passed_tests=[*each.passed_tests, *each.warned_tests],
                logic_hash=each.logic_hash,
                column_count=each.column_count,
                holds_history=materialized_as(each.materialization).holds_history,
            )
            for each in built
        }
        return planner_pb2.Redirect(
            schema_prefix=slot["schema_prefix"],
            production=production,
            everything=everything,
            moves_selection=run.options.backfill,
            sample=run.options.sample if run.options.HasField("sample") else None,
        )


def _request_key(request_id: str) -> str | None:
    return f"{caller().identity}:{request_id}" if request_id else None


async def _is_repeated(connection: Connection, request_id: str) -> bool:
    return bool(await connection.fetchval("select true from runs where request_id = $1", _request_key(request_id)))


def _check_options(options: RunOptions, run_plan: Snapshot, profiles: list[str]) -> None:
    if not 0 <= options.threads <= MAX_THREADS:
        raise LakemillError(Reason.INVALID_ARGUMENT, f"--threads must be from 1 to {MAX_THREADS}")
    if not (options.run_timeout_seconds >= 0 and options.step_timeout_seconds >= 0):
        raise LakemillError(Reason.INVALID_ARGUMENT, "a time limit cannot be below zero")
    languages = (kind_of(step).foreign_language for step in run_plan.steps) if options.atomic else ()
    language = next(filter(None, languages), "")
    obstacles = {
        "more than one thread": options.threads > 1,
        f"mixed compute profiles ({', '.join(profiles)})": len(profiles) > 1,
        f"{language} models": bool(language),
    }
    for obstacle, is_there in obstacles.items():
        if options.atomic and is_there:
            raise LakemillError(Reason.INVALID_ARGUMENT, f"--atomic needs one session, so it cannot go with {obstacle}")


async def _ended_run(connection: Connection, run_id: str) -> tuple[Row, Row | None]:
    run = await runs.get(connection, run_id)
    if run["state"] in runs.OPEN_STATES:
        raise LakemillError(Reason.BUSY, f"run {run_id} has not ended: wait for it, or cancel it")
    if run["environment"] and not await connection.fetchval("select true from slots where id = $1", run["slot"]):
        raise LakemillError(Reason.NOTHING_TO_DO, f"the environment {run['environment']!r} has been dropped since")
    return run, await projects.get(connection, run["project_id"]) if run["project_id"] else None
