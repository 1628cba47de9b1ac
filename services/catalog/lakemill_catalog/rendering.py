"""This module keeps what a run's deferred templates are rendered from, and has a planner render them."""

from lakemill.errors import LakemillError, Reason
from lakemill.hooks import RUN_END
from lakemill.jsonform import word
from lakemill.v1.manifest_pb2 import Manifest, ProjectSource, SourceFile
from lakemill.v1.planner_pb2 import PlanRequest, RenderRequest
from lakemill.v1.rendering_pb2 import Rendered, RunFacts
from lakemill.v1.runs_pb2 import Run, RunKind
from lakemill.v1.workers_pb2 import RenderTemplateRequest
from lakemill_catalog import projects, run_plans, runs, versions
from lakemill_catalog.database import Connection, Database, Row
from lakemill_catalog.planning import Planning
from lakemill_catalog.run_plans import Origin


async def origin_of(connection: Connection, project: Row, run: Run, manifest: Manifest, sent: PlanRequest) -> Origin:
    """`sent` is the plan of the folder that came with the request. For a version it holds at most variables."""
    request = PlanRequest(name=project["name"], default_schema=manifest.default_schema, environment=run.environment)
    if sent.HasField("operation"):
        request.operation.CopyFrom(sent.operation)
    if not run.version:
        # No more is kept of a folder than a version would keep.
        draft = versions.Draft.of(manifest, sent.source, "")
        request.source.CopyFrom(draft.source)
        request.source.files.extend(SourceFile(path=path, content=text) for path, (_, text) in draft.files.items())
        return Origin(request)
    query = "select hash, source from versions where project_id = $1 and number = $2"
    [(version_hash, source)] = await connection.fetch(query, project["id"], run.version)
    if run.environment:
        request.source.MergeFrom(ProjectSource(env=sent.source.env, unset_env=sent.source.unset_env))
    request.source.MergeFromString(source)
    return Origin(request, version_hash)


async def render(database: Database, planner: Planning, asked: RenderTemplateRequest) -> Rendered:
    """No connection is held while the planner works."""
    async with database.connection() as connection:
        run = await runs.get(connection, asked.lease.run_id)
        if run["attempt"] != asked.lease.attempt or run["state"] != "running":
            raise LakemillError(Reason.LEASE_LOST, f"attempt {asked.lease.attempt} no longer holds run {run['id']}")
        request = await _request(connection, run)
        if asked.replay.template.model == RUN_END:
            request.run.results.extend(await runs.all_steps(connection, run))
    request.replay.CopyFrom(asked.replay)
    stub = await planner.stub()
    if (response := await stub.Render(request)).needs_plan:
        async with database.connection() as connection:
            request.plan.CopyFrom(await _stored_request(connection, run))
        response = await planner.with_packages(lambda: stub.Render(request), request.plan.source)
    return response.rendered


async def _request(connection: Connection, row: Row) -> RenderRequest:
    run, run_plan = runs.message(row), await run_plans.of_run(connection, row)
    facts = RunFacts(
        id=run.id,
        start_time=run.start_time,
        full_refresh=run.options.full_refresh,
        store_failures=run.options.store_failures,
        command=word(RunKind, run.kind),
        models=[step.model for step in run_plan.steps],
    )
    prefix = run.environment and await connection.fetchval("select schema_prefix from slots where id = $1", row["slot"])
    return RenderRequest(
        source_hash=run_plan.source_hash,
        run=facts,
        schema_prefix=prefix,
        environment_tables=run_plan.environment_tables,
        sampled_inputs=run_plan.sampled_inputs,
        attachments=run_plan.attachments,
    )


async def _stored_request(connection: Connection, run: Row) -> PlanRequest:
    request = await run_plans.origin_request(connection, run)
    if number := runs.message(run).version:
        project = await projects.get(connection, run["project_id"])
        request.source.files.extend(await versions.files(connection, project, number))
    return request
