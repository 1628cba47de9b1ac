"""The rules that guard the rows which an incremental model keeps from earlier runs."""

from lakemill.kinds import kind_of, materialized_as
from lakemill.tables import Table
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import BuildRecord


def threat_to_history(step: Step, record: BuildRecord, full_refresh: bool) -> str:
    """Says why the step may not replace the table of this record. It is empty if it may."""
    if not materialized_as(record.materialization).holds_history or kind_of(step).holds_history:
        return ""
    if step.always_full_refresh or (full_refresh and record.may_drop_history):
        return ""
    way = (
        f"build it with `--full-refresh --select {step.model}`"
        if record.may_drop_history
        else "first build it as incremental without `full_refresh: false`, or set `full_refresh: true`"
    )
    return (
        f"{Table.of(record.target)} holds rows of earlier runs, which would be lost now that its model is no longer "
        f"incremental. To keep them, set `materialized: incremental` again; to drop them, {way}"
    )
