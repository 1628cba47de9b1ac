"""The runs that compact one project's tables, or tend the whole lake."""

from datetime import timedelta
from typing import Any

from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import Compact, Sweep
from lakemill_runner.coordinator.context import RunContext
from lakemill_runner.coordinator.results import fill_in, started
from lakemill_runner.coordinator.sessions.handles import Session
from lakemill_runner.faults import refusal


async def maintain(context: RunContext, session: Session) -> None:
    settings, result = context.settings, started("maintenance", session)
    command: dict[str, Any]
    if context.assignment.slot:
        tables = [record.target for record in context.records.values() if record.write_snapshot]
        command = {"compact": Compact(tables=tables, epoch=context.epoch)}
    else:
        sweep = Sweep(
            upkeep=context.assignment.upkeep,
            retention_seconds=settings.retention_seconds,
            file_age_seconds=settings.file_age_seconds,
        )
        command = {"sweep": sweep}
        if sweep.upkeep.HasField("older_than_seconds"):
            # Counted from the run's start, since the catalog has told it nothing of the runs that began later.
            began = context.assignment.run.start_time.ToDatetime()
            age = min(sweep.upkeep.older_than_seconds, settings.retention_seconds)
            sweep.free_before.FromDatetime(began - timedelta(seconds=age))
    fill_in(result, outcome := (await session.call(**command)).outcome)
    result.error = "\n".join(outcome.failures)
    done = runs.STEP_STATE_BUILT if result.notes else runs.STEP_STATE_UNCHANGED
    result.state = runs.STEP_STATE_FAILED if result.error else done
    context.reporter.steps([result])
    if result.error:
        raise refusal(outcome.failures[0].partition("\n")[0])
