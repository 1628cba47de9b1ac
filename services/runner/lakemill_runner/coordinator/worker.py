"""Claims runs, keeps their leases alive, and drains."""

import asyncio

import grpc
import structlog

from lakemill.kinds import kind_of
from lakemill.v1.runs_pb2 import RUN_STATE_CANCELLED, RUN_STATE_QUEUED
from lakemill.v1.workers_pb2 import Assignment, ClaimRunRequest, HeartbeatRequest, Lease
from lakemill.v1.workers_pb2_grpc import WorkerServiceStub
from lakemill_common.serving import wait_at_most
from lakemill_runner.coordinator.attempt import Attempt
from lakemill_runner.coordinator.config import RunnerSettings
from lakemill_runner.coordinator.context import RunContext
from lakemill_runner.coordinator.reporter import Reporter
from lakemill_runner.coordinator.sessions.fleet import Fleet
from lakemill_runner.coordinator.sessions.pool import SessionPool

log = structlog.get_logger()

# Heartbeats carry cancellation, so this bounds how long a cancelled statement runs on.
_BUSY_BEAT_SECONDS = 0.4
_IDLE_BEAT_SECONDS = 2.0
_CLAIM_SECONDS = 20.0
_RETRY_SECONDS = 0.05
# After the drain period, for the last reports.
_HAND_BACK_SECONDS = 3.0


class Worker:
    """The runner as the catalog sees it: it claims runs, and has an attempt going for each."""

    def __init__(self, pool: SessionPool, settings: RunnerSettings) -> None:
        self._pool = pool
        self._settings = settings
        self._channel = settings.network.peer(settings.catalog)
        self._catalog = WorkerServiceStub(self._channel)
        self._fleet = Fleet(pool, settings.network)
        self._attempts: dict[tuple[str, int], tuple[Attempt, asyncio.Task[None]]] = {}
        self._beat_now = asyncio.Event()

    async def claim_runs(self) -> None:
        while True:
            # A run leases its first session a moment after its claim, so attempts count as well as sessions.
            if len(self._attempts) >= self._settings.max_sessions:
                await asyncio.wait([task for _, task in self._attempts.values()], return_when=asyncio.FIRST_COMPLETED)
            elif not self._pool.has_room:
                await asyncio.sleep(_RETRY_SECONDS)
            elif assignment := await self._claim():
                self._start(assignment)
                if any(kind_of(step).runs_code for step in assignment.snapshot.steps):
                    await asyncio.sleep(0)  # The run takes its own session first.
                    await self._pool.keep_a_spare()

    async def beat(self) -> None:
        while True:
            self._beat_now.clear()
            reached = await self._heartbeat()
            idle = reached and not self._attempts and not self._pool.describe().busy_sessions
            await wait_at_most(_IDLE_BEAT_SECONDS if idle else _BUSY_BEAT_SECONDS, self._beat_now)

    async def drain(self) -> None:
        """Lets each run finish its step and commit, then hands it back."""
        self._pool.draining = True
        self._beat_now.set()
        attempts = list(self._attempts.values())
        for attempt, _ in attempts:
            attempt.context.draining = True
        tasks = [task for _, task in attempts]
        # Sessions that are lent out, or that serve a query, get the same time to finish.
        await asyncio.wait(
            [*tasks, asyncio.create_task(self._pool.all_returned())], timeout=self._settings.drain_seconds
        )
        for attempt, _ in attempts:
            attempt.interrupt(RUN_STATE_QUEUED)
        if tasks:
            await asyncio.wait(tasks, timeout=_HAND_BACK_SECONDS)
        await self._heartbeat(wait_for_ready=False)

    async def _claim(self) -> Assignment | None:
        request = ClaimRunRequest(runner=self._pool.describe(), wait_seconds=_CLAIM_SECONDS)
        request.runner.busy_sessions = max(request.runner.busy_sessions, len(self._attempts))
        try:
            response = await self._catalog.ClaimRun(request, timeout=_CLAIM_SECONDS + 30, wait_for_ready=True)
        except grpc.aio.AioRpcError as error:
            log.warning("cannot claim", error=error.details())
            await asyncio.sleep(_BUSY_BEAT_SECONDS)
            return None
        return response.assignment if response.HasField("assignment") else None

    def _start(self, assignment: Assignment) -> None:
        key = (assignment.run.id, assignment.run.attempt)
        reporter = Reporter(self._channel, Lease(run_id=key[0], attempt=key[1]))
        attempt = Attempt(RunContext(assignment, reporter, self._fleet, self._settings))
        task = asyncio.create_task(attempt.run())
        self._attempts[key] = (attempt, task)
        task.add_done_callback(lambda _: self._attempts.pop(key))
        self._beat_now.set()

    async def _heartbeat(self, wait_for_ready: bool = True) -> bool:
        leases = [Lease(run_id=run_id, attempt=number) for run_id, number in self._attempts]
        request = HeartbeatRequest(runner=self._pool.describe(), leases=leases)
        try:
            response = await self._catalog.Heartbeat(request, timeout=5, wait_for_ready=wait_for_ready)
        except grpc.aio.AioRpcError as error:
            log.warning("cannot reach the catalog", error=error.details())
            return False
        self._fleet.peers = list(response.peers)
        lost = {(lease.run_id, lease.attempt) for lease in response.lost}
        for key, (attempt, _) in self._attempts.items():
            if key in lost:
                attempt.interrupt(RUN_STATE_QUEUED)
            elif key[0] in response.cancelled:
                attempt.interrupt(RUN_STATE_CANCELLED)
        return True
