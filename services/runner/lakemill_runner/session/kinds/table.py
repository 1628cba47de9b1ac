"""Writes a table, by a refresh if the step has one, and otherwise all of it anew."""

from lakemill.tables import Table
from lakemill.v1.session_pb2 import LakeObject
from lakemill_common.storage import is_plain
from lakemill_runner.session.kinds import Rows, StepRun, sql_rows


def write(run: StepRun, rows: Rows = sql_rows) -> bool:
    return run.refresh(run) if run.refresh else rebuild(run, rows)


def rebuild(run: StepRun, rows: Rows = sql_rows) -> bool:
    outcome = run.work.outcome
    with rows(run, False) as queries:
        for (target, existing), sql in zip(run.targets.items(), queries, strict=True):
            outcome.rows += create(run, target, sql, existing)
    outcome.wrote = outcome.full = True
    return True


def create(run: StepRun, target: Table, sql: str, existing: LakeObject | None) -> int:
    """Stores what a query gives in the place of the step's table, and returns how many rows."""
    # Binding the query first would add 7% to a small model, so the plan is trusted, and the table checked.
    if run.step.is_plain and not run.quirks:
        rows = run.work.create_table(target, sql, existing)
        if is_plain(shape := run.work.columns_of(target)):
            run.work.note_columns(shape)
            return rows
        existing = None
    return run.work.create_table(target, run.storable(sql).sql, existing)
