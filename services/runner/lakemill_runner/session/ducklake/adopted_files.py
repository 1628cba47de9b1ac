"""Lets another engine write Parquet files into the lake's folder, and makes them a table's own without a copy."""

import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from lakemill.tables import Table, identifier, literal
from lakemill_common.lake_settings import ALIAS

# Matches a path within a folder of `new_folder`, in Python and in Postgres. The group is when the folder was named.
IN_OWN_FOLDER = "/lakemill-([0-9]{13})-[0-9a-f]{32}/"
# Finds all the files in such folders, from the lake's data path.
OWN_FOLDERS = "*/*/lakemill-*/**"


def new_folder(data_path: str, table: Table) -> str:
    """Names a folder beside the table's other files. Upkeep removes whatever in it no table has taken over."""
    schema, name = (re.sub(r"[^\w-]", "_", part, flags=re.ASCII) for part in (table.schema, table.name))
    return f"{data_path}{schema}/{name}/lakemill-{time.time_ns() // 10**6}-{uuid.uuid4().hex}/"


def files_in(folder: str) -> str:
    return literal(f"{folder}*.parquet")


def copy_sql(query: str, folder: str) -> str:
    """Returns the statement by which DuckDB puts rows into such a folder, for the other engine to read."""
    options = "FORMAT parquet, FILE_SIZE_BYTES '256MB', FILENAME_PATTERN '{uuid}'"
    return f"COPY (\n{query}\n) TO {literal(folder.rstrip('/'))} ({options})"


class Engine(Protocol):
    """The engine that wrote some rows. It writes them again if they must change, so that DuckDB need not."""

    def pick(self, rows: "WrittenRows", query: str) -> "WrittenRows":
        """Keeps what `query` gives, which may only filter `rows.sql` and leave out columns."""

    def keep_stored_values(
        self, rows: "WrittenRows", stored: str, key: Sequence[str], kept: Sequence[str]
    ) -> "WrittenRows":
        """Gives each row whose key is in `stored`, which can follow FROM, the values that it has there."""


@dataclass(frozen=True)
class WrittenRows:
    """The rows of a model, as the Parquet files in one such folder."""

    folder: str
    engine: Engine
    # They are only those of an incremental model's batch, so its watermark has been applied.
    is_narrowed: bool = False

    @property
    def sql(self) -> str:
        return f"FROM read_parquet({files_in(self.folder)}, hive_partitioning = false)"

    def positions_sql(self, query: str, names: Sequence[str]) -> str:
        """Returns a query of where the rows stand that `query` takes from `sql`, with the columns of a delete file."""
        # Under other names, no column of the files can hide the two that DuckDB adds.
        aliases = {f"c{number}": identifier(name) for number, name in enumerate(names)}
        own = ", ".join(f"{alias} AS {name}" for alias, name in aliases.items())
        place = "files.filename AS _lakemill_file, files.file_row_number AS _lakemill_row"
        placed = f"SELECT {own}, {place} {self.sql} AS files({', '.join(aliases)})"
        picked = query.replace(self.sql, placed)
        return f"SELECT _lakemill_file AS file_path, _lakemill_row AS pos FROM (\n{picked}\n)"

    def adopt_sql(self, table: Table) -> str:
        options = f"schema => {literal(table.schema)}, allow_missing => true, hive_partitioning => false"
        return f"CALL ducklake_add_data_files('{ALIAS}', {literal(table.name)}, {files_in(self.folder)}, {options})"
