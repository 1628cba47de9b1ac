"""Does the exports of committed steps. A build record keeps them as due until they have succeeded."""

from collections.abc import Sequence

from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.exports_pb2 import Export
from lakemill.v1.session_pb2 import FAULT_KIND_FENCED, LeaseSessionRequest, WriteExports
from lakemill_runner.coordinator import results
from lakemill_runner.coordinator.context import RunContext
from lakemill_runner.coordinator.sessions.handles import Session
from lakemill_runner.faults import FaultError


async def export(
    context: RunContext, session: Session, result: runs.StepResult, exports: Sequence[Export], snapshot: int
) -> str:
    """Adds what was done to the step's result. Returns why it failed, if it did, and then they stay due."""
    # The catalog must know of the commit first, or it would take the step for built after it had failed here.
    await context.reporter.flush()
    response = await session.exchange(LeaseSessionRequest(export=WriteExports(exports=exports, snapshot=snapshot)))
    result.notes.extend(response.outcome.notes)
    result.statements.extend(response.outcome.statements)
    if response.fault.kind == FAULT_KIND_FENCED:
        raise FaultError(response.fault)
    if response.HasField("fault"):
        return f"its tables are committed, but its export failed and stays due: {results.explain(response.fault)}"
    for record in context.records.values():
        if record.model == result.model and record.due_exports:
            record.ClearField("due_exports")
            context.reporter.next.records.append(record)
    context.reporter.steps([result])
    return ""


async def resume(context: RunContext, session: Session) -> None:
    """An earlier attempt may have ended between a step's commit and its exports."""
    built = {each.model: each for each in context.assignment.run.steps if each.state == runs.STEP_STATE_BUILT}
    due = [record for record in context.records.values() if record.due_exports and record.model in built]
    for record in due:
        result = built[record.model]
        if error := await export(context, session, result, list(record.due_exports), record.commit_snapshot):
            result.state, result.error = runs.STEP_STATE_FAILED, error
            context.reporter.steps([result])
