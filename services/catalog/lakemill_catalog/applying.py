"""An apply plans a folder, compares it with the current version, and stores it."""

from typing import Any

from lakemill.errors import LakemillError, Reason
from lakemill.tables import slug_of
from lakemill.v1 import manifest_pb2
from lakemill.v1.lake_pb2 import ListChangesRequest
from lakemill.v1.manifest_pb2 import Changes, Diagnostic, Manifest
from lakemill.v1.planner_pb2 import PURPOSE_BUILD
from lakemill.v1.projects_pb2 import ApplyProjectRequest, ApplyProjectResponse, PlannedModel, Project, Version
from lakemill.v1.step_pb2 import SEVERITY_ERROR, SEVERITY_WARN
from lakemill_catalog import folders, older_rows, planning, projects, renames, schedules, slots, versions
from lakemill_catalog.access import caller
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Connection, Database, Row
from lakemill_catalog.planning import PlannedFolder, Planning
from lakemill_catalog.project_settings import SettingsCheck, schedule_change
from lakemill_catalog.runners import Lakes
from lakemill_catalog.versions import Draft
from lakemill_common.changes import refresh_drops_history
from lakemill_common.renames import LIKELY_RENAME

# These advise a prune, which goes by the current version and not by a one-off.
_PRUNING_ADVICE = ("orphaned_table", "default_schema_changed")
# In a project of up to so many tables, a plan says unasked whether each can be refreshed.
_REFRESH_OUTLOOKS = 100


class Applying:
    """This reviews a folder for `plan`, and stores it as a version for `apply`."""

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
        if request.one_off and request.settings.ListFields():
            raise LakemillError(
                Reason.INVALID_ARGUMENT,
                "a build with --select, --exclude or --var is for one run alone, so it cannot change settings: "
                "give them to `lakemill apply` or `lakemill configure`",
            )
        while not (response := await self._try(request)):
            pass
        return response

    async def _try(self, request: ApplyProjectRequest) -> ApplyProjectResponse | None:
        async with self._database.connection() as connection:
            if earlier := await _earlier_response(connection, request):
                return earlier
            schemas = await projects.default_schemas(connection)
        schema = request.default_schema if request.HasField("default_schema") else None
        outlooks = (2**31 - 1 if request.explain_refresh else _REFRESH_OUTLOOKS) if request.validate_only else 0
        planned = await self._planner.plan_folder(request.source, request.name, schema, request.clear_vars, outlooks)
        manifest, project = planned.manifest, planned.project
        if request.one_off and not request.validate_only and planning.errors_of(manifest):
            planning.refuse_errors(planning.excuse_models(manifest, request.selection))
            await self._covered(request, manifest)  # This refuses a selection that holds a faulty model.
        errors = planning.errors_of(manifest)
        if not request.validate_only:
            planning.refuse(errors, planning.way_around(manifest))
        elif errors and not planned.name:
            return ApplyProjectResponse(errors=errors, warnings=planning.warnings_of(manifest))
        projects.require_usable(planned.name, project)
        if project and project["default_schema"] != schemas.get(project["slug"], ""):
            return None  # It changed while this was being planned.
        columns = await self._check.columns(request.settings, project)
        response = await self._review(request, planned)
        if request.validate_only:
            response.order.extend(_planned(model, manifest) for model in manifest.models)
            return response
        if schema is not None and not request.one_off:
            columns["default_schema"] = schema
        columns["folder"] = request.source.folder if self._settings.local_files else ""
        adopting = None
        if request.adopt:
            adopting = Manifest(models=await self._covered(request, manifest), run_hooks=manifest.run_hooks)
        adopt_snapshot = await self._lake_snapshot() if adopting else 0
        async with self._database.transaction() as connection:
            if not (stored := await _store(connection, request, planned, columns, response)):
                return None
            if adopting:
                await slots.allow_adoption(connection, stored, adopting, adopt_snapshot)
        if response.created:
            versions.remember(response.project.id, response.version.number, manifest)
        return response

    async def _lake_snapshot(self) -> int:
        return (await (await self._lakes.pick()).ListChanges(ListChangesRequest())).snapshot

    async def _covered(self, request: ApplyProjectRequest, manifest: Manifest) -> list[manifest_pb2.Model]:
        """Returns the models whose tables this apply may change: all, or those that a one-off selects."""
        if not request.one_off:
            return list(manifest.models)
        run_plan = await self._planner.compile(manifest, request.selection, PURPOSE_BUILD, "")
        selected = {step.model for step in run_plan.steps}
        return [model for model in manifest.models if model.name in selected]

    async def _review(self, request: ApplyProjectRequest, planned: PlannedFolder) -> ApplyProjectResponse:
        """Gathers all that `plan` shows. It raises what an apply would, unless this is only a plan."""
        manifest, _, name, project = planned
        before = project["named_schedules"] if project else b""
        named = before if request.one_off else schedules.stored(manifest.schedules)
        response = ApplyProjectResponse(
            schedule_change=schedule_change(request.settings, before, named),
            warnings=planning.warnings_of(manifest),
            errors=planning.errors_of(manifest),
            target=manifest.target.name,
        )
        response.project.CopyFrom(projects.message(project) if project else Project(name=name, slug=slug_of(name)))
        try:
            await self._check.require_profiles(model.step.compute_profile for model in manifest.models)
            if project and self._settings.local_files and not request.adopt:
                folders.require_project(project, request.source.folder, "if the project has moved here, pass --adopt")
        except LakemillError as error:
            if not request.validate_only:
                raise
            response.errors.add(severity=SEVERITY_ERROR, code=error.reason.lower(), message=error.message)
        if planning.errors_of(manifest):
            return response
        changes = await self._planner.changes(project, response.project.slug, manifest)
        response.changes.CopyFrom(changes)
        response.warnings.extend(x for x in changes.warnings if not (request.one_off and x.code in _PRUNING_ADVICE))
        breaking = await self._breaking(request, planned, changes)
        if request.full_refresh:
            rebuilt = {model.name for model in manifest.models if refresh_drops_history(model.step)}
            breaking = [each for each in breaking if each.code != LIKELY_RENAME or each.model not in rebuilt]
        if request.allow_breaking:
            response.warnings.extend(map(_as_warning, breaking))
        elif breaking and not request.validate_only:
            is_rename = all(each.code == LIKELY_RENAME for each in breaking)
            harm = (
                "this looks like a rename, and would leave history behind"
                if is_rename
                else "this would break what others rely on"
            )
            message = f"{harm}: fix it, or pass --allow-breaking"
            raise LakemillError(Reason.BREAKING_CHANGE, message, breaking)
        else:
            response.errors.extend(breaking)
        if project:
            async with self._database.connection() as connection:
                renamed, too_late = await renames.review(connection, project["id"], manifest)
                response.warnings.extend(too_late)
                if not request.one_off:
                    outputs = [*versions.outputs(manifest), *renamed]
                    response.orphans.extend(await slots.owned(connection, project["id"], "", outputs))
                response.warnings.extend(await older_rows.warnings(connection, project["id"], manifest))
        return response

    async def _breaking(
        self, request: ApplyProjectRequest, planned: PlannedFolder, changes: Changes
    ) -> list[Diagnostic]:
        """A one-off breaks only the tables that it writes. Models are matched by file too, as one may be renamed."""
        # With no current version, later checks compare with this one, so it must not carry a break past them.
        if not (request.one_off and changes.breaking and planned.project and planned.project["current_version"]):
            return list(changes.breaking)
        covered = await self._covered(request, planned.manifest)
        names, paths = {model.name for model in covered}, {model.path for model in covered}
        return [each for each in changes.breaking if each.model in names or each.path in paths]


async def _store(
    connection: Connection,
    request: ApplyProjectRequest,
    planned: PlannedFolder,
    columns: dict[str, Any],
    response: ApplyProjectResponse,
) -> Row | None:
    """Returns the project as it now is, or None if it is no longer the one that was reviewed."""
    if reviewed := planned.project:
        project: Row | None = await projects.lock(connection, reviewed["id"])
    else:
        project = await projects.create(connection, planned.name, request.share_with)
    if not project or (reviewed and project["update_time"] != reviewed["update_time"]):
        return None
    if await _earlier_response(connection, request):
        return None
    profile = columns.get("compute_profile", project["compute_profile"])
    draft = Draft.of(planned.manifest, planned.request.source, profile)
    version = await versions.equal_to(connection, project, draft, any_version=request.one_off)
    response.created = not version
    if not version:
        version = _version(project, draft, request, response)
        await versions.store(connection, project["id"], version, draft)
        columns = {**columns, "latest_version": version.number}
    if not request.one_off:
        named = schedules.stored(planned.manifest.schedules)
        columns = {**columns, "current_version": version.number, "named_schedules": named}
    await folders.move_environments(connection, project, columns["folder"])
    project = await projects.update(connection, project, columns)
    response.version.CopyFrom(version)
    response.project.CopyFrom(projects.message(project))
    if request.request_id:
        await connection.execute(
            "insert into applies values ($1, $2)", _request_key(request), response.SerializeToString()
        )
    return project


async def _earlier_response(connection: Connection, request: ApplyProjectRequest) -> ApplyProjectResponse | None:
    if not request.request_id or request.validate_only:
        return None
    stored = await connection.fetchval("select response from applies where request_id = $1", _request_key(request))
    return None if stored is None else ApplyProjectResponse.FromString(stored)


def _request_key(request: ApplyProjectRequest) -> str:
    return f"{caller().identity}:{request.request_id}"


def _version(project: Row, draft: Draft, request: ApplyProjectRequest, reviewed: ApplyProjectResponse) -> Version:
    kinds = [change.kind for change in reviewed.changes.models]
    version = Version(
        number=project["latest_version"] + 1,
        base_version=versions.baseline(project),
        one_off=request.one_off,
        vars=draft.source.vars,
        target=draft.manifest.target.name,
        keeps_target=bool(draft.source.target),
        hash=draft.hash,
        git_commit=request.source.git_commit,
        author=caller().identity,
        model_count=len(draft.manifest.models) - len(versions.source_checks(draft.manifest)),
        added=kinds.count(manifest_pb2.CHANGE_KIND_ADDED),
        changed=kinds.count(manifest_pb2.CHANGE_KIND_CHANGED),
        removed=kinds.count(manifest_pb2.CHANGE_KIND_REMOVED),
        # The warning about older rows describes the lake and not the version, so it is worked out on each request.
        warnings=[warning for warning in reviewed.warnings if warning.code != "older_rows"],
        compute_profile=draft.compute_profile,
    )
    version.create_time.GetCurrentTime()
    return version


def _planned(model: manifest_pb2.Model, manifest: Manifest) -> PlannedModel:
    step = model.step
    return PlannedModel(
        model=model.name,
        target=step.outputs[0].target if step.outputs else None,
        materialization=step.materialization,
        parents=dict.fromkeys(edge.parent for edge in model.parents),
        test_count=len(step.tests),
        unchecked=model.unchecked,
        refresh=manifest.refresh_outlooks.get(model.name),
    )


def _as_warning(error: Diagnostic) -> Diagnostic:
    warning = Diagnostic()
    warning.CopyFrom(error)
    warning.severity = SEVERITY_WARN
    return warning
