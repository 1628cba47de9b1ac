"""How DuckLake partitions and sorts a table's files: reading that from its metadata, and setting it."""

from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.step_pb2 import TableLayout
from lakemill_common.lake import Lake
from lakemill_runner.session.ducklake import alive


def stored(lake: Lake, table: Table, snapshot: int) -> TableLayout | None:
    """Returns None for a table that was neither partitioned nor sorted at that lake snapshot."""
    chosen = (
        "i.table_id in (select table_id from ducklake_table t join ducklake_schema s using (schema_id) "
        f"where lower(schema_name) = lower({literal(table.schema)}) "
        f"and lower(table_name) = lower({literal(table.name)}) "
        f"and {alive('t', snapshot)} and {alive('s', snapshot)}) and {alive('i', snapshot)}"
    )
    partitions = lake.metadata(
        "select transform, column_name from ducklake_partition_info i "
        "join ducklake_partition_column using (partition_id, table_id) "
        "join ducklake_column c using (table_id, column_id) "
        f"where {chosen} and {alive('c', snapshot)} order by partition_key_index"
    )
    orders = lake.metadata(
        "select expression, sort_direction, replace(null_order, '_', ' ') from ducklake_sort_info i "
        f"join ducklake_sort_expression using (sort_id, table_id) where {chosen} order by sort_key_index"
    )
    if not (partitions or orders):
        return None
    return TableLayout(
        partitioned_by=[_partition_sql(transform, identifier(column)) for transform, column in partitions],
        sorted_by=[" ".join(order) for order in orders],
    )


def are_alike(one: TableLayout | None, other: TableLayout) -> bool:
    """DuckLake keeps a sort key as DuckDB prints it, with quotes only where they are needed."""

    def plain(layout: TableLayout) -> list[list[str]]:
        return [[fold(key).replace('"', "") for key in keys] for keys in (layout.partitioned_by, layout.sorted_by)]

    return plain(one or TableLayout()) == plain(other)


def partition_sql(table: Table, layout: TableLayout) -> str:
    return f"ALTER TABLE {table.sql} SET PARTITIONED BY ({', '.join(layout.partitioned_by)})"


def sort_sql(table: Table, layout: TableLayout) -> str:
    return f"ALTER TABLE {table.sql} SET SORTED BY ({', '.join(layout.sorted_by)})"


def _partition_sql(transform: str, column: str) -> str:
    if transform == "identity":
        return column
    return f"{transform.removesuffix(')')}, {column})" if transform.startswith("bucket(") else f"{transform}({column})"
