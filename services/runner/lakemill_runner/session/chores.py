"""Work on the lake other than building: restoring, dropping, compacting and sweeping."""

from lakemill.tables import RESERVED_PREFIX, Table, identifier
from lakemill.v1.session_pb2 import Compact, Drop, Restore, Sweep
from lakemill_runner.names import epoch_of, lease_table, loads_table
from lakemill_runner.session import ducklake
from lakemill_runner.session.work import Work


def restore(work: Work, request: Restore) -> None:
    """Gives a table or view, and its processed load ids, the state that they had at a snapshot."""
    lake, snapshot = work.lake, request.snapshot
    tables = [target := Table.of(request.target), loads_table(target)]
    before, now = lake.find(tables, snapshot), lake.find(tables, lake.current_snapshot())
    for table in tables:
        if not (old := before.get(table)):
            if table in now:
                work.drop(now[table])
            continue
        if old.is_view:
            work.create_view(table, lake.view_sql(old, snapshot), now.get(table))
        else:
            rows = work.create_table(table, f"FROM {ducklake.at_snapshot(table, snapshot)}", now.get(table))
            work.outcome.rows += rows if table == target else 0
        comment, column_comments = lake.comments(old, snapshot)
        work.comment(table, old.is_view, comment or None, column_comments)
    work.outcome.wrote = target in before


def drop(work: Work, request: Drop) -> None:
    for each in request.objects:
        work.drop(each)
    for schema in request.schemas:
        work.run(f"DROP SCHEMA IF EXISTS {identifier(schema)}")


def compact(work: Work, request: Compact) -> None:
    work.write(f"DELETE FROM {lease_table(request.epoch).sql}")
    _compact(work, _with_loads({Table.of(name) for name in request.tables}) & work.lake.fragmented())


def sweep(work: Work, request: Sweep) -> None:
    """The upkeep of the whole lake."""
    lake, upkeep = work.lake, request.upkeep
    _compact(work, {t for t in lake.fragmented() if t.schema != RESERVED_PREFIX} - set(map(Table.of, upkeep.owned)))
    keep_from = lake.oldest_needed(request.retention_seconds)
    if upkeep.HasField("keep_after_snapshot"):
        keep_from = min(keep_from, upkeep.keep_after_snapshot)
    for each in lake.own_tables(lake.current_snapshot()):
        epoch = epoch_of(each.schema, each.name)
        # A young one may belong to a slot that is newer than the list.
        if epoch and epoch.slot not in upkeep.slots and each.created <= keep_from:
            work.drop(each)
    for statement in lake.expire_sql(before=keep_from):
        work.note(f"expired {len(work.run(statement))} snapshots")
    if removed := sum(len(work.run(each)) for each in ducklake.remove_files_sql(request.file_age_seconds)):
        work.note(f"removed {removed} files")


def _with_loads(tables: set[Table]) -> set[Table]:
    return tables | {loads_table(table) for table in tables}


def _compact(work: Work, tables: set[Table]) -> None:
    for table in sorted(tables, key=str):
        if [row for statement in ducklake.compact_sql(table) for row in work.run(statement)]:
            work.note(f"compacted {table}")
