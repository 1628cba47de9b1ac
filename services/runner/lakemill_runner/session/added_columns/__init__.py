"""Finds out whether a step's table is still right after its inputs have gained columns.

Nothing is concluded from the edit, since a new column can change the rows: it may unnest a list, or join a GROUP BY
ALL. The step's queries must have the same plan as before, and the columns that they scan the same values.
"""

import re
from collections.abc import Iterator

import duckdb

from lakemill.step_sql import reads_hidden_columns, sql_fields
from lakemill.tables import Table, identifier, literal
from lakemill.v1.refresh_pb2 import RefreshInput, RefreshSource
from lakemill.v1.step_pb2 import Column
from lakemill_common.storage import shape_of
from lakemill_runner.session.added_columns.plans import Scans, pruned_plans
from lakemill_runner.session.ducklake import WritableLake, at_snapshot, past
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.refresh.inputs import Inputs
from lakemill_runner.session.refresh.workspace import Workspace

# DuckDB gives some different values of other types one hash: 0.0 and -0.0, or a wide decimal's 0 and -1.
_HASHED_WELL = re.compile(
    r"BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|DECIMAL\(([1-9]|1[0-8]),\d+\)|VARCHAR|BLOB|DATE|TIME|TIMESTAMP[\w ]*"
)


def is_unaffected(space: Workspace, run: StepRun) -> bool:
    if not run.request.HasField("added_columns"):
        return False
    asked, work = run.request.added_columns, run.work
    task, read = asked.inputs, asked.read_snapshot
    queries = [each.sql for each in sql_fields(run.step) if each.path[0] not in ("tests", "hooks")]
    now = {Table.of(each.name): each for each in Inputs(work, space, task).question("").inputs}
    if any(map(reads_hidden_columns, (*queries, *(each.view_sql for each in now.values())))):
        return False
    changed = {Table.of(x.name): x for x in task.sources if x.is_written or x.changes or x.created > x.since}
    # The lake keeps a view as DuckDB prints it, and that may have another plan than the text that it was made from.
    for view in (now[table] for table, source in changed.items() if source.is_written and now[table].view_sql):
        view.view_sql = work.value(f"SELECT json_deserialize_sql(json_serialize_sql({literal(view.view_sql)}))")
    # A transaction sees its own writes even in the past of a table, so another connection reads that.
    with work.lake.connection.cursor() as cursor:
        before = {table: each for table, each in now.items() if table not in changed}
        before |= {table: was for table, x in changed.items() for was in _as_it_was(work.lake, cursor, x, read)}
        earlier, later = pruned_plans(queries, before.values(), now.values())
        if not later or earlier != later:
            return False
        for table in filter(changed.__contains__, later.scans):
            checksum = _checksum(later.scans, table, in_order=table in map(Table.of, asked.in_order))
            was = cursor.execute(checksum.format(at_snapshot(table, changed[table].since))).fetchall()
            if was != work.run(checksum.format(table.sql)):
                return False
    return True


def _as_it_was(
    lake: WritableLake, cursor: duckdb.DuckDBPyConnection, source: RefreshSource, read: int
) -> Iterator[RefreshInput]:
    """Describes the source as the last build saw it, if the lake can still show it so."""
    table, since = Table.of(source.name), source.since
    if not past.is_complete(lake, since - 1) or not (found := lake.find([table], since).get(table)):
        return
    if found.is_view and not read < found.created < since:
        yield RefreshInput(name=source.name, view_sql=lake.view_sql(found, since).removeprefix("AS "))
    elif not found.is_view and past.is_as_committed(lake, found, read, since):
        shape = shape_of(cursor, f"FROM {at_snapshot(table, since)}")
        yield RefreshInput(name=source.name, columns=[Column(name=name, type=str(kind)) for name, kind in shape])


def _checksum(scans: Scans, table: Table, in_order: bool) -> str:
    """Returns a query of the scanned columns, with a place for the table."""
    values = [
        identifier(name) + ("" if _HASHED_WELL.fullmatch(kind) else "::VARCHAR") for name, kind in scans[table].items()
    ]
    row = ", ".join(["row_number() OVER ()" if in_order else "0", *values]).replace("{", "{{").replace("}", "}}")
    # A sum does not depend on the order of the rows. The outer hash keeps two changes from cancelling out.
    return f"SELECT count(*), sum(hash(row)) FROM (SELECT hash({row}) AS row FROM {{}})"
