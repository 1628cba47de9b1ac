"""Tells the catalog what an attempt has done: in batches, in order, and each report once."""

import asyncio
import collections
import itertools
import time
from collections.abc import Iterable

import grpc

from lakemill.errors import LakemillError, Reason
from lakemill.v1.refresh_pb2 import RefreshQuestion, RefreshRecipe
from lakemill.v1.rendering_pb2 import Rendered, Replay
from lakemill.v1.runs_pb2 import StepResult
from lakemill.v1.workers_pb2 import (
    BuildRecord,
    GetRefreshRecipeRequest,
    Lease,
    RenderTemplateRequest,
    ReportRunRequest,
    ReportRunResponse,
)
from lakemill.v1.workers_pb2_grpc import WorkerServiceStub

# Often enough for live progress, and seldom enough to cost a run of small models next to nothing.
_BATCH_SECONDS = 0.2
# For so many seconds a step holds its transaction open while the catalog or the planner is away.
_RENDER_PATIENCE = 30


class Reporter:
    """Gathers results, commits and log lines, and sends them to the catalog. It also passes replays on."""

    def __init__(self, catalog: grpc.aio.Channel, lease: Lease) -> None:
        # The next report. Callers add to it, except for steps and logs.
        self.next = ReportRunRequest()
        # The catalog has said that other runs are waiting for their turn.
        self.should_give_way = False
        self._catalog = WorkerServiceStub(catalog)
        self._lease = lease
        self._steps: dict[str, StepResult] = {}
        self._sequence = itertools.count(1)
        self._unconfirmed: collections.deque[ReportRunRequest] = collections.deque()
        self._sending = asyncio.Lock()

    def steps(self, results: Iterable[StepResult]) -> None:
        for result in results:
            if (earlier := self._steps.get(result.model)) and earlier.statements:
                statements = [*earlier.statements, *result.statements]
                result.ClearField("statements")
                result.statements.extend(statements)
            self._steps[result.model] = result

    def verified(self, snapshot: int, records: Iterable[BuildRecord]) -> None:
        if targets := [record.target for record in records if record.read_snapshot < snapshot]:
            if not self.next.verified or self.next.verified[-1].snapshot != snapshot:
                self.next.verified.add(snapshot=snapshot)
            self.next.verified[-1].targets.extend(targets)

    def log(self, level: str, message: str, model: str = "") -> None:
        self.next.logs.add(level=level, message=message, model=model).time.FromNanoseconds(time.time_ns())

    async def keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(_BATCH_SECONDS)
            await self.flush()

    async def flush(self) -> ReportRunResponse:
        """Returns once the catalog has it all, however long the catalog is away. Raises when the lease is lost."""
        async with self._sending:
            self._seal()
            response = ReportRunResponse()
            while self._unconfirmed:
                try:
                    response = await self._catalog.ReportRun(self._unconfirmed[0], timeout=60)
                    self._unconfirmed.popleft()
                    self.should_give_way |= response.should_give_way
                except grpc.RpcError as raised:
                    error = LakemillError.from_rpc(raised)
                    if error.reason not in (Reason.UNAVAILABLE, Reason.DEADLINE_EXCEEDED):
                        raise error from raised
                    await asyncio.sleep(_BATCH_SECONDS)
            return response

    async def render(self, replay: Replay) -> Rendered:
        """Has a template replayed. A planner that stays away is a transient fault, and one that refuses the step's."""
        request, deadline = RenderTemplateRequest(lease=self._lease, replay=replay), time.monotonic() + _RENDER_PATIENCE
        while True:
            try:
                return (await self._catalog.RenderTemplate(request)).rendered
            except grpc.RpcError as raised:
                error = LakemillError.from_rpc(raised)
                if error.reason not in (Reason.UNAVAILABLE, Reason.LEASE_LOST):
                    return Rendered(error=error.message)
                if error.reason == Reason.LEASE_LOST or time.monotonic() > deadline:
                    raise error from raised
                await asyncio.sleep(_BATCH_SECONDS)

    async def refresh_recipe(self, question: RefreshQuestion) -> RefreshRecipe | None:
        """Returns nothing if the planner is away, since the table can always be rebuilt instead."""
        try:
            return (await self._catalog.GetRefreshRecipe(GetRefreshRecipeRequest(question=question), timeout=60)).recipe
        except grpc.RpcError:
            return None

    def _seal(self) -> None:
        report, self.next = self.next, ReportRunRequest()
        report.steps.extend(self._steps.values())
        self._steps.clear()
        if report.ListFields():
            report.lease.CopyFrom(self._lease)
            report.sequence = next(self._sequence)
            self._unconfirmed.append(report)
