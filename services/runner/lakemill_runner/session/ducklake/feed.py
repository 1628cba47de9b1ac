"""DuckLake's change feed, which lists the rows that some commits inserted into a table and deleted from it.

It omits no row, but may list a deleted one twice, knows nothing of a table that was replaced or of a column that was
added again, and leaves out the open transaction's own writes.
"""

from lakemill.tables import Table, fold, literal
from lakemill_common.lake import Lake
from lakemill_common.lake_settings import ALIAS


def insertions(table: Table, first: int, last: int) -> str:
    return f"ducklake_table_insertions({_span(table, first, last)})"


def deletions(table: Table, first: int, last: int) -> str:
    return f"ducklake_table_deletions({_span(table, first, last)})"


def is_readable(lake: Lake, snapshot: int) -> bool:
    return bool(lake.metadata(f"select 1 from ducklake_snapshot where snapshot_id = {snapshot}"))


def altered_columns(lake: Lake, table: Table, created: int, after: int) -> set[str]:
    """Returns the folded names of the columns that were added or altered after a snapshot, if only in a field."""
    rows = lake.metadata(
        f"""
        with recursive own as (
            select c.* from ducklake_column c join ducklake_table t using (table_id)
            where t.begin_snapshot = {created} and lower(t.table_name) = lower({literal(table.name)})
        ), altered as (
            select table_id, column_name, parent_column from own
            where begin_snapshot > {after} or end_snapshot > {after}
            union
            select own.table_id, own.column_name, own.parent_column
            from own join altered on (own.table_id, own.column_id) = (altered.table_id, altered.parent_column)
        )
        select column_name from altered where parent_column is null
        """
    )
    return {fold(name) for (name,) in rows}


def _span(table: Table, first: int, last: int) -> str:
    return f"'{ALIAS}', {literal(table.schema)}, {literal(table.name)}, {first}, {last}"
