"""This module makes the catalog's calls to the planner."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import grpc

from lakemill.errors import LakemillError, Reason
from lakemill.packages import asked_for
from lakemill.v1 import planner_pb2 as planner
from lakemill.v1.manifest_pb2 import Changes, Diagnostic, Manifest, ProjectSource, Selection
from lakemill.v1.planner_pb2_grpc import PlannerServiceStub
from lakemill.v1.projects_pb2 import Version
from lakemill.v1.step_pb2 import SEVERITY_ERROR, SEVERITY_WARN, Snapshot
from lakemill_catalog import lineage, packages, projects, versions
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Connection, Database, Row
from lakemill_catalog.recent import Recent

if TYPE_CHECKING:
    from lakemill.v1.planner_pb2_grpc import PlannerServiceAsyncStub

Response = TypeVar("Response")

_PATIENCE_SECONDS = 15

# A longer list of faulty models is no use as advice.
_MOST_EXCLUDED = 20


class PlannedFolder(NamedTuple):
    """A planned folder is a manifest, which may hold errors, with the project that its files name."""

    manifest: Manifest
    # What the planner was asked. Its variables and its target include the stored ones.
    request: planner.PlanRequest
    # It is empty if an error kept the planner from reading it.
    name: str
    # None for a new project. It may be hidden from the caller.
    project: Row | None


class Planning:
    """This is the catalog's client of the planner. It adds what projects have stored, and caches run plans."""

    def __init__(self, database: Database, settings: CatalogSettings) -> None:
        self._channel = settings.network.peer(settings.planner, settings.planner_tls_name, balanced=True)
        self._stub = PlannerServiceStub(self._channel)
        self._database = database
        self._run_plans = Recent[Snapshot](4)

    async def stub(self) -> "PlannerServiceAsyncStub":
        """Waits a little for a planner that is starting."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._channel.channel_ready()
        except TimeoutError:
            raise LakemillError(Reason.UNAVAILABLE, "the planner is not answering: check that it runs") from None
        return self._stub

    async def plan(self, request: planner.PlanRequest) -> Manifest:
        """Returns a manifest that may hold errors."""
        return _complete(await self._plan(request))

    async def _plan(self, request: planner.PlanRequest) -> Manifest:
        stub = await self.stub()
        return (await self.with_packages(lambda: stub.Plan(request), request.source)).manifest

    async def with_packages(self, call: Callable[[], Awaitable[Response]], source: ProjectSource) -> Response:
        """Makes a call that sends `source`. It is made again with the packages' files if the planner lacks any."""
        try:
            return await call()
        except grpc.RpcError as error:
            if not asked_for(LakemillError.from_rpc(error), source.packages):
                raise
        try:
            # All are sent, since another planner may take this call.
            async with self._database.connection() as connection:
                await packages.add_files(connection, source.packages)
            return await call()
        finally:
            for package in source.packages:
                package.ClearField("files")

    async def plan_folder(
        self, source: ProjectSource, name: str, default_schema: str | None, clear_vars: bool = False, outlooks: int = 0
    ) -> PlannedFolder:
        """Plans a folder for production, with the default schema, variables and target that its project has kept."""
        request = planner.PlanRequest(
            source=source, name=name, default_schema=default_schema or "", refresh_outlooks=outlooks
        )

        async def take_kept(connection: Connection, project: Row | None) -> bool:
            """Completes the request from the project's current version, and returns whether that changed it."""
            kept = Version()
            if project and project["visible"] and project["current_version"]:
                kept = await versions.get(connection, project)
            variables = {**({} if clear_vars else kept.vars), **source.vars}
            target = kept.target if kept.keeps_target and not source.HasField("target") else source.target
            differs = (variables, target) != (dict(request.source.vars), request.source.target)
            request.source.vars.clear()
            request.source.MergeFrom(ProjectSource(vars=variables, target=target))
            return differs

        async with self._database.connection() as connection:
            await packages.take_files(connection, request.source)
            if default_schema is None:
                request.stored_default_schemas.update(await projects.default_schemas(connection))
            # Only the planner can read the project's name. A wrong guess costs a second plan.
            guess = await (projects.find(connection, name) if name else projects.of_folder(connection, source.folder))
            await take_kept(connection, guess)
        manifest = await self._plan(request)
        async with self._database.connection() as connection:
            project = await projects.find(connection, name or manifest.name, renamed_too=not name)
            differs = await take_kept(connection, project)
        name = name or manifest.name
        if name and differs:
            manifest = await self._plan(request)
        return PlannedFolder(_complete(manifest), request, name, project)

    async def compile(
        self,
        manifest: Manifest,
        selection: Selection,
        purpose: planner.Purpose.ValueType,
        profile: str,
        redirect: planner.Redirect | None = None,
        verifies_refresh: bool = False,
    ) -> Snapshot:
        request = planner.CompileRequest(
            selection=selection,
            purpose=purpose,
            compute_profile=profile,
            redirect=redirect,
            verifies_refresh=verifies_refresh,
        )
        key = (manifest.hash, manifest.stop_on_stale_source, request.SerializeToString(deterministic=True))

        async def ask() -> Snapshot:
            request.manifest.CopyFrom(manifest)
            return (await (await self.stub()).Compile(request)).snapshot

        run_plan = await self._run_plans.get(key, ask)
        if faulty := {model.name: model.errors for model in manifest.models if model.errors}:
            errors = (each for step in run_plan.steps for each in faulty.get(step.model, ()))
            refuse(list({(each.path, each.line, each.message): each for each in errors}.values()))
        return run_plan

    async def changes(self, project: Row | None, slug: str, after: Manifest) -> Changes:
        """Compares a manifest with the version that describes production."""
        request = planner.CompareRequest(project=slug)
        async with self._database.connection() as connection:
            if project and (number := versions.baseline(project)):
                before = await versions.manifest(connection, project, number)
                if (before.hash, before.default_schema) == (after.hash, after.default_schema):
                    return Changes()
                request.before.CopyFrom(before)
                request.readers.extend(await lineage.readers_of(connection, project, versions.outputs(before)))
        request.after.CopyFrom(after)
        return (await (await self.stub()).Compare(request)).changes


def _complete(manifest: Manifest) -> Manifest:
    """Refuses a manifest for which the client must send more, and says what."""
    if wanted := manifest.wanted_env:
        raise LakemillError(
            Reason.INVALID_PROJECT,
            f"the project reads environment variables that were not sent: {', '.join(wanted)}",
            [Diagnostic(severity=SEVERITY_ERROR, code="wanted_env", message=each) for each in wanted],
        )
    if (target := manifest.target).wanted:
        raise LakemillError(
            Reason.INVALID_PROJECT,
            f"the target {target.name!r} of the profile {target.profile!r} was not sent",
            [Diagnostic(severity=SEVERITY_ERROR, code="wanted_target", path=target.profile, message=target.name)],
        )
    return manifest


def excuse_models(manifest: Manifest, selection: Selection) -> Manifest:
    """Makes warnings of the models' own errors, if a selection may leave those models out. Returns `manifest`.

    `Planning.compile` refuses a run that holds one of them after all.
    """
    if selection.select or selection.exclude:
        for each in _own_errors(manifest):
            each.severity = SEVERITY_WARN
    return manifest


def errors_of(manifest: Manifest) -> list[Diagnostic]:
    return [each for each in manifest.diagnostics if each.severity == SEVERITY_ERROR]


def warnings_of(manifest: Manifest) -> list[Diagnostic]:
    return [each for each in manifest.diagnostics if each.severity != SEVERITY_ERROR]


def way_around(manifest: Manifest) -> str:
    """Says how to build the sound models, if every error is a model's. One in a macro does not show whose it is."""
    own, faulty = _own_errors(manifest), [f"{model.name}+" for model in manifest.models if model.errors]
    if len(faulty) >= min(len(manifest.models), _MOST_EXCLUDED) or len(own) < len(errors_of(manifest)):
        return ""
    return f". To go on without those models: lakemill build --exclude {shlex.quote(' '.join(faulty))}"


def _own_errors(manifest: Manifest) -> list[Diagnostic]:
    """Returns those of the manifest's errors that belong to a model."""
    own = {each.SerializeToString() for model in manifest.models for each in model.errors}
    return [each for each in errors_of(manifest) if each.SerializeToString() in own]


def refuse_errors(manifest: Manifest) -> None:
    refuse(errors_of(manifest))


def refuse(errors: list[Diagnostic], advice: str = "") -> None:
    if errors:
        count = "an error" if len(errors) == 1 else f"{len(errors)} errors"
        raise LakemillError(Reason.INVALID_PROJECT, f"the project has {count}{advice}", errors)
