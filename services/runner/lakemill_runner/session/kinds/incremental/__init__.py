"""Writes an incremental model: its new rows, or a slice of a range of event time.

Each strategy has the module of its name here, with the function `has_one_row_per_key`. One that tells the new rows from
the whole query also has `batch`.
"""

from lakemill_runner.session.kinds import Rows, StepRun, sql_rows
from lakemill_runner.session.kinds.incremental import backfill, full_query
from lakemill_runner.session.kinds.incremental.building import Build, bring_up_to_date
from lakemill_runner.session.kinds.incremental.microbatch import Microbatches


def write(run: StepRun, rows: Rows = sql_rows) -> bool:
    replaced = _write(run, rows)
    if run.request.checks_full_query and not (run.work.outcome.full or run.request.slice.HasField("progress")):
        full_query.check(run, rows)
    return replaced


def _write(run: StepRun, rows: Rows) -> bool:
    if run.step.incremental.HasField("microbatch"):
        return Microbatches(run, rows).write()
    builds = [Build(run, target, existing) for target, existing in run.targets.items()]
    # A table with no rows has no range to mend. It gets every row, as in any build.
    if run.request.HasField("slice") and (run.request.slice.HasField("progress") or any(b.has_rows() for b in builds)):
        return backfill.write(run, builds, rows)
    return bring_up_to_date(run, builds, rows)
