"""Finds the project and the environment whose names an ad hoc query or a preview uses."""

import re

from lakemill.errors import LakemillError, Reason
from lakemill.kinds import materialized_as
from lakemill.v1.lake_pb2 import QueryRequest
from lakemill.v1.planner_pb2 import BuiltModels, VetQueryRequest
from lakemill_catalog import projects, slots, versions
from lakemill_catalog.database import Connection, Database, Row

# This finds a template's call, which is never SQL, and passes over texts and comments, which may hold anything.
_CALL = re.compile(
    r"""'[^']*+'|"[^"]*+"|--[^\n]*+|/\*.*?(?:\*/|\Z)|\$(\w*+)\$.*?(?:\$\1\$|\Z)|(?P<call>\{\{-?\s*+\w++\()""", re.DOTALL
)


async def built_models(connection: Connection, project: Row, environment: str) -> BuiltModels:
    if environment:
        await slots.require_environment(connection, project, environment)
    slot = await slots.find(connection, project["id"], environment)
    built = BuiltModels(schema_prefix=slot["schema_prefix"] if slot else "")
    for record in await slots.records(connection, project["id"], environment, lambda kind: kind.owns_tables):
        # A table that a hook has made is not its model's.
        model = "" if materialized_as(record.materialization).is_hook else record.model
        built.tables.add(model=model, table=record.target, hash=record.step_hash or record.hash)
    return built


async def vetting_request(database: Database, query: QueryRequest) -> VetQueryRequest:
    """Returns what the planner needs to vet a query. Most queries name no project, and cost no look-up."""
    request = VetQueryRequest(sql=query.sql)
    has_template = "{{" in query.sql and any(found["call"] for found in _CALL.finditer(query.sql))
    if not (has_template or query.project or query.environment):
        return request
    request.project.has_template, environment = has_template, slots.environment_name(query.environment)
    async with database.connection() as connection:
        project = await _project_of(connection, query.project, query.folder, environment)
        if environment:
            request.project.environment.CopyFrom(await built_models(connection, project, environment))
        if has_template and (number := versions.baseline(project)):
            manifest = await versions.manifest(connection, project, number)
            request.plan.source.CopyFrom(await versions.source(connection, project, number))
            request.plan.name, request.plan.default_schema = project["name"], manifest.default_schema
            request.project.source_hash = f"{project['id']} {project['name']} {number}"
            request.project.attachments.extend(manifest.attachments)
    return request


async def _project_of(connection: Connection, name: str, folder: str, environment: str) -> Row:
    if name:
        return await projects.get(connection, name)
    # A project that has only built environments has no folder of its own yet, but they have.
    query = "select project_id from slots where folder = nullif($1, '') order by environment = $2 desc limit 1"
    if project_id := await connection.fetchval(query, folder, environment):
        return await projects.get(connection, project_id)
    if (project := await projects.of_folder(connection, folder)) and project["visible"]:
        return project
    raise LakemillError(Reason.BAD_QUERY, "ref(), source() and --env need a project: name it with --project")
