"""Lists the files that hold a table at a lake snapshot, for an engine that reads them without DuckLake."""

from collections import defaultdict
from typing import NamedTuple

from lakemill.tables import Table, identifier, literal
from lakemill_runner.session.ducklake import WritableLake, alive, named


class NotInFilesError(Exception):
    """Says why Parquet files and their lists of deleted positions do not give the table's rows."""


class DataFile(NamedTuple):
    """One Parquet file of a table."""

    path: str
    # Empty if none of its rows is deleted.
    delete_file: str = ""
    # Set if it was registered with the lake, so that its columns go by their names and not by their field ids.
    mapping: int | None = None


class StoredColumn(NamedTuple):
    """One top-level column of a table."""

    field_id: int
    # What a file that is older than the column holds in it, as text.
    default: str | None


class TableFiles(NamedTuple):
    """All that it takes to read a table from its files."""

    files: list[DataFile]
    columns: dict[str, StoredColumn]
    # For each mapping, the field id of each of its files' columns.
    mappings: dict[int, dict[str, int]]


def table_files(lake: WritableLake, table: Table, snapshot: int) -> TableFiles:
    """Raises NotInFilesError."""
    found = lake.find([table], snapshot).get(table)
    if not found or found.is_view:
        raise NotInFilesError("it is a view in DuckDB's SQL")
    [(table_id, folder)] = lake.metadata(
        f"select o.table_id, {_folder()} from ducklake_table o {named(found, 'table', snapshot)}"
    )
    _refuse_inlined_rows(lake, table_id, snapshot)
    listed = lake.metadata(
        f"""
        select f.path, f.path_is_relative, d.path as deletes, d.path_is_relative as is_relative, f.mapping_id,
            coalesce(f.encryption_key, '') = '' and coalesce(d.format, 'parquet') = 'parquet'
        from ducklake_data_file f
        left join ducklake_delete_file d on (d.table_id, d.data_file_id) = (f.table_id, f.data_file_id)
            and {alive("d", snapshot)}
        where f.table_id = {table_id} and {alive("f", snapshot)}
        """
    )
    if not all(is_readable for *_, is_readable in listed):
        raise NotInFilesError("its files are encrypted, or its deletes are not in Parquet")
    files = [
        DataFile(folder * is_relative + path, folder * deletes_are_relative + deletes if deletes else "", mapping)
        for path, is_relative, deletes, deletes_are_relative, mapping, _ in listed
    ]
    return TableFiles(files, _columns(lake, table_id, snapshot), _mappings(lake, files))


def files_as_written(lake: WritableLake, schema: str, prefix: str, snapshot: int) -> dict[str, list[str]]:
    """Returns the files of each table with such a name that one commit has filled and no other has touched.

    Reading those directly spares the queries that DuckLake makes before it first scans a table.
    """
    rows = lake.metadata(
        f"""
        select o.table_name, array_agg({_path("f", _folder())})
        from ducklake_table o join ducklake_schema s using (schema_id) join ducklake_data_file f using (table_id)
        where s.schema_name = {literal(schema)} and starts_with(o.table_name, {literal(prefix)})
            and {alive("s", snapshot)} and {alive("o", snapshot)} and {alive("f", snapshot)}
            and not exists (select from ducklake_delete_file d where d.table_id = o.table_id)
        group by 1 having bool_and(f.begin_snapshot = o.begin_snapshot and f.encryption_key is null)
        """
    )
    return dict(rows)


def _folder() -> str:
    return _path("o", _path("s", "(select value from ducklake_metadata where key = 'data_path')"))


def _path(row: str, parent: str) -> str:
    return f"case when {row}.path_is_relative then {parent} || {row}.path else {row}.path end"


def _refuse_inlined_rows(lake: WritableLake, table_id: int, snapshot: int) -> None:
    inlined = lake.metadata(
        f"select table_name, '{alive('i', snapshot)}' from ducklake_inlined_data_tables where table_id = {table_id} "
        f"union all select to_regclass('ducklake_inlined_delete_{table_id}')::text, 'true'"
    )
    for name, condition in inlined:
        if name and lake.metadata(f"select 1 from {identifier(name)} i where {condition} limit 1"):
            raise NotInFilesError(
                "some of its rows or deletes are kept in Postgres, until the next `lakemill maintain`"
            )


def _columns(lake: WritableLake, table_id: int, snapshot: int) -> dict[str, StoredColumn]:
    rows = lake.metadata(
        f"select column_id, parent_column, column_name, initial_default, {alive('c', snapshot)} "
        f"from ducklake_column c where table_id = {table_id} and begin_snapshot <= {snapshot} order by column_order"
    )
    current = {field_id for field_id, *_, is_alive in rows if is_alive}
    # A file cannot show that a field of a struct was dropped, if another of that name has been added since.
    if any(parent in current and field_id not in current for field_id, parent, *_ in rows):
        raise NotInFilesError("a field within one of its columns was dropped")
    return {
        name: StoredColumn(field_id, default)
        for field_id, parent, name, default, is_alive in rows
        if is_alive and parent is None
    }


def _mappings(lake: WritableLake, files: list[DataFile]) -> dict[int, dict[str, int]]:
    mappings: dict[int, dict[str, int]] = defaultdict(dict)
    used = sorted({file.mapping for file in files if file.mapping is not None})
    for mapping, name, field_id, is_partition in lake.metadata(
        "select mapping_id, source_name, target_field_id, is_partition from ducklake_name_mapping "
        f"where parent_column is null and mapping_id = any(array{used}::bigint[])"
    ):
        if is_partition:
            raise NotInFilesError(f"its column {identifier(name)} is kept in the names of folders")
        mappings[mapping][name] = field_id
    return mappings
