"""This module serves the calls of projects.proto."""

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table
from lakemill.v1 import planner_pb2
from lakemill.v1 import projects_pb2 as pb
from lakemill.v1.access_pb2 import ROLE_ADMIN
from lakemill.v1.manifest_pb2 import ColumnName, ProjectManifest
from lakemill.v1.projects_pb2_grpc import ProjectServiceServicer
from lakemill_catalog import (
    artifacts,
    column_names,
    last_results,
    lineage,
    model_views,
    older_rows,
    paging,
    planning,
    projects,
    runs,
    searching,
    slots,
    versions,
)
from lakemill_catalog.access import caller
from lakemill_catalog.applying import Applying
from lakemill_catalog.database import Connection, Database, Row
from lakemill_catalog.planning import Planning
from lakemill_catalog.project_settings import SettingsCheck
from lakemill_catalog.redaction import Redactor, hide_seeds
from lakemill_common.requests import Context


class ProjectService(ProjectServiceServicer):
    """This servicer answers clients' calls about projects, their versions and their lineage."""

    def __init__(self, database: Database, planner: Planning, applying: Applying, check: SettingsCheck) -> None:
        self._database = database
        self._planner = planner
        self._applying = applying
        self._check = check

    async def ApplyProject(self, request: pb.ApplyProjectRequest, context: Context) -> pb.ApplyProjectResponse:
        return await self._applying.apply(request)

    async def CompileProject(self, request: pb.CompileProjectRequest, context: Context) -> pb.CompileProjectResponse:
        schema = request.default_schema if request.HasField("default_schema") else None
        manifest = (await self._planner.plan_folder(request.source, request.name, schema)).manifest
        planning.refuse_errors(planning.excuse_models(manifest, request.selection))
        run_plan = await self._planner.compile(manifest, request.selection, planner_pb2.PURPOSE_BUILD, "")
        return pb.CompileProjectResponse(steps=run_plan.steps, warnings=planning.warnings_of(manifest))

    async def ListProjects(self, request: pb.ListProjectsRequest, context: Context) -> pb.ListProjectsResponse:
        def pattern(name: str) -> str:
            return name and lineage.key_pattern(name, bare="schema")

        async with self._database.transaction() as connection:
            readers = await searching.readers(connection, request.source_text) if request.source_text else None
            found = await projects.search(
                connection, request, pattern(request.source), pattern(request.output), readers
            )
            rows, token = paging.split(found, request, "slug")
            return pb.ListProjectsResponse(
                projects=await _with_last_runs(connection, list(rows)), next_page_token=token
            )

    async def GetProject(self, request: pb.GetProjectRequest, context: Context) -> pb.GetProjectResponse:
        async with self._database.connection() as connection:
            project = await projects.get(connection, request.project, renamed_too=request.follow_renames)
            response = pb.GetProjectResponse(project=(await _with_last_runs(connection, [project]))[0])
            if request.view == pb.MODEL_VIEW_NONE or not (project["current_version"] or request.version):
                return response
            response.version.CopyFrom(await versions.get(connection, project, request.version))
            manifest = await versions.manifest(connection, project, request.version)
            models = model_views.chosen(manifest, request.model)
            response.models.extend(model_views.in_view(model, request.view) for model in models)
            hide_seeds(model.step for model in response.models)
            if request.view == pb.MODEL_VIEW_FULL:
                version = (connection, project, response.version.number)
                files = await (
                    versions.file_at(*version, models[0].path) if request.model else versions.files(*version)
                )
                response.files.extend(f for f in files if not (caller().scopes and model_views.is_data(f.path)))
            last = await last_results.of_models(connection, project["id"], [model.name for model in models])
            response.last_results.extend(each.result for each in last.values())
            Redactor(model.step for model in models).results(response.last_results)
            response.warnings.extend(
                [*response.version.warnings, *await older_rows.warnings(connection, project["id"], manifest)]
            )
        if request.include_ast:
            with_sql = [
                (shown, model.step.sql) for shown, model in zip(response.models, models, strict=True) if model.step.sql
            ]
            parsed = await (await self._planner.stub()).ParseAst(
                planner_pb2.ParseAstRequest(queries=[sql for _, sql in with_sql])
            )
            for (shown, _), tree in zip(with_sql, parsed.trees, strict=True):
                shown.ast.json = tree
        return response

    async def UpdateProject(self, request: pb.UpdateProjectRequest, context: Context) -> pb.UpdateProjectResponse:
        async with self._database.connection() as connection:
            project = await projects.get(connection, request.project)
        if request.share_with or request.unshare_with:
            _require_owner(project, "share")
        columns = await self._check.columns(request.settings, project)
        async with self._database.transaction() as connection:
            project = await projects.lock(connection, project["id"])
            if request.HasField("name"):
                columns |= await projects.renaming(connection, project, request.name)
            await projects.update(connection, project, columns)
            await projects.share(connection, project["id"], request.share_with, request.unshare_with)
            return pb.UpdateProjectResponse(project=projects.message(await projects.get(connection, project["id"])))

    async def DeleteProject(self, request: pb.DeleteProjectRequest, context: Context) -> pb.DeleteProjectResponse:
        async with self._database.transaction() as connection:
            project = await projects.get(connection, request.project)
            _require_owner(project, "delete")
            await slots.refuse_to_orphan_environments(connection, await projects.lock(connection, project["id"]))
            await projects.delete(connection, project)
        return pb.DeleteProjectResponse(project=projects.message(project))

    async def ListVersions(self, request: pb.ListVersionsRequest, context: Context) -> pb.ListVersionsResponse:
        async with self._database.connection() as connection:
            project = await projects.get(connection, request.project)
            found = await connection.fetch(
                "select number, version from versions where project_id = $1 and number < $2::bigint "
                "order by number desc limit $3",
                *(project["id"], paging.number_token(request) or 2**31, paging.limit(request)),
            )
        rows, token = paging.split(found, request, "number")
        return pb.ListVersionsResponse(
            versions=[pb.Version.FromString(row["version"]) for row in rows], next_page_token=token
        )

    async def CompareVersions(self, request: pb.CompareVersionsRequest, context: Context) -> pb.CompareVersionsResponse:
        async with self._database.connection() as connection:
            project = await projects.get(connection, request.project)
            numbers = [number or project["current_version"] for number in (request.before, request.after)]
            before, after = [await versions.manifest(connection, project, number) for number in numbers]
            paths = await versions.changed_paths(connection, project, *numbers)
            old, new = [await versions.files(connection, project, number, paths) for number in numbers]
        compared = await (await self._planner.stub()).Compare(
            planner_pb2.CompareRequest(project=project["slug"], before=before, after=after)
        )
        return pb.CompareVersionsResponse(
            changes=compared.changes,
            files=model_views.file_diffs(old, new, bool(caller().scopes)),
            compiled=model_views.compiled_diffs(before, after, set(paths)),
        )

    async def GetLineage(self, request: pb.GetLineageRequest, context: Context) -> pb.GetLineageResponse:
        async with self._database.connection() as connection:
            traced = await column_names.resolve(connection, request.column) if request.column else None
            manifests = await _lineage_scope(connection, request, traced)
        if traced:
            found = await (await self._planner.stub()).TraceColumn(
                planner_pb2.TraceColumnRequest(column=traced, projects=manifests)
            )
            return pb.GetLineageResponse(columns=found.lineage)
        nodes = list(lineage.nodes(manifests))
        return pb.GetLineageResponse(
            models=lineage.downstream(nodes, request.source_table) if request.source_table else nodes
        )

    async def GetDbtManifest(self, request: pb.GetDbtManifestRequest, context: Context) -> pb.GetDbtManifestResponse:
        return await artifacts.dbt_manifest(self._database, self._planner, request)

    async def ListContracts(self, request: pb.ListContractsRequest, context: Context) -> pb.ListContractsResponse:
        async with self._database.connection() as connection:
            project = await projects.get(connection, request.project)
            [whole] = await lineage.manifests(connection, [project], request.version)
        if request.model:
            alone = model_views.with_declared_tests(whole.manifest, request.model)
            whole.manifest.ClearField("models")
            whole.manifest.models.append(alone)
        rendering = planner_pb2.RenderContractsRequest(
            project=whole, version=request.version or project["current_version"]
        )
        return pb.ListContractsResponse(
            contracts=(await (await self._planner.stub()).RenderContracts(rendering)).contracts
        )


async def _with_last_runs(connection: Connection, rows: list[Row]) -> list[pb.Project]:
    last, listed = (
        await runs.last_builds(connection, [row["id"] for row in rows]),
        [projects.message(row) for row in rows],
    )
    for project in listed:
        if project.id in last:
            project.last_run.CopyFrom(runs.message(last[project.id]))
    return listed


async def _lineage_scope(
    connection: Connection, request: pb.GetLineageRequest, column: ColumnName | None
) -> list[ProjectManifest]:
    if request.run_id:
        run = runs.message(await runs.get(connection, request.run_id))
        if not run.version:
            raise LakemillError(
                Reason.NOT_FOUND, f"run {run.id} used no stored version: see `lakemill show {run.id} --sql`"
            )
        return await lineage.manifests(connection, [await projects.get(connection, run.project_id)], run.version)
    if request.project:
        return await lineage.manifests(connection, [await projects.get(connection, request.project)], request.version)
    # An ephemeral model is no project's table, so any project may have it.
    if column and (around := await lineage.around(connection, Table.of(column.table), upstream_too=True)):
        return around
    if request.source_table and not column:
        return await lineage.around(connection, request.source_table, upstream_too=False)
    return await lineage.everything(connection)


def _require_owner(project: Row, action: str) -> None:
    if caller().role != ROLE_ADMIN and caller().identity != project["owner"]:
        raise LakemillError(
            Reason.PERMISSION_DENIED, f"only its owner, {project['owner']}, or an admin may {action} it"
        )
