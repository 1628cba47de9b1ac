"""What happens when the model's columns are no longer the table's."""

from duckdb.sqltypes import DuckDBPyType

from lakemill.tables import Table, identifier
from lakemill.v1.step_pb2 import SCHEMA_CHANGE_SYNC_ALL_COLUMNS, Incremental
from lakemill_common.column_rules import ColumnChange
from lakemill_common.storage import exact_cast
from lakemill_runner.faults import refusal
from lakemill_runner.session.unit_of_work import UnitOfWork

Change = ColumnChange[DuckDBPyType]

_RETYPED = "temp.lakemill_retyped"


def described(change: Change) -> str:
    return "; ".join(
        [f"{identifier(name)} ({kind}) was added" for name, kind in change.added]
        + [f"{identifier(name)} was removed" for name in change.removed]
        + [f"{identifier(name)} changed from {was} to {now}" for name, was, now in change.retyped]
    )


def apply(change: Change, work: UnitOfWork, config: Incremental, target: Table) -> Change:
    """Returns the part of the change that was made. One that `on_schema_change` forbids is refused before any write."""
    if change.refused(config):
        rebuild = "remove `full_refresh: false`, then run" if config.keep_history else "run"
        raise refusal(
            f"the columns of {target} would change: {described(change)}. To rebuild the table, {rebuild} this model "
            "with --full-refresh; to keep its rows, set `on_schema_change: sync_all_columns`"
        )
    dropped = change.removed if config.on_schema_change == SCHEMA_CHANGE_SYNC_ALL_COLUMNS else []
    alter(made := ColumnChange(change.added, dropped, change.retyped), work, target)
    if change.removed and not dropped:
        work.note(f"the table keeps {', '.join(change.removed)}, which the model no longer gives")
    return made


def alter(change: Change, work: UnitOfWork, target: Table) -> None:
    """Makes the whole change. A value that does not fit its column's new type fails the step."""
    if change.retyped:
        # ALTER can only widen a type.
        casts = (f"{exact_cast(identifier(n), was, now, n)} AS {identifier(n)}" for n, was, now in change.retyped)
        rows = f"SELECT * REPLACE ({', '.join(casts)}) FROM {target.sql}"
        # Replacing a table that this transaction created deletes its files before the new rows are read from them.
        if work.outcome.wrote:
            work.stage(_RETYPED, rows)
            rows = f"FROM {_RETYPED}"
        work.create_table(target, rows)
    for name, kind in change.added:
        work.run(f"ALTER TABLE {target.sql} ADD COLUMN {identifier(name)} {kind}")
    for name in change.removed:
        work.run(f"ALTER TABLE {target.sql} DROP COLUMN {identifier(name)}")
    if change:
        work.note(described(change))
        work.outcome.wrote = True
