"""Writes a snapshot model: closes the versions that the source no longer has, and adds those that it has gained."""

from lakemill.tables import Table
from lakemill.v1.step_pb2 import Output
from lakemill_common import versioning
from lakemill_common.storage import Stored
from lakemill_runner.faults import refusal
from lakemill_runner.session.kinds import Rows, StepRun, sql_rows
from lakemill_runner.session.kinds.snapshot import columns
from lakemill_runner.session.kinds.snapshot.versions import Versions, require_unique_source

_SOURCE = "temp.lakemill_source"


def write(run: StepRun, rows: Rows = sql_rows) -> bool:
    with rows(run, False) as queries:
        replaced = [
            _write(run, output, _source(run, sql)) for output, sql in zip(run.step.outputs, queries, strict=True)
        ]
    return any(replaced)


def _source(run: StepRun, sql: str) -> Stored:
    source = run.storable(sql)
    # The planner checks this too, but only for the models that it can bind.
    if objection := versioning.objection(run.step.versioning, (name for name, _ in source.shape)):
        raise refusal(objection)
    if run.step.sql:
        return source
    # Rows that come from code can be read only once, and naming a repeated key takes a second look.
    run.work.stage(_SOURCE, source.sql)
    return Stored(f"FROM {_SOURCE}", source.shape, [])


def _write(run: StepRun, output: Output, source: Stored) -> bool:
    """Returns whether it replaced the table."""
    work, config, target = run.work, run.step.versioning, Table.of(output.target)
    existing = run.targets[target]
    if not existing or existing.is_view or run.request.full_refresh:
        work.outcome.rows += work.create_table(target, versioning.first_versions(config, source.sql), existing)
        work.outcome.wrote = work.outcome.full = True
        require_unique_source(work, config, target.sql)
        return True
    fitted = columns.fit(work, config, target, source)
    versions = Versions(work, config, target, fitted)
    if not run.request.is_intact:
        versions.review()
    versions.update()
    return fitted.replaced
