"""This module has the planner describe a stored version in dbt's terms."""

from lakemill.v1.planner_pb2 import DescribeRequest, PlanRequest
from lakemill.v1.projects_pb2 import GetDbtManifestRequest, GetDbtManifestResponse
from lakemill_catalog import projects, versions
from lakemill_catalog.database import Database
from lakemill_catalog.planning import Planning


async def dbt_manifest(database: Database, planner: Planning, asked: GetDbtManifestRequest) -> GetDbtManifestResponse:
    async with database.connection() as connection:
        project = await projects.get(connection, asked.project)
        number = asked.version or project["current_version"] or versions.baseline(project)
        manifest = await versions.manifest(connection, project, number)
        source = await versions.source(connection, project, number)
    source.folder = source.folder or manifest.folder
    plan = PlanRequest(source=source, name=project["name"], default_schema=manifest.default_schema)
    request, stub = (
        DescribeRequest(plan=plan, manifest=manifest, invocation_id=asked.invocation_id),
        await planner.stub(),
    )
    described = await planner.with_packages(lambda: stub.Describe(request), request.plan.source)
    return GetDbtManifestResponse(manifest_json=described.manifest_json, catalog_json=described.catalog_json)
