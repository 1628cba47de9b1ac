"""This module checks a request for a run, and turns it into a run plan."""

from dataclasses import dataclass

from lakemill.errors import LakemillError, Reason
from lakemill.kinds import kind_of, materialized_as
from lakemill.tables import fold
from lakemill.v1 import planner_pb2, runs_pb2
from lakemill.v1.manifest_pb2 import Manifest
from lakemill.v1.runs_pb2 import CreateRunRequest, CreateRunResponse, Run, RunKind, RunOptions
from lakemill.v1.step_pb2 import Snapshot
from lakemill_catalog import (
    backfills,
    folders,
    planning,
    projects,
    replanning,
    samples,
    slots,
    versions,
)
from lakemill_catalog.database import Database, Row
from lakemill_catalog.planning import Planning
from lakemill_catalog.project_settings import SettingsCheck
from lakemill_catalog.runners import DEFAULT_PROFILE

MAX_THREADS = 64
_PURPOSES = {
    runs_pb2.RUN_KIND_BUILD: planner_pb2.PURPOSE_BUILD,
    runs_pb2.RUN_KIND_TEST: planner_pb2.PURPOSE_TEST,
    runs_pb2.RUN_KIND_FRESHNESS: planner_pb2.PURPOSE_FRESHNESS,
}


@dataclass(frozen=True)
class PlannedRun:
    """A planned run has passed its checks, and is not yet in the queue."""

    run: Run
    project: Row
    folder: str
    manifest: Manifest
    # What the planner was asked, from which deferred templates are replayed.
    asked: planner_pb2.PlanRequest
    # A prune has none.
    run_plan: Snapshot | None
    # The answer to the request, but for its run.
    response: CreateRunResponse


class RunPlanning:
    """This plans a run from a folder that was sent, or from a stored version."""

    def __init__(self, database: Database, planner: Planning, check: SettingsCheck) -> None:
        self._database = database
        self._planner = planner
        self._check = check

    async def plan(self, request: CreateRunRequest, trigger: str, schedule: str) -> PlannedRun:
        kind, environment = request.kind or runs_pb2.RUN_KIND_BUILD, slots.environment_name(request.environment)
        from_folder = bool(request.source.files or request.source.folder)
        _check_request(request, kind, environment, from_folder)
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
        return PlannedRun(run, project, folder, manifest, asked, run_plan, response)

    async def _plan_folder(
        self, request: CreateRunRequest, environment: str, response: CreateRunResponse
    ) -> tuple[Row, Manifest, planner_pb2.PlanRequest]:
        manifest, asked, name, project = await self._planner.plan_folder(request.source, request.project, None)
        planning.refuse_errors(planning.excuse_models(manifest, request.selection))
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
                planning.refuse_errors(manifest)
        if request.HasField("operation"):
            asked.operation.CopyFrom(request.operation)
            planning.refuse_errors(manifest := await self._planner.plan(asked))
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


def _check_request(request: CreateRunRequest, kind: "RunKind.ValueType", environment: str, from_folder: bool) -> None:
    if kind not in (*_PURPOSES, runs_pb2.RUN_KIND_PRUNE) or (kind not in _PURPOSES and environment):
        raise LakemillError(Reason.INVALID_ARGUMENT, "a run of that kind has a call of its own")
    if request.HasField("operation"):
        if not (request.operation.macro and from_folder and kind == runs_pb2.RUN_KIND_BUILD) or environment:
            raise LakemillError(Reason.INVALID_ARGUMENT, "an operation needs a macro and a folder, and no environment")
    elif from_folder and kind in (runs_pb2.RUN_KIND_BUILD, runs_pb2.RUN_KIND_PRUNE) and not environment:
        raise LakemillError(Reason.INVALID_ARGUMENT, "production runs only what was applied: name an environment")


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
