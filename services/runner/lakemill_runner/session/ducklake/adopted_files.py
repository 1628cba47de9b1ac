"""Lets another engine write Parquet files into the lake's folder, and makes them a table's own without a copy."""

import re
import time
import uuid
from dataclasses import dataclass

from lakemill.tables import Table, literal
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


@dataclass(frozen=True)
class WrittenRows:
    """The rows of a model, as the Parquet files in one such folder."""

    folder: str
    # They are only those of an incremental model's batch, so its watermark has been applied.
    is_narrowed: bool = False

    @property
    def sql(self) -> str:
        return f"FROM read_parquet({files_in(self.folder)}, hive_partitioning = false)"

    def adopt_sql(self, table: Table) -> str:
        options = f"schema => {literal(table.schema)}, allow_missing => true, hive_partitioning => false"
        return f"CALL ducklake_add_data_files('{ALIAS}', {literal(table.name)}, {files_in(self.folder)}, {options})"
