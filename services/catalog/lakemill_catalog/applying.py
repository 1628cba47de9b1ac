"""Apply: plan a folder, compare it with the current version, and store it."""

from typing import Any

from lakemill.errors import LakemillError, Reason
from lakemill.tables import slug_of
from lakemill.v1 import manifest_pb2
from lakemill.v1.lake_pb2 import ListChangesRequest
from lakemill.v1.manifest_pb2 import Diagnostic, Manifest
from lakemill.v1.projects_pb2 import ApplyProjectRequest, ApplyProjectResponse, PlannedModel, Project, Version
from lakemill.v1.step_pb2 import SEVERITY_ERROR, SEVERITY_WARN
from lakemill_catalog import planning, projects, slots, versions
from lakemill_catalog.access import caller
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Connection, Database, Row
from lakemill_catalog.planning import Planning
from lakemill_catalog.project_settings import SettingsCheck, schedule_change
from lakemill_catalog.runners import Lakes
from lakemill_catalog.versions import Draft


class Applying:
    def __init__(
        self, database: Database, planner: Planning, lakes: Lakes, check: SettingsCheck, settings: CatalogSettings
    ) -> None:
        self._database = database
        self._planner = planner
        self._lakes = lakes
        self._check = check
        self._settings = settings

    async def apply(self, request: ApplyProjectRequest) -> ApplyProjectResponse:
        """No lock is held while the planner works. An apply that another overtakes starts again."""
        while not (response := await self._try(request)):
            pass
        return response

    async def _try(self, request: ApplyProjectRequest) -> ApplyProjectResponse | None:
        async with self._database.connection() as connection:
            if earlier := await _earlier_response(connection, request):
                return earlier
            schemas = await projects.default_schemas(connection)
        schema = request.default_schema if request.HasField("default_schema") else None
        manifest = await self._planner.plan(request.source, request.name, schema)
        if not request.validate_only:
            planning.refuse(planning.errors_of(manifest))
        async with self._database.connection() as connection:
            project = await projects.named_by_files(connection, request.name or manifest.name, bool(request.name))
        if project and project["default_schema"] != schemas.get(project["slug"], ""):
            return None  # It changed while this was being planned.
        columns = await self._check.columns(request.settings, project)
        response = await self._review(request, manifest, project)
        if request.validate_only:
            response.order.extend(map(_planned, manifest.models))
            return response
        if schema is not None:
            columns["default_schema"] = schema
        columns["folder"] = request.source.folder if self._settings.local_files else ""
        adopt_snapshot = await self._lake_snapshot() if request.adopt else 0
        async with self._database.transaction() as connection:
            stored = await _store(connection, request, manifest, project, columns, adopt_snapshot, response)
        if stored and response.created:
            versions.remember(response.project.id, response.version.number, manifest)
        return response if stored else None

    async def _lake_snapshot(self) -> int:
        return (await (await self._lakes.pick()).ListChanges(ListChangesRequest())).snapshot

    async def _review(
        self, request: ApplyProjectRequest, manifest: Manifest, project: Row | None
    ) -> ApplyProjectResponse:
        """All that `plan` shows. It raises what an apply would, unless this is only a plan."""
        response = ApplyProjectResponse(
            schedule_change=schedule_change(request.settings),
            warnings=planning.warnings_of(manifest),
            errors=planning.errors_of(manifest),
        )
        name = request.name or manifest.name
        response.project.CopyFrom(projects.message(project) if project else Project(name=name, slug=slug_of(name)))
        try:
            await self._check.require_profiles(model.step.compute_profile for model in manifest.models)
            self._refuse_other_folder(request, project)
        except LakemillError as error:
            if not request.validate_only:
                raise
            response.errors.add(severity=SEVERITY_ERROR, code=error.reason.lower(), message=error.message)
        if planning.errors_of(manifest):
            return response
        changes = await self._planner.changes(project, response.project.slug, manifest)
        response.changes.CopyFrom(changes)
        response.warnings.extend(changes.warnings)
        if changes.breaking and not request.allow_breaking:
            if not request.validate_only:
                message = "this would break what others rely on: fix it, or pass --allow-breaking"
                raise LakemillError(Reason.BREAKING_CHANGE, message, changes.breaking)
            response.errors.extend(changes.breaking)
        elif changes.breaking:
            response.warnings.extend(map(_as_warning, changes.breaking))
        if project:
            async with self._database.connection() as connection:
                response.orphans.extend(await slots.owned(connection, project["id"], "", versions.outputs(manifest)))
                response.warnings.extend(await slots.older_rows(connection, project["id"], manifest))
        return response

    def _refuse_other_folder(self, request: ApplyProjectRequest, project: Row | None) -> None:
        moved = project and project["folder"] not in ("", request.source.folder)
        if project and moved and self._settings.local_files and not request.adopt:
            raise LakemillError(
                Reason.ALREADY_EXISTS,
                f"the project {project['slug']!r} belongs to the folder {project['folder']}. Give this one another "
                "name with --name, or, if the project has moved here, pass --adopt",
            )


async def _store(
    connection: Connection,
    request: ApplyProjectRequest,
    manifest: Manifest,
    reviewed: Row | None,
    columns: dict[str, Any],
    adopt_snapshot: int,
    response: ApplyProjectResponse,
) -> bool:
    """False if the project is no longer the one that was reviewed."""
    if reviewed:
        project: Row | None = await projects.lock(connection, reviewed["id"])
    else:
        project = await projects.create(connection, request.name or manifest.name, request.share_with)
    if not project or (reviewed and project["update_time"] != reviewed["update_time"]):
        return False
    if await _earlier_response(connection, request):
        return False
    draft = Draft.of(manifest, request.source, columns.get("compute_profile", project["compute_profile"]))
    current = await versions.get(connection, project) if project["current_version"] else Version()
    response.created = draft.hash != current.hash
    response.version.CopyFrom(_version(current.number + 1, draft, request, response) if response.created else current)
    if response.created:
        await versions.store(connection, project["id"], response.version, draft)
    project = await projects.update(connection, project, {**columns, "current_version": response.version.number})
    if request.adopt:
        await slots.allow_adoption(connection, project, manifest, adopt_snapshot)
    response.project.CopyFrom(projects.message(project))
    if request.request_id:
        await connection.execute(
            "insert into applies values ($1, $2)", _request_key(request), response.SerializeToString()
        )
    return True


async def _earlier_response(connection: Connection, request: ApplyProjectRequest) -> ApplyProjectResponse | None:
    if not request.request_id or request.validate_only:
        return None
    stored = await connection.fetchval("select response from applies where request_id = $1", _request_key(request))
    return None if stored is None else ApplyProjectResponse.FromString(stored)


def _request_key(request: ApplyProjectRequest) -> str:
    return f"{caller().identity}:{request.request_id}"


def _version(number: int, draft: Draft, request: ApplyProjectRequest, reviewed: ApplyProjectResponse) -> Version:
    kinds = [change.kind for change in reviewed.changes.models]
    version = Version(
        number=number,
        hash=draft.hash,
        git_commit=request.source.git_commit,
        author=caller().identity,
        model_count=versions.model_count(draft.manifest),
        added=kinds.count(manifest_pb2.CHANGE_KIND_ADDED),
        changed=kinds.count(manifest_pb2.CHANGE_KIND_CHANGED),
        removed=kinds.count(manifest_pb2.CHANGE_KIND_REMOVED),
        # That one is about the lake, and goes with the next full refresh.
        warnings=[warning for warning in reviewed.warnings if warning.code != "older_rows"],
        compute_profile=draft.compute_profile,
    )
    version.create_time.GetCurrentTime()
    return version


def _planned(model: manifest_pb2.Model) -> PlannedModel:
    step = model.step
    return PlannedModel(
        model=model.name,
        target=step.outputs[0].target if step.outputs else None,
        materialization=step.materialization,
        parents=dict.fromkeys(edge.parent for edge in model.parents),
        test_count=len(step.tests),
        unchecked=model.unchecked,
    )


def _as_warning(error: Diagnostic) -> Diagnostic:
    warning = Diagnostic()
    warning.CopyFrom(error)
    warning.severity = SEVERITY_WARN
    return warning
