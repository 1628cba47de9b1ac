"""This module serves the calls of models.proto."""

from lakemill.kinds import kind_of
from lakemill.v1 import models_pb2 as pb
from lakemill.v1.models_pb2_grpc import ModelServiceServicer
from lakemill.v1.planner_pb2 import ExplainRefreshRequest
from lakemill_catalog import model_statuses, model_views, paging, projects, searching, versions
from lakemill_catalog.database import Database
from lakemill_catalog.planning import Planning
from lakemill_common.requests import Context


class ModelService(ModelServiceServicer):
    """This servicer answers clients' questions about models."""

    def __init__(self, database: Database, planner: Planning) -> None:
        self._database = database
        self._planner = planner

    async def ListModelStatuses(
        self, request: pb.ListModelStatusesRequest, context: Context
    ) -> pb.ListModelStatusesResponse:
        async with self._database.connection() as connection:
            project = await projects.get(connection, request.project)
            manifest = await versions.manifest(connection, project, request.version)
            models = model_views.chosen(manifest, request.model)
            statuses = await model_statuses.of_models(connection, project["id"], manifest, models, bool(request.model))
        return pb.ListModelStatusesResponse(statuses=statuses)

    async def SearchModels(self, request: pb.SearchModelsRequest, context: Context) -> pb.SearchModelsResponse:
        async with self._database.transaction() as connection:
            found = await searching.models(connection, request.text, request.page_token, paging.limit(request))
        page, token = paging.split_by(found, request, searching.place)
        return pb.SearchModelsResponse(models=page, next_page_token=token)

    async def ListRefreshOutlooks(
        self, request: pb.ListRefreshOutlooksRequest, context: Context
    ) -> pb.ListRefreshOutlooksResponse:
        async with self._database.connection() as connection:
            project = await projects.get(connection, request.project)
            manifest = await versions.manifest(connection, project, request.version)
        tables = (model for model in model_views.chosen(manifest, request.model) if kind_of(model.step).is_refreshable)
        names = sorted(model.name for model in tables if model.name > request.page_token)
        page, token = paging.split_by(names[: paging.limit(request)], request, str)
        explained = await (await self._planner.stub()).ExplainRefresh(
            ExplainRefreshRequest(manifest=manifest, models=page)
        )
        return pb.ListRefreshOutlooksResponse(outlooks=explained.outlooks, next_page_token=token)
