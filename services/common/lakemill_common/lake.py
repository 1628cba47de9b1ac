"""Opening the lake, and the shapes of its tables."""

import re
from collections.abc import Iterable
from typing import Any

import duckdb

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table, literal
from lakemill.v1.step_pb2 import Column
from lakemill_common.lake_settings import ALIAS, LakeSettings
from lakemill_common.storage import shape_of

# The name under which DuckLake attaches its Postgres database.
METADATA = f"__ducklake_metadata_{ALIAS}"

_OTHER_VERSION = re.compile(r"catalog version is (\S+), but the extension requires version (\d+\.\d+)")
_OTHER_PATH = re.compile(r'does not match existing data path in the catalog "(.*)"\.\n', re.DOTALL)


class Lake:
    """One connection to the lake. DuckDB crashes when two transactions of one instance run DDL at once."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    @classmethod
    def read_only(cls, connection: duckdb.DuckDBPyConnection, settings: LakeSettings) -> "Lake | None":
        """None until a runner has created the lake."""
        try:
            attach(connection, settings, "READ_ONLY", "CREATE_IF_NOT_EXISTS false")
        except duckdb.Error as error:
            if "Existing DuckLake" in str(error):
                return None
            raise
        return cls(connection)

    def metadata(self, postgres_sql: str) -> list[tuple[Any, ...]]:
        """Reads DuckLake's own tables. This ignores the snapshot that a transaction has pinned."""
        query = f"FROM system.main.postgres_query('{METADATA}', {literal(postgres_sql)})"
        return self.connection.execute(query).fetchall()

    def change_metadata(self, postgres_sql: str) -> None:
        """Runs statements in DuckLake's Postgres database. They commit together, apart from any lake transaction."""
        with self.connection.cursor() as cursor:
            cursor.execute(f"CALL system.main.postgres_execute('{METADATA}', {literal(postgres_sql)})")

    def shapes(self, tables: Iterable[Table]) -> dict[Table, list[Column]]:
        """Leaves out what is missing, and views that no longer bind."""
        shapes = {}
        for table in tables:
            try:
                shape = shape_of(self.connection, f"FROM {ALIAS}.{table.sql}")
            except (duckdb.CatalogException, duckdb.BinderException, duckdb.PermissionException):
                continue
            shapes[table] = [Column(name=name, type=str(kind)) for name, kind in shape]
        return shapes


def attach(connection: duckdb.DuckDBPyConnection, settings: LakeSettings, *options: str) -> None:
    """Where DuckLake would advise an option of ATTACH, which no user can set, the error names Lakemill's setting."""
    # An earlier try on this connection may have attached the lake, and lost Postgres just afterwards.
    connection.execute(f"USE memory; DETACH DATABASE IF EXISTS {ALIAS}")
    try:
        for statement in settings.attach_sql(*options):
            connection.execute(statement)
    except duckdb.Error as error:
        if found := _OTHER_VERSION.search(str(error)):
            version, needed = found.groups()
            migrate = "back up its database, then start a runner with LAKEMILL_MIGRATE_LAKE=true"
            advice = migrate if version < needed else "upgrade Lakemill"
            problem = f"the lake is of DuckLake version {version}, and this release reads {needed}: {advice}"
        elif found := _OTHER_PATH.search(str(error)):
            problem = f"the lake keeps its files in {found[1]}, not in {settings.data}: set LAKEMILL_LAKE_DATA to that"
        else:
            raise
        raise LakemillError(Reason.INVALID_ARGUMENT, problem) from None
