"""Finds out whether a step's table is still right after its inputs have gained columns.

Nothing is concluded from the edit, since a new column can change the rows: it may unnest a list, or join a GROUP BY
ALL. The step's queries must have the same plan as before, and the columns that they scan the same values.
"""

from collections.abc import Mapping, Sequence

import duckdb

from lakemill.step_sql import reads_hidden_columns, sql_fields
from lakemill.tables import Table, identifier, literal
from lakemill.v1.refresh_pb2 import RefreshInput
from lakemill.v1.reuse_pb2 import AddedColumns
from lakemill.v1.step_pb2 import Column
from lakemill_common import doubles
from lakemill_common.storage import shape_of
from lakemill_runner.session.added_columns.plans import pruned_plans
from lakemill_runner.session.checksums import can_tell_apart, checksum
from lakemill_runner.session.ducklake import WritableLake, at_snapshot, past
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.refresh.inputs import Inputs
from lakemill_runner.session.refresh.workspace import Workspace


def is_unaffected(space: Workspace, run: StepRun) -> bool:
    asked, work = run.request.added_columns, run.work
    if (earlier_names := _to_compare(work.lake, asked)) is None:
        return False
    queries = [each.sql for each in sql_fields(run.step) if each.path[0] not in ("tests", "hooks")]
    now, since = _as_they_are(space, run), asked.inputs.sources[0].since
    if any(map(reads_hidden_columns, (*queries, *(each.view_sql for each in now)))):
        return False
    # A transaction sees its own writes even in the past of a table, so another connection reads that.
    with work.lake.connection.cursor() as cursor:
        before = [each for each in now if Table.of(each.name) not in earlier_names]
        for table, earlier in earlier_names.items():
            if was := _as_it_was(work.lake, cursor, earlier, asked.read_snapshot, since):
                # The step's queries use the one name, and production's views the other.
                before += (
                    RefreshInput(name=x.message, view_sql=was.view_sql, columns=was.columns) for x in {table, earlier}
                )
        old, new = pruned_plans(queries, (before, now), asked.schema_prefix, work.database.settings.current)
        if not (old and new and old.trees == new.trees):
            return False
        for table in filter(earlier_names.__contains__, new.scans):
            columns, in_order = new.scans[table], table in map(Table.of, asked.in_order)
            if not all(map(can_tell_apart, columns.values())):
                return False
            past_rows = _summary(at_snapshot(earlier_names[table], since), columns, in_order)
            with work.database.wary_of_bounds(past_rows):
                as_it_was = cursor.execute(past_rows).fetchall()
            if as_it_was != work.run(_summary(table.sql, columns, in_order)):
                return False
    return True


def _to_compare(lake: WritableLake, asked: AddedColumns) -> dict[Table, Table] | None:
    """Returns each source that may differ, with the name under which the last build read it. None spells doubt."""
    sources, prefix = {Table.of(each.name): each for each in asked.inputs.sources}, asked.schema_prefix
    read, since, original = asked.read_snapshot, asked.inputs.sources[0].since, Table.of(asked.original)
    if not past.is_complete(lake, since - 1):
        return None
    if not asked.HasField("original"):
        return {table: table for table, x in sources.items() if x.is_written or x.changes or x.created > x.since}
    moved = {x: Table(x.schema.removeprefix(prefix), x.name) for x in sources if x.schema.startswith(prefix)}
    return moved if past.are_untouched(lake, {original, *sources} - moved.keys(), read, since) else None


def _as_they_are(space: Workspace, run: StepRun) -> Sequence[RefreshInput]:
    task = run.request.added_columns.inputs
    described = Inputs(run.work, space, task).question("").inputs
    # The lake keeps a view as DuckDB prints it, and that may have another plan than the text that it was made from.
    for view in (
        each for each, source in zip(described, task.sources, strict=True) if source.is_written and each.view_sql
    ):
        given = literal(doubles.spelt_out(view.view_sql))
        view.view_sql = run.work.value(f"SELECT json_deserialize_sql(json_serialize_sql({given}))")
    return described


def _as_it_was(
    lake: WritableLake, cursor: duckdb.DuckDBPyConnection, table: Table, read: int, since: int
) -> RefreshInput | None:
    """Describes a table or a view as the last build saw it, if the lake can still show it so."""
    if not (found := lake.find([table], since).get(table)) or read < found.created < since:
        return None
    if found.is_view:
        return RefreshInput(view_sql=lake.view_sql(found, since).removeprefix("AS "))
    if not past.is_as_committed(lake, found, read, since):
        return None
    shape = shape_of(cursor, f"FROM {at_snapshot(table, since)}")
    return RefreshInput(columns=[Column(name=name, type=str(kind)) for name, kind in shape])


def _summary(rows: str, columns: Mapping[str, str], in_order: bool) -> str:
    """Returns a query that gives the same for two tables only if these columns of theirs are equal."""
    values = [("row_number() OVER ()", "BIGINT")] * in_order + [(identifier(x), kind) for x, kind in columns.items()]
    named = ", ".join(f"{sql} AS v{number}" for number, (sql, _) in enumerate(values)) or "0"
    total = checksum((f"v{number}", kind) for number, (_, kind) in enumerate(values))
    return f"SELECT count(*), {total} FROM (SELECT {named} FROM {rows})"
