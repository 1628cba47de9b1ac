"""Has a session run one step, and keeps the statements that it tells of, in case it never gets to answer."""

import asyncio
import time

from lakemill.v1.runs_pb2 import Statement
from lakemill.v1.session_pb2 import FAULT_KIND_USER, Fault, LeaseSessionRequest, LeaseSessionResponse
from lakemill_runner.coordinator.context import Transaction


class StepExchange:
    """The requests of one try at a step, each within its time limit."""

    def __init__(self, transaction: Transaction, is_first_sent: bool) -> None:
        self._transaction, self._is_sent = transaction, is_first_sent
        self._statements: list[Statement] = []

    async def ask(self, request: LeaseSessionRequest) -> LeaseSessionResponse:
        options, earlier = self._transaction.context.assignment.run.options, len(self._statements)
        limit = min(options.step_timeout_seconds or float("inf"), self._transaction.seconds_left)
        try:
            async with asyncio.timeout(limit):
                response = await self._answer(request, earlier)
        except TimeoutError:
            message = f"ran past its time limit of {limit:g} s"
            response = LeaseSessionResponse(
                fault=Fault(kind=FAULT_KIND_USER, message=message, cause="it took too long")
            )
        if response.HasField("fault") and not response.outcome.statements:
            response.outcome.statements.extend(self.cut_short()[earlier:])
        self._statements[earlier:] = response.outcome.statements
        return response

    def cut_short(self) -> list[Statement]:
        """Returns the statements so far. One that has not ended is marked as interrupted now."""
        for each in self._statements:
            if not each.seconds:
                each.interrupted, each.seconds = True, max(time.time_ns() - each.start_time.ToNanoseconds(), 1) / 1e9
        return self._statements

    async def _answer(self, request: LeaseSessionRequest, earlier: int) -> LeaseSessionResponse:
        session = self._transaction.session
        if not self._is_sent:
            await session.send(request)
        self._is_sent = False
        while True:
            response = await session.receive()
            if response.HasField("so_far"):
                self._statements[earlier + response.so_far.first :] = response.so_far.statements
            elif response.HasField("replay"):
                session.is_usable = False  # It is in the middle of the step, and takes nothing but the reply.
                rendered = await self._transaction.context.reporter.render(response.replay)
                await session.send(LeaseSessionRequest(rendered=rendered))
            else:
                return response
