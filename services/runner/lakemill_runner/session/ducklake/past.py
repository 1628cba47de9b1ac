"""What DuckLake's metadata tells of a table as it was, also once it has been replaced or dropped."""

from collections.abc import Collection

from lakemill.tables import Table
from lakemill.v1.session_pb2 import LakeObject
from lakemill_common.lake import Lake
from lakemill_runner.session.ducklake import WritableLake, named


def table_id(lake: Lake, table: LakeObject, snapshot: int) -> int:
    [(found,)] = lake.metadata(f"select o.table_id from ducklake_table o {named(table, 'table', snapshot)}")
    return int(found)


def is_complete(lake: Lake, after: int) -> bool:
    """Whether no later lake snapshot has expired."""
    [(count, last)] = lake.metadata(
        f"select count(*), coalesce(max(snapshot_id), {after}) from ducklake_snapshot where snapshot_id > {after}"
    )
    return bool(count == last - after)


def are_untouched(lake: WritableLake, tables: Collection[Table], read: int, committed: int) -> bool:
    """Whether these tables and views are still as a transaction saw them. Its own commit does not count."""
    now = lake.find(tables, lake.current_snapshot(), changes_after=read) if tables else {}
    moments = (moment for found in now.values() for moment in (found.created, *found.changes))
    return len(now) == len(tables) and all(x <= read or x == committed for x in moments) and is_complete(lake, read)


def is_as_committed(lake: Lake, table: LakeObject, read: int, committed: int) -> bool:
    """Whether the table, at the lake snapshot that a transaction committed, shows just what that one saw of it.

    Another client may have written it since the transaction began to read. A later write counts too, since DuckLake
    may date a delete from the start of its transaction, and so take rows from the table's past.
    """
    written = f"(inserted_into_table|deleted_from_table|inlined_[a-z]+):{table_id(lake, table, committed)}(,|$)"
    others = f"snapshot_id > {read} and snapshot_id <> {committed} and changes_made ~ '{written}'"
    is_replaced = read < table.created < committed
    return not (is_replaced or lake.metadata(f"select 1 from ducklake_snapshot_changes where {others} limit 1"))
