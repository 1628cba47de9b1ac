"""This module opens the lake in a DuckDB of the caller's own."""

import os

import duckdb

from lakemill.extension_files import extension_file
from lakemill.v1.lake_pb2 import GetAttachSqlRequest
from lakemill_cli.connection import Connection


def connect(
    server: str | None = None,
    *,
    token: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    writable: bool = False,
) -> duckdb.DuckDBPyConnection:
    """Returns a DuckDB connection to the lake, which is read-only unless `writable` is set. Nothing is downloaded.

    The server is found as `Client` finds it. A deployment allows this only to admins, since the connection holds the
    lake's credentials: others read with `Client.query`.
    """
    with Connection(server, token=token, ca_file=ca_file) as catalog:
        attach_sql = catalog.lake.GetAttachSql(GetAttachSqlRequest(writable=writable)).sql
    connection = duckdb.connect()
    for name in ("postgres_scanner", "ducklake", "httpfs", *(["aws"] if "credential_chain" in attach_sql else [])):
        connection.load_extension(extension_file(name))
    # A view then gives the rows that it gives to models and tests.
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    # The local stack does not stop for idleness while it has a connection.
    connection.execute("SET GLOBAL pg_pool_idle_timeout_millis = 0")
    connection.execute(attach_sql)
    return connection
