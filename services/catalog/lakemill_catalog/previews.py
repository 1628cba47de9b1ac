"""Shows the first rows of a model as a folder has it. Nothing is written, to the lake or to the catalog."""

import secrets

from lakemill import attachments as databases
from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table
from lakemill.v1.lake_pb2 import PreviewRequest, PreviewResponse, QueryRequest, QueryResponse
from lakemill.v1.planner_pb2 import PlanPreviewRequest, PlanPreviewResponse, PlanRequest
from lakemill.v1.rendering_pb2 import RunFacts
from lakemill_catalog import attachments, planning, projects, query_projects, query_setup, slots, versions
from lakemill_catalog.database import Database
from lakemill_catalog.planning import Planning
from lakemill_catalog.runners import Lakes
from lakemill_common import answer_rows

_USUAL_ROWS, _MOST_ROWS = 10, 100_000
# The result is one message, which the catalog holds whole.
_MOST_BYTES = 64 * 2**20


class Previews:
    """Has a planner write a preview's query, and a runner answer it and the questions of its templates."""

    def __init__(self, database: Database, planner: Planning, lakes: Lakes) -> None:
        self._database = database
        self._planner = planner
        self._lakes = lakes

    async def preview(self, request: PreviewRequest) -> PreviewResponse:
        if not 0 <= request.limit <= _MOST_ROWS:
            raise LakemillError(Reason.LIMIT_EXCEEDED, f"a preview shows 1 to {_MOST_ROWS:,} rows: build it for more")
        asked, plan = await self._planned(request)
        while (planned := await self._ask_planner(asked, plan)).answers:
            rows = await self._rows(planned, QueryRequest(for_template=True))
            planned.answers[-1].columns.extend(rows.columns)
            planned.answers[-1].rows_json = rows.data.decode()
            asked.replays[planned.model].ClearField("answers")
            asked.replays[planned.model].answers.extend(planned.answers)
            if excess := answer_rows.excess(asked.replays[planned.model]):
                raise LakemillError(Reason.LIMIT_EXCEEDED, excess)
        how = QueryRequest(limit=request.limit or _USUAL_ROWS, format=request.format, explain=request.explain)
        rows = await self._rows(planned, how)
        concerned = {planned.model, *planned.inlined}
        warnings = (each for each in planning.warnings_of(asked.manifest) if each.model in concerned)
        return PreviewResponse(
            columns=rows.columns,
            data=rows.data,
            model=planned.model,
            inlined=planned.inlined,
            warnings=[*warnings, *planned.warnings],
        )

    async def _planned(self, request: PreviewRequest) -> tuple[PlanPreviewRequest, PlanRequest]:
        """Returns what to ask the planner, and the files that it needs only for a deferred template."""
        environment = slots.environment_name(request.environment)
        manifest, plan, name, project = await self._planner.plan_folder(request.source, request.project, None)
        if environment and versions.may_read_target(plan.source):
            plan.environment = environment
            manifest = await self._planner.plan(plan)
        planning.refuse_errors(planning.excuse_models(manifest, request.selection))
        projects.require_usable(name, project)
        run = RunFacts(id=secrets.token_hex(6), command="show")
        run.start_time.GetCurrentTime()
        asked = PlanPreviewRequest(manifest=manifest, selection=request.selection, run=run)
        async with self._database.connection() as connection:
            if environment:
                project = project or await projects.get(connection, name)
                asked.environment.CopyFrom(await query_projects.built_models(connection, project, environment))
            if project:
                asked.production.CopyFrom(await query_projects.built_models(connection, project, ""))
        return asked, plan

    async def _ask_planner(self, asked: PlanPreviewRequest, plan: PlanRequest) -> PlanPreviewResponse:
        stub = await self._planner.stub()
        planned = await self._planner.with_packages(lambda: stub.PlanPreview(asked), asked.plan.source)
        if not planned.needs_plan:
            return planned
        asked.plan.CopyFrom(plan)
        return await self._ask_planner(asked, plan)

    async def _rows(self, planned: PlanPreviewResponse, query: QueryRequest) -> QueryResponse:
        """Runs the planned query in the way that `query` says, and returns the whole of its result."""
        query.MergeFrom(planned.query)
        tables = list(map(Table.of, planned.tables))
        async with self._database.connection() as connection:
            # The views that it reads may be another project's, with databases and extensions of their own.
            attached = databases.distinct([*query.attachments, *await attachments.for_query(connection, tables)])
            query.setup.extensions[:] = await query_setup.extensions(connection, tables, query.setup.extensions)
        query.ClearField("attachments")
        query.attachments.extend(attached)
        stream, whole, data = (await self._lakes.pick()).Query(query), QueryResponse(), bytearray()
        try:
            async for part in stream:
                whole.columns.extend(part.columns)
                data += part.data
                if len(data) > _MOST_BYTES:
                    raise LakemillError(Reason.LIMIT_EXCEEDED, f"a preview holds at most {_MOST_BYTES >> 20} MiB")
        finally:
            stream.cancel()
        whole.data = bytes(data)
        return whole
