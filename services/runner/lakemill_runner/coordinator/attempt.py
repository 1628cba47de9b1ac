"""One attempt at a run, from its claim to its last report."""

import asyncio
import time

import structlog
from opentelemetry.trace import StatusCode

from lakemill.errors import LakemillError
from lakemill.jsonform import word
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import FAULT_KIND_USER
from lakemill.v1.workers_pb2 import Ending
from lakemill_common import telemetry
from lakemill_common.serving import in_background
from lakemill_runner.coordinator.context import RunContext
from lakemill_runner.coordinator.execution import build
from lakemill_runner.coordinator.prune import prune
from lakemill_runner.coordinator.rollback import roll_back
from lakemill_runner.coordinator.upkeep import maintain
from lakemill_runner.faults import FaultError

log = structlog.get_logger()

_OTHER_THAN_BUILDS = {runs.RUN_KIND_PRUNE: prune, runs.RUN_KIND_ROLLBACK: roll_back, runs.RUN_KIND_MAINTAIN: maintain}


class Attempt:
    """Does the work of a claimed run within its time limit, and reports how it ended."""

    def __init__(self, context: RunContext) -> None:
        self.context = context
        self._interruption: Ending | None = None
        self._limit = asyncio.timeout(None)
        self._working = False

    def interrupt(self, state: runs.RunState.ValueType) -> None:
        """Stops the running statements at once, and ends the attempt in this state."""
        if not self._interruption:
            self._interruption = Ending(state=state)
            if self._working and not self._limit.expired():
                self._limit.reschedule(0)

    async def run(self) -> None:
        context, run = self.context, self.context.assignment.run
        trace = telemetry.context_from({"traceparent": context.assignment.traceparent})
        attributes = {**context.span_attributes(), "lakemill.attempt": run.attempt}
        with telemetry.tracer.start_as_current_span("run", trace, attributes=attributes) as span:
            ending = await self._ending()
            outcome = word(runs.RunState, ending.state)
            span.set_attribute("lakemill.outcome", outcome)
            if ending.state == runs.RUN_STATE_FAILED:
                span.set_status(StatusCode.ERROR)
            # A run that is handed back may have commits that nobody knows of yet.
            if ending.state != runs.RUN_STATE_QUEUED and context.latest_snapshot:
                context.reporter.next.synced_snapshot = context.latest_snapshot
            context.reporter.next.ending.CopyFrom(ending)
            try:
                await context.reporter.flush()
            except LakemillError as error:
                outcome = error.reason
            log.info("attempt ended", run=run.id, project=run.project, attempt=run.attempt, outcome=outcome)

    async def _ending(self) -> Ending:
        run = self.context.assignment.run
        limit = run.options.run_timeout_seconds
        try:
            async with self._limit, in_background(self.context.reporter.keep_flushing()):
                self._working = True
                if self._interruption:
                    return self._interruption
                if limit and not self.context.assignment.settle_as:
                    left = run.start_time.ToMilliseconds() / 1000 + limit - time.time()
                    self._limit.reschedule(asyncio.get_running_loop().time() + left)
                return await self._work()
        except TimeoutError:
            return self._interruption or Ending(state=runs.RUN_STATE_FAILED, error=f"ran past its limit of {limit:g} s")
        except Exception as error:
            return _after(error)
        finally:
            self._working = False

    async def _work(self) -> Ending:
        context, kind = self.context, self.context.assignment.run.kind
        session = await context.lease(context.opening())
        try:
            if context.assignment.slot:
                await context.take_over(session)
            if state := context.assignment.settle_as:
                return Ending(state=state, error=context.assignment.run.error)
            if work := _OTHER_THAN_BUILDS.get(kind):
                await work(context, session)
                return Ending(state=runs.RUN_STATE_SUCCEEDED)
            return await build(context, session)
        finally:
            session.release()


def _after(error: BaseException) -> Ending:
    """A transient fault hands the run back, so that one mechanism, the takeover, recovers from them all."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, FaultError) and error.kind == FAULT_KIND_USER:
        return Ending(state=runs.RUN_STATE_FAILED, error=str(error))
    if not isinstance(error, FaultError | LakemillError):
        log.error("attempt crashed", exc_info=error)
        return Ending(state=runs.RUN_STATE_QUEUED, error=f"internal error ({type(error).__name__})", back_off=True)
    return Ending(state=runs.RUN_STATE_QUEUED, error=str(error), back_off=True)
