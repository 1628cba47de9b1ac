"""Copies a table of the lake without reading its rows, by giving its Parquet files a second name.

Two tables must never list one file, since DuckLake deletes it with the first of them. A hard link is a file of its own
in that respect, and the lake's files never change.
"""

import os
import re
import secrets
import time
import uuid
from pathlib import Path

from lakemill.tables import Table, literal
from lakemill.v1.session_pb2 import LakeObject
from lakemill_common.lake_settings import ALIAS
from lakemill_runner.session.ducklake import WritableLake, alive, compaction, past

# DuckLake works out the right bounds for these when it registers a file. Those of a BLOB it gets wrong.
_REGISTERED_RIGHTLY = re.compile(
    r"boolean|u?int(8|16|32|64)|float(32|64)|decimal\(\d+, ?\d+\)|varchar|json|uuid|date|time|timestamp(tz|_s|_ns)?"
)
# DuckLake makes up another name for the folder of any other schema or table.
_FOLDER_NAME = re.compile(r"[\w-]+", re.ASCII)


def link_files(lake: WritableLake, source: LakeObject, snapshot: int, target: Table) -> list[str]:
    """Links the files that the source had at a lake snapshot into the target's folder, and returns the new paths.

    There are none where the files alone do not give the rows, or the storage has no hard links.
    """
    if not lake.folder or not all(map(_FOLDER_NAME.fullmatch, (target.schema, target.name))):
        return []
    folder, links = Path(lake.folder, target.schema, target.name), list[str]()
    try:
        for file in _whole_files(lake, source, snapshot):
            folder.mkdir(parents=True, exist_ok=True)
            os.link(file, link := folder / _new_name())
            links.append(str(link))
            link.touch()  # Upkeep spares the files of an open transaction only because they are young.
    except OSError:
        for path in links:
            Path(path).unlink()
        return []
    return links


def register_sql(target: Table, path: str) -> str:
    where = f"'{ALIAS}', {literal(target.name)}, {literal(path)}, schema => {literal(target.schema)}"
    return f"CALL system.main.ducklake_add_data_files({where}, hive_partitioning => false)"


def _whole_files(lake: WritableLake, source: LakeObject, snapshot: int) -> list[str]:
    """Returns the table's files in the order of their rows, if each has just the table's columns and no deleted row."""
    is_own = f"table_id = {past.table_id(lake, source, snapshot)} and {alive('o', snapshot)}"
    columns = lake.metadata(
        f"select column_name, column_id, column_type from ducklake_column o where {is_own} order by column_order"
    )
    names = lake.metadata(
        "select substring(path from '[^/]*$'), partition_id is null and encryption_key is null "
        f"from ducklake_data_file o where {is_own} order by data_file_id"
    )
    where = f"'{ALIAS}', {literal(source.name)}, schema => {literal(source.schema)}, snapshot_version => {snapshot}"
    listed = lake.connection.execute(f"SELECT data_file, delete_file FROM ducklake_list_files({where})").fetchall()
    paths = {Path(path).name: path for path, deletes in listed if not deletes and "://" not in path}
    if (
        not all(_REGISTERED_RIGHTLY.fullmatch(kind) for _, _, kind in columns)
        or not all(may_link and name.startswith("ducklake-") and name in paths for name, may_link in names)
        or Table(source.schema, source.name) in compaction.with_inlined_rows(lake)
    ):
        return []
    files, fields = [paths[name] for name, _ in names], [(name, number) for name, number, _ in columns]
    # A file is registered by the names of its columns, and may be older than a change to them.
    stored = "SELECT name, field_id FROM parquet_schema({}) WHERE type IS NOT NULL"
    is_current = all(lake.connection.execute(stored.format(literal(file))).fetchall() == fields for file in files)
    return files if is_current else []


def _new_name() -> str:
    """As DuckLake's own, it holds a version 7 UUID: upkeep tells by that which files a failed run has left."""
    number = time.time_ns() // 10**6 << 80 | 7 << 76 | secrets.randbits(76)
    return f"ducklake-{uuid.UUID(int=number)}.parquet"
