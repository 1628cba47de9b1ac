"""When a source was last loaded."""

from lakemill.tables import Table
from lakemill.v1.step_pb2 import Step
from lakemill_runner.faults import refusal
from lakemill_runner.session.unit_of_work import UnitOfWork


def measure(work: UnitOfWork, step: Step) -> None:
    if query := step.freshness.loaded_at_sql:
        loaded = work.value(f"SELECT max(#1::TIMESTAMPTZ) FROM (\n{query}\n)")
    else:
        # The check of a table that the project builds has no output.
        source = Table.of(step.outputs[0].target if step.outputs else step.inputs[-1])
        if not (loaded := work.lake.last_written(source)):
            raise refusal(f"{source} is not a table of the lake: load it, or give it a `loaded_at_field`")
    if loaded:
        work.outcome.loaded_time.FromDatetime(loaded)
