"""Carries out `renamed_from`, in the step's transaction and before its model runs."""

from lakemill.kinds import kind_of
from lakemill.tables import Table, fold, identifier
from lakemill.v1.session_pb2 import RunStep
from lakemill.v1.step_pb2 import Output
from lakemill_runner.faults import refusal
from lakemill_runner.names import loads_table, state_tables
from lakemill_runner.session.unit_of_work import UnitOfWork


def carry_over(work: UnitOfWork, request: RunStep) -> None:
    """Gives the step's tables, and then their columns, the names that they have now."""
    for move in request.moves:
        old, new = Table(move.source.schema, move.source.name), Table.of(move.target)
        if move.keeps_rows:
            _move(work, old, new)
        else:
            work.drop(move.source)
        companions = [loads_table(old), *state_tables(old)]
        for table, found in work.lake.find(companions, work.lake.current_snapshot()).items():
            if move.keeps_rows and table == loads_table(old):
                _move(work, table, loads_table(new))
            else:
                work.drop(found)
        work.outcome.wrote = True
        work.note(f"renamed from {old}")
    if kind_of(request.step).holds_history and (request.build or request.comment) and not request.full_refresh:
        tables = {Table(each.schema, each.name) for each in request.existing if not each.is_view}
        for output in request.step.outputs:
            if Table.of(output.target) in tables:
                rename_columns(work, output)


def rename_columns(work: UnitOfWork, output: Output) -> None:
    table, renamed = Table.of(output.target), [column for column in output.columns if column.renamed_from]
    stored = {fold(name) for name, _ in work.shape(f"FROM {table.sql}")} if renamed else ()
    for column in (column for column in renamed if fold(column.renamed_from) in stored):
        old, new = identifier(column.renamed_from), identifier(column.name)
        if fold(column.name) in stored:
            _merge(work, table, old, new)
        else:
            work.run(f"ALTER TABLE {table.sql} RENAME COLUMN {old} TO {new}")
        work.outcome.wrote = True
        work.note(f"the column {new} was renamed from {old}")


def _move(work: UnitOfWork, old: Table, new: Table) -> None:
    if fold(old.schema) == fold(new.schema):
        work.run(f"ALTER TABLE {old.sql} RENAME TO {identifier(new.name)}")
    else:
        # DuckLake has no rename across schemas.
        work.create_table(new, f"FROM {old.sql}")
        work.run(f"DROP TABLE {old.sql}")


def _merge(work: UnitOfWork, table: Table, old: str, new: str) -> None:
    """A build that came before `renamed_from` has added the new column beside the old."""
    value = f"cast_to_type({old}, {new})"
    is_kept = f"cast_to_type(coalesce({new}, {value}), {old}) = {old}"
    if work.run(f"SELECT 1 FROM {table.sql} WHERE NOT ({is_kept}) LIMIT 1"):
        raise refusal(
            f"{table} has both {old} and {new}, and merging them would lose values of {old}. "
            "Remove `renamed_from` to keep both columns"
        )
    work.write(f"UPDATE {table.sql} SET {new} = {value} WHERE {new} IS NULL AND {old} IS NOT NULL")
    work.run(f"ALTER TABLE {table.sql} DROP COLUMN {old}")
