"""This module serves the calls of workers.proto."""

import asyncio
import time

from lakemill.v1 import workers_pb2 as pb
from lakemill.v1.planner_pb2 import PlanRefreshRequest
from lakemill.v1.workers_pb2_grpc import WorkerServiceServicer
from lakemill_catalog import assignments, backfills, rendering, reports, run_leases, runners, runs, signals
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Database
from lakemill_catalog.planning import Planning
from lakemill_catalog.signals import Signals
from lakemill_common.requests import Context

# A claim polls as well, in case a NOTIFY is lost, and to notice that a run's back-off has ended.
_POLL_SECONDS = 0.5
# A runner waits this long for each session that it is using, so that an idle runner claims first.
_YIELD_SECONDS = 0.02


class WorkerService(WorkerServiceServicer):
    """This servicer answers runners, which claim runs, renew their run leases and report progress."""

    def __init__(self, database: Database, planner: Planning, changes: Signals, settings: CatalogSettings) -> None:
        self._planner = planner
        self._database = database
        self._signals = changes
        self._settings = settings

    async def Heartbeat(self, request: pb.HeartbeatRequest, context: Context) -> pb.HeartbeatResponse:
        async with self._database.connection() as connection:
            await runners.announce(connection, request.runner)
            response = await run_leases.renew(connection, request.leases, self._settings.lease_seconds)
            response.peers.extend(peer for peer in await runners.alive(connection) if peer.id != request.runner.id)
        return response

    async def ClaimRun(self, request: pb.ClaimRunRequest, context: Context) -> pb.ClaimRunResponse:
        deadline = time.monotonic() + request.wait_seconds
        async with self._database.connection() as connection:
            await runners.announce(connection, request.runner)
        with self._signals.watch(signals.QUEUE) as waiter:
            while True:
                async with self._database.transaction() as connection:
                    run = await run_leases.claim_run(connection, request.runner, self._settings.lease_seconds)
                # The claim commits first, so that the run lease of a run which cannot be assigned lapses.
                if run:
                    async with self._database.connection() as connection:
                        return pb.ClaimRunResponse(
                            assignment=await assignments.of_run(connection, run, self._settings.max_faults)
                        )
                if time.monotonic() >= deadline:
                    return pb.ClaimRunResponse()
                await waiter.pause(_POLL_SECONDS)
                async with self._database.connection() as connection:
                    busy = await run_leases.held_by(connection, request.runner.id)
                await asyncio.sleep(busy * _YIELD_SECONDS)

    async def ReportRun(self, request: pb.ReportRunRequest, context: Context) -> pb.ReportRunResponse:
        async with self._database.transaction() as connection:
            await reports.apply(connection, request, self._settings)
            # The runner asks right after a commit of batches, which is the only moment at which it gives way.
            has_batches_left = any(commit.batches for commit in request.commits)
            if not (request.reassign or has_batches_left):
                return pb.ReportRunResponse()
            run = await runs.get(connection, request.lease.run_id)
            if not request.reassign:
                return pb.ReportRunResponse(should_give_way=bool(await backfills.last_to_let_in(connection, run)))
            return pb.ReportRunResponse(assignment=await assignments.of_run(connection, run, self._settings.max_faults))

    async def RenderTemplate(self, request: pb.RenderTemplateRequest, context: Context) -> pb.RenderTemplateResponse:
        return pb.RenderTemplateResponse(rendered=await rendering.render(self._database, self._planner, request))

    async def GetRefreshRecipe(
        self, request: pb.GetRefreshRecipeRequest, context: Context
    ) -> pb.GetRefreshRecipeResponse:
        answer = await (await self._planner.stub()).PlanRefresh(PlanRefreshRequest(question=request.question))
        return pb.GetRefreshRecipeResponse(recipe=answer.recipe)
