"""Does the work of each RPC, with no knowledge of gRPC or of threads."""

import sys

from lakemill.v1 import planner_pb2 as api
from lakemill_common.lake_settings import LakeSettings
from lakemill_planner import artifacts, kinds, limits
from lakemill_planner.ad_hoc import queries
from lakemill_planner.ad_hoc.names import QueryNames
from lakemill_planner.ad_hoc.previewing import Preview
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.compile.schedules import check_selections
from lakemill_planner.compile.snapshot import compile_snapshot
from lakemill_planner.plan import Planning
from lakemill_planner.refresh import explaining
from lakemill_planner.refresh.recipes import recipe_for
from lakemill_planner.replaying import Replayers
from lakemill_planner.review import column_lineage, contracts
from lakemill_planner.review.changes import compare
from lakemill_planner.review.models import TableShapes, built
from lakemill_planner.sql import ast, scratch


class Planner:
    """Has one method for each RPC. They may run side by side."""

    def __init__(self, settings: LakeSettings) -> None:
        self._settings = settings
        self._lake = LakeShapes(settings)
        self._planning = Planning(settings, self._lake)
        self._replayers = Replayers(self._planning.gather)

    def warm_up(self) -> bool:
        """Whether there is nothing left to prepare."""
        kinds.by_name()
        scratch.built_in_functions()
        scratch.keep_a_spare()
        return self._lake.warm_up()

    def Plan(self, request: api.PlanRequest) -> api.PlanResponse:
        response = api.PlanResponse()
        self._planning.plan(request, response.manifest)
        check_selections(response.manifest)
        return response

    def Compile(self, request: api.CompileRequest) -> api.CompileResponse:
        response = api.CompileResponse()
        compile_snapshot(request, response.snapshot)
        return response

    def Render(self, request: api.RenderRequest) -> api.RenderResponse:
        replayer = self._replayers.get(request)
        return (
            api.RenderResponse(rendered=replayer.render(request)) if replayer else api.RenderResponse(needs_plan=True)
        )

    def PlanRefresh(self, request: api.PlanRefreshRequest) -> api.PlanRefreshResponse:
        return api.PlanRefreshResponse(recipe=recipe_for(request.question))

    def ExplainRefresh(self, request: api.ExplainRefreshRequest) -> api.ExplainRefreshResponse:
        producers = {table: (model, output) for table, model, output in built(request.manifest.models)}
        found = explaining.outlooks(request.manifest, set(request.models), TableShapes(producers, self._lake).of)
        return api.ExplainRefreshResponse(outlooks=found)

    def Compare(self, request: api.CompareRequest) -> api.CompareResponse:
        response = api.CompareResponse()
        compare(request, self._lake, response.changes)
        return response

    def VetQuery(self, request: api.VetQueryRequest) -> api.VetQueryResponse:
        project, version = request.project, None
        if request.HasField("plan"):
            version = self._replayers.of(project.source_hash, request.plan, project.attachments)
        return queries.vet_query(request, QueryNames(version, project.environment), self._settings)

    def PlanPreview(self, request: api.PlanPreviewRequest) -> api.PlanPreviewResponse:
        return Preview(request, self._replayers, self._lake).response()

    def ParseAst(self, request: api.ParseAstRequest) -> api.ParseAstResponse:
        return api.ParseAstResponse(trees=ast.serialize(request.queries, whole=True))

    def TraceColumn(self, request: api.TraceColumnRequest) -> api.TraceColumnResponse:
        return api.TraceColumnResponse(lineage=column_lineage.trace(request, self._lake))

    def Describe(self, request: api.DescribeRequest) -> api.DescribeResponse:
        gathering, nodes = self._planning.gather(request.plan, request.manifest.attachments)
        return artifacts.describe(request, gathering.renderer.project, nodes, self._lake)

    def RenderContracts(self, request: api.RenderContractsRequest) -> api.RenderContractsResponse:
        return api.RenderContractsResponse(contracts=contracts.render(request, self._lake))


def tune_interpreter() -> None:
    # One level of SQL is a few levels of JSON, and each of those is two calls.
    sys.setrecursionlimit(12 * limits.SQL_DEPTH)
