"""What a runner serves: sessions for other runners, and the lake for the catalog."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from lakemill.errors import LakemillError, Reason
from lakemill.v1 import lake_pb2 as lake
from lakemill.v1.lake_pb2_grpc import LakeServiceServicer
from lakemill.v1.session_pb2 import LeaseSessionRequest, LeaseSessionResponse, OpenSession
from lakemill.v1.session_pb2_grpc import SessionServiceServicer
from lakemill_common.listings import HIDING_SQL
from lakemill_common.requests import Context
from lakemill_runner.coordinator import uploads
from lakemill_runner.coordinator.config import RunnerSettings
from lakemill_runner.coordinator.sessions.handles import LocalSession, checked
from lakemill_runner.coordinator.sessions.pool import SessionPool
from lakemill_runner.faults import FaultError

# The lake's format needs 1.5.2, and a secret that holds a URI needs 1.5.3.
_VERSIONS = "-- For DuckDB 1.5.3 or later, which fetches its ducklake and postgres extensions by itself.\n"


class SessionService(SessionServiceServicer):
    """Lends sessions to other runners."""

    def __init__(self, pool: SessionPool) -> None:
        self._pool = pool

    async def LeaseSession(
        self, request_iterator: AsyncIterator[LeaseSessionRequest], context: Context
    ) -> AsyncIterator[LeaseSessionResponse]:
        opening = (await anext(request_iterator)).open
        try:
            session = None if self._pool.draining else await self._pool.try_lease(opening)
        except FaultError as error:
            yield LeaseSessionResponse(fault=error.fault)
            return
        if not session:
            raise LakemillError(Reason.BUSY, f"no session of the profile {opening.profile!r} is free")
        try:
            yield LeaseSessionResponse(runner=session.runner, session=session.name)
            async for request in request_iterator:
                yield (response := await session.exchange(request))
                while response.more:
                    yield (response := await session.receive())
        finally:
            session.release()


class LakeService(LakeServiceServicer):
    """Runs the queries, loads and diffs that the catalog forwards."""

    def __init__(self, pool: SessionPool, settings: RunnerSettings) -> None:
        self._pool = pool
        self._settings = settings

    async def Query(self, request: lake.QueryRequest, context: Context) -> None:  # type: ignore[override]
        most = self._settings.query_rows
        request.limit = min(request.limit or most + 1, most + 1)
        folder = request.folder if self._settings.lake.local_files else ""
        opening = OpenSession(folder=folder, attachments=request.attachments, setup=request.setup)
        async with self._session(opening, Reason.BAD_QUERY, self._settings.query_seconds) as session:
            response = await session.call(query=request)
            while response.more:
                await context.write(response.query)
                response = checked(await session.receive())
        if response.outcome.rows > most:
            raise LakemillError(Reason.LIMIT_EXCEEDED, f"the query gives over {most:,} rows (LAKEMILL_QUERY_ROWS)")

    async def Preview(self, request: lake.PreviewRequest, context: Context) -> lake.PreviewResponse:
        raise LakemillError(Reason.INVALID_ARGUMENT, "ask the catalog, which sends a runner only the query")

    async def Load(self, request_iterator: AsyncIterator[lake.LoadRequest], context: Context) -> lake.LoadResponse:
        header = (await anext(request_iterator, lake.LoadRequest())).header
        uploads.admit(header, self._settings.load_bytes, self._settings.lake.local_files)
        async with self._session(OpenSession(), Reason.BAD_FILE, self._settings.transaction_seconds) as session:
            session.is_usable = False  # Until the load has run, so that partial files go with its process.
            if header.files[0].path:
                uploads.link(header, session.process.scratch)
                return (await session.call(load=header)).load
            with self._pool.holding_room(sum(abs(each.size) for each in header.files)) as room:
                header.most_bytes = min(header.most_bytes, room)
                await context.send_initial_metadata((("upload", "accepted"),))
                await uploads.receive(header, session.process.scratch, request_iterator)
                return (await session.call(load=header)).load

    async def DropTable(self, request: lake.DropTableRequest, context: Context) -> lake.DropTableResponse:
        async with self._session(OpenSession(), Reason.INVALID_ARGUMENT, self._settings.query_seconds) as session:
            await session.call(drop_table=request)
        return lake.DropTableResponse()

    async def Diff(self, request: lake.DiffRequest, context: Context) -> lake.DiffResponse:
        async with self._session(OpenSession(), Reason.BAD_QUERY, self._settings.query_seconds) as session:
            return (await session.call(diff=request)).diff

    async def ListChanges(self, request: lake.ListChangesRequest, context: Context) -> lake.ListChangesResponse:
        async with self._session(OpenSession(), Reason.INTERNAL, self._settings.query_seconds) as session:
            return (await session.call(list_changes=request)).list_changes

    async def GetStorage(self, request: lake.GetStorageRequest, context: Context) -> lake.GetStorageResponse:
        async with self._session(OpenSession(), Reason.INTERNAL, self._settings.query_seconds) as session:
            return (await session.call(get_storage=request)).storage

    async def GetAttachSql(self, request: lake.GetAttachSqlRequest, context: Context) -> lake.GetAttachSqlResponse:
        # A session first, because that is what creates the lake.
        async with self._session(OpenSession(), Reason.INTERNAL, self._settings.query_seconds):
            statements = self._settings.lake.attach_sql(*([] if request.writable else ["READ_ONLY"]))
        statements += () if request.writable else HIDING_SQL
        if self._settings.lake.local_files:
            # The client is on this machine, so it can read the same certificates.
            statements[:0] = self._settings.lake.trust_sql()
        return lake.GetAttachSqlResponse(sql=_VERSIONS + "".join(f"{statement};\n" for statement in statements))

    @contextlib.asynccontextmanager
    async def _session(self, opening: OpenSession, blame: Reason, seconds: float) -> AsyncIterator[LocalSession]:
        try:
            async with asyncio.timeout(seconds), self._pool.for_client(opening) as session:
                yield session
        except FaultError as error:
            raise error.for_client(blame) from error
        except TimeoutError:
            limit = f"stopped at the limit of {seconds:g} s (LAKEMILL_QUERY_TIMEOUT)"
            raise LakemillError(Reason.LIMIT_EXCEEDED, limit) from None
