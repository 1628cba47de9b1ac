"""The catalog's side of the calls that read or write the lake outside any run."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any, cast

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table
from lakemill.v1 import lake_pb2 as pb
from lakemill.v1.lake_pb2_grpc import LakeServiceServicer
from lakemill.v1.step_pb2 import TableName
from lakemill_catalog import attachments, lineage, ownership, query_projects, query_setup, slots, versions
from lakemill_catalog.access import caller
from lakemill_catalog.database import Database
from lakemill_catalog.planning import Planning
from lakemill_catalog.previews import Previews
from lakemill_catalog.runners import Lakes
from lakemill_common.requests import Context

_STORAGE_SECONDS = 5


class LakeService(LakeServiceServicer):
    """Checks access, and forwards to a runner."""

    def __init__(self, database: Database, planner: Planning, lakes: Lakes) -> None:
        self._database = database
        self._planner = planner
        self._lakes = lakes
        self._previews = Previews(database, planner, lakes)

    async def Query(self, request: pb.QueryRequest, context: Context) -> AsyncIterator[pb.QueryResponse]:
        asked, stub = await query_projects.vetting_request(self._database, request), await self._planner.stub()
        vetted = await self._planner.with_packages(lambda: stub.VetQuery(asked), asked.plan.source)
        explain = request.explain or vetted.explain
        # A plan holds the counts and the bounds of the tables behind a view.
        if caller().scopes and explain:
            raise LakemillError(Reason.PERMISSION_DENIED, "your token covers only some tables, so it cannot EXPLAIN")
        if caller().scopes and vetted.reads_more:
            raise LakemillError(
                Reason.PERMISSION_DENIED, "your token covers only some tables, and this query may read more"
            )
        _require_readable(vetted.tables)
        forwarded = pb.QueryRequest(
            sql=vetted.sql, format=request.format, limit=max(request.limit, 0), folder=request.folder, explain=explain
        )
        forwarded.file_name = request.file_name
        async with self._database.connection() as connection:
            forwarded.attachments.extend(await attachments.for_query(connection, map(Table.of, vetted.tables)))
            forwarded.setup.CopyFrom(
                await query_setup.of(connection, [*map(Table.of, vetted.tables)], vetted.extensions)
            )
        stream = (await self._lakes.pick()).Query(forwarded)
        try:
            async for part in stream:
                yield part
        finally:
            stream.cancel()

    async def Preview(self, request: pb.PreviewRequest, context: Context) -> pb.PreviewResponse:
        return await self._previews.preview(request)

    async def Load(self, request_iterator: AsyncIterator[pb.LoadRequest], context: Context) -> pb.LoadResponse:
        first = await anext(request_iterator, pb.LoadRequest())
        if not first.HasField("header"):
            raise LakemillError(Reason.INVALID_ARGUMENT, "a load starts with its header")
        if first.header.mode:
            first.header.ownership.CopyFrom(await self._ownership(Table.of(first.header.table)))
        stub: Any = await self._lakes.pick()
        call = stub.Load()
        try:
            await call.write(first)
            # A write that crosses a refusal would replace its message with gRPC's "Internal error from Core".
            if (await call.initial_metadata()).get("upload"):
                async for part in request_iterator:
                    await call.write(part)
                await call.done_writing()
            return cast(pb.LoadResponse, await call)
        finally:
            call.cancel()

    async def DropTable(self, request: pb.DropTableRequest, context: Context) -> pb.DropTableResponse:
        request.ownership.CopyFrom(await self._ownership(table := Table.of(request.table)))
        await (await self._lakes.pick()).DropTable(request)
        async with self._database.connection() as connection:
            return pb.DropTableResponse(readers=await lineage.direct_readers(connection, table))

    async def Diff(self, request: pb.DiffRequest, context: Context) -> pb.DiffResponse:
        _require_readable([request.before.table, request.after.table])
        return await (await self._lakes.pick()).Diff(request, timeout=context.time_remaining())

    async def GetAttachSql(self, request: pb.GetAttachSqlRequest, context: Context) -> pb.GetAttachSqlResponse:
        return await (await self._lakes.pick()).GetAttachSql(request)

    async def GetStorage(self, request: pb.GetStorageRequest, context: Context) -> pb.GetStorageResponse:
        """It gives up soon, since `status` must also answer when the runners are busy or the lake is down."""
        try:
            async with asyncio.timeout(_STORAGE_SECONDS):
                return await (await self._lakes.pick()).GetStorage(request)
        except TimeoutError:
            raise LakemillError(Reason.DEADLINE_EXCEEDED, f"no runner answered in {_STORAGE_SECONDS} s") from None

    async def ListChanges(self, request: pb.ListChangesRequest, context: Context) -> pb.ListChangesResponse:
        return await (await self._lakes.pick()).ListChanges(request)

    async def _ownership(self, target: Table) -> pb.Ownership:
        """Returns who built the tables that a load may write. It refuses those of a project hidden from the caller."""
        # A DuckDB file may bring any table of the schema, or any table at all.
        [key] = versions.keys([target])
        start = "" if not target.schema else key if target.name else key.removesuffix('""')
        lake = await (await self._lakes.pick()).ListChanges(pb.ListChangesRequest())
        async with self._database.connection() as connection:
            await slots.refuse_others_tables(connection, [start])
            return await ownership.of_tables(connection, start, lake.snapshot)


def _require_readable(names: Iterable[TableName]) -> None:
    for table in map(Table.of, names):
        if not caller().may_read(table):
            covered = ", ".join(caller().scopes)
            raise LakemillError(Reason.PERMISSION_DENIED, f"your token does not cover {table}: it covers {covered}")
