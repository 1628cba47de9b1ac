"""Work on the lake other than building: restoring, dropping, compacting and sweeping."""

from collections.abc import Callable
from datetime import UTC

import duckdb

from lakemill.errors import LakemillError
from lakemill.tables import RESERVED_PREFIX, Table, identifier
from lakemill.v1.session_pb2 import FAULT_KIND_REPLAY, Compact, Drop, Restore, Sweep
from lakemill_runner.names import epoch_of, fence_table, files_table, is_state, lists_files, loads_table, state_tables
from lakemill_runner.session import disk, ducklake
from lakemill_runner.session.diagnosis import diagnose
from lakemill_runner.session.ducklake import compaction, history, table_layout, unused_files
from lakemill_runner.session.unit_of_work import UnitOfWork


def restore(work: UnitOfWork, request: Restore) -> None:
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
            work.layouts[table] = table_layout.stored(lake, table, snapshot)
            rows = work.create_table(table, f"FROM {ducklake.at_snapshot(table, snapshot)}", now.get(table))
            work.outcome.rows += rows if table == target else 0
        comment, column_comments = lake.comments(old, snapshot)
        work.comment(table, old.is_view, comment or None, column_comments)
    # The next build is a full one, and makes them again.
    for state in lake.find(state_tables(target), lake.current_snapshot()).values():
        work.drop(state)
    work.drop_staged()
    work.outcome.wrote = target in before


def drop(work: UnitOfWork, request: Drop) -> None:
    for each in request.objects:
        work.drop(each)
    for schema in request.schemas:
        work.run(f"DROP SCHEMA IF EXISTS {identifier(schema)}")


def compact(work: UnitOfWork, request: Compact) -> None:
    work.write(f"DELETE FROM {fence_table(request.epoch).sql}")
    tables = set(map(Table.of, request.tables))
    tables |= {loads_table(table) for table in tables}
    _compact(work, tables.__contains__)


def sweep(work: UnitOfWork, request: Sweep) -> None:
    """Does the upkeep of the whole lake."""
    lake, known = work.lake, request.upkeep
    owned = set(map(Table.of, known.owned))
    _compact(work, lambda table: table.schema != RESERVED_PREFIX and table not in owned)
    keep_from = history.oldest_needed(lake, request.retention_seconds)
    if is_early := request.HasField("free_before"):
        keep_from = max(keep_from, history.last_before(lake, request.free_before.ToDatetime(UTC)))
    wanted = keep_from
    if known.HasField("keep_after_snapshot"):
        keep_from = min(keep_from, known.keep_after_snapshot)
    keep_from = history.seen_by_all(lake, keep_from)
    in_use = {state for table in owned for state in state_tables(table)}
    in_use |= {files_table(Table(each.schema, each.name)) for each in lake.state(lake.current_snapshot()).objects}
    for each in lake.own_tables(lake.current_snapshot()):
        epoch, table = epoch_of(each.schema, each.name), Table(each.schema, each.name)
        serves_a_table = is_state(table) or lists_files(table)
        is_orphan = epoch.slot not in known.slots if epoch else serves_a_table and table not in in_use
        # A young one may belong to a slot that is newer than the list.
        if is_orphan and each.created <= keep_from:
            work.drop(each)
    for statement in history.expire_sql(lake, keep_from, request.retention_seconds):
        work.note(f"expired {len(work.run(statement))} snapshots")
    if is_early and not (history.release_files(lake) and keep_from == wanted):
        work.note("some history stays for a run, a backup or a client's transaction: try again when it has ended")
    if removed := unused_files.remove(lake, request.file_age_seconds, known.run_times):
        work.note(f"removed {removed} files")


def _compact(work: UnitOfWork, is_due: Callable[[Table], bool]) -> None:
    """Compacts each table by itself, so that one that is busy or broken does not hold up the rest."""
    inlined = compaction.with_inlined_rows(work.lake)
    for table in sorted(filter(is_due, inlined | compaction.fragmented(work.lake)), key=str):
        flush = [compaction.flush_sql(table)] if table in inlined else []
        try:
            with disk.watching(work.lake, work.scratch, writes_lake=True):
                if [row for statement in (*flush, *compaction.compact_sql(table)) for row in work.run(statement)]:
                    work.note(f"compacted {table}")
        except LakemillError:
            work.note("the disk is too full to compact tables")
        except duckdb.Error as error:
            fault = diagnose(error)
            if fault.ends_session:
                raise
            # A table that another client is writing is left for the next time.
            if fault.kind != FAULT_KIND_REPLAY:
                work.outcome.failures.append(f"cannot compact {table}: {fault.message}")
