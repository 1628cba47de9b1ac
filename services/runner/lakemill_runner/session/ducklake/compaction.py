"""DuckLake's functions for compacting tables, and what needs them."""

from lakemill.tables import Table, literal
from lakemill_common.lake import Lake
from lakemill_common.lake_settings import ALIAS

_FRAGMENTED = """
select table_id from ducklake_data_file where end_snapshot is null group by 1 having count(*) > 1
union select table_id from ducklake_delete_file where end_snapshot is null
"""
_INLINED = """
select table_id from ducklake_inlined_data_tables where pg_relation_size(to_regclass(table_name)) > 0
union select substring(relname from '[0-9]+')::bigint from pg_class
where relname ~ '^ducklake_inlined_delete_[0-9]+$' and pg_table_is_visible(oid) and pg_relation_size(oid) > 0
"""


def fragmented(lake: Lake) -> set[Table]:
    """Lists the tables that compaction might help."""
    return _tables(lake, _FRAGMENTED)


def with_inlined_rows(lake: Lake) -> set[Table]:
    """Lists the tables that may have rows or deletes in Postgres, written by a client that inlined them."""
    return _tables(lake, _INLINED)


def flush_sql(table: Table) -> str:
    where = f"schema_name => {literal(table.schema)}, table_name => {literal(table.name)}"
    return f"CALL ducklake_flush_inlined_data('{ALIAS}', {where})"


def compact_sql(table: Table) -> list[str]:
    where = f"'{ALIAS}', {literal(table.name)}, schema => {literal(table.schema)}"
    return [
        f"CALL ducklake_rewrite_data_files({where}, delete_threshold => 0.1)",
        f"CALL ducklake_merge_adjacent_files({where})",
    ]


def _tables(lake: Lake, ids: str) -> set[Table]:
    rows = lake.metadata(
        "select schema_name, table_name from ducklake_table t join ducklake_schema s using (schema_id) "
        f"where t.end_snapshot is null and s.end_snapshot is null and table_id in ({ids})"
    )
    return {Table(*row) for row in rows}
