"""Walks the graph of a build, test or freshness run."""

import asyncio

from lakemill.hooks import RUN_END
from lakemill.tables import Table
from lakemill.v1.runs_pb2 import RUN_STATE_FAILED, RUN_STATE_QUEUED, RUN_STATE_SUCCEEDED
from lakemill.v1.workers_pb2 import Ending
from lakemill_runner.coordinator.context import RunContext
from lakemill_runner.coordinator.execution import exports
from lakemill_runner.coordinator.execution.executor import Executor
from lakemill_runner.coordinator.execution.progress import Progress
from lakemill_runner.coordinator.sessions.handles import Session
from lakemill_runner.faults import refusal

_NAMED_FAILURES = 5


async def build(context: RunContext, session: Session) -> Ending:
    if left := context.assignment.drop:
        raise refusal(f"the environment still holds {Table.of(left[0])} from another edit: build it again to clear it")
    await exports.resume(context, session)
    steps = context.assignment.snapshot.steps
    progress = Progress(context, [step for step in steps if step.model != RUN_END])
    async with asyncio.TaskGroup() as executors:
        executors.create_task(Executor(progress, session).run())
        for _ in range(progress.options.threads - 1):
            executors.create_task(Executor(progress, None).run())
    failed = progress.failed
    if progress.walk.is_finished and (last := [step for step in steps if step.model == RUN_END]):
        await context.reporter.flush()  # Its templates get the results from the catalog.
        await Executor(progress := Progress(context, last), await context.lease(context.opening())).run()
        failed = list(dict.fromkeys([*failed, *progress.failed]))
    if not progress.walk.is_finished:
        return Ending(state=RUN_STATE_QUEUED)
    if not failed:
        return Ending(state=RUN_STATE_SUCCEEDED)
    more = f" and {len(failed) - _NAMED_FAILURES} more" if len(failed) > _NAMED_FAILURES else ""
    return Ending(state=RUN_STATE_FAILED, error=f"{', '.join(failed[:_NAMED_FAILURES])}{more} failed")
