"""This module puts an export in a table of another database, in one transaction.

The session's own DuckDB can attach nothing once it is confined. So the rows go by way of a Parquet file to a second
one, which runs only the statements that are written here.
"""

import abc
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from lakemill.exports import place_of
from lakemill.extension_files import extension_file
from lakemill.tables import RESERVED_PREFIX, Table, fold, identifier, literal
from lakemill.v1.exports_pb2 import EXPORT_FORMAT_PARQUET, Export
from lakemill_common.storage import Shape, exact_cast, stored_type
from lakemill_runner.faults import refusal
from lakemill_runner.session.exports.files import staged_beside
from lakemill_runner.session.exports.formats import write_file
from lakemill_runner.session.json_rows import value_text
from lakemill_runner.session.unit_of_work import UnitOfWork

_NESTED = ("list", "struct", "map")
# Postgres cuts a longer name in silence.
_POSTGRES_NAME_BYTES = 63


class _DatabaseTable(abc.ABC):
    """The last line of the table's comment is its stamp, so that it commits with the rows."""

    def __init__(self, export: Export, snapshot: int) -> None:
        self._export, self._table = export, Table(export.schema, export.table)
        self._comment = f"{export.description}\n\nExported by Lakemill from lake snapshot {snapshot}.".strip()

    def exists(self) -> bool:
        return bool(self.stamp())

    def stamp(self) -> str:
        with self._scratch_database() as connection:
            comments = self._stored_comment(connection)
        return "".join("comment: " + (comment or "").rpartition("\n")[2] for (comment,) in comments)

    def write(self, work: UnitOfWork) -> int:
        shape = [(name, stored_type(kind)) for name, kind in work.shape(self._export.sql)]
        [(memory, zone)] = work.run("SELECT current_setting('memory_limit'), current_setting('TimeZone')")
        with tempfile.TemporaryDirectory(dir=work.scratch) as folder, self._scratch_database() as connection:
            path = Path(folder) / "rows.parquet"
            rows = write_file(work, Export(sql=self._export.sql, format=EXPORT_FORMAT_PARQUET), path)
            for setting, value in {"memory_limit": memory, "TimeZone": zone, "temp_directory": folder}.items():
                connection.execute(f"SET {setting} = {literal(value)}")
            # Parquet has no TIMESTAMP_S, for one.
            columns = ", ".join(f"{identifier(name)}::{kind} AS {identifier(name)}" for name, kind in shape)
            source = f"read_parquet({literal(str(path))}, hive_partitioning = false)"
            self._replace(connection, f"SELECT {columns} FROM {source}", shape)
        return rows

    @abc.abstractmethod
    def _stored_comment(self, connection: duckdb.DuckDBPyConnection) -> list[tuple[str | None]]:
        """Returns a row with the comment of whatever has the table's name, or no row."""

    @abc.abstractmethod
    def _replace(self, connection: duckdb.DuckDBPyConnection, sql: str, shape: Shape) -> None: ...

    def _comments(self, table: str, shape: Shape) -> Iterator[str]:
        yield f"COMMENT ON TABLE {table} IS {literal(self._comment)}"
        for name, _ in shape:
            text = self._export.column_descriptions.get(fold(name))
            yield f"COMMENT ON COLUMN {table}.{identifier(name)} IS {literal(text) if text else 'NULL'}"

    @contextlib.contextmanager
    def _scratch_database(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Its errors are the target's, and must not pass for an outage of the lake."""
        off = ("autoinstall_known_extensions", "autoload_known_extensions", "allow_persistent_secrets")
        try:
            with duckdb.connect(config=dict.fromkeys(off, False)) as connection:
                yield connection
        except duckdb.Error as error:
            # A failed statement of Postgres is quoted whole before its cause.
            cause = str(error).rpartition('": ERROR:')[2].strip()
            raise refusal(f"cannot write {place_of(self._export)}: {cause}") from None


class DuckDBTable(_DatabaseTable):
    """This target is a table in a DuckDB file, whose other tables are left alone."""

    @property
    def _path(self) -> Path:
        return Path(self._export.path).expanduser().resolve()

    def _stored_comment(self, connection: duckdb.DuckDBPyConnection) -> list[tuple[str | None]]:
        if not self._path.exists():
            return []
        connection.execute(f"ATTACH {literal(str(self._path))} AS target (TYPE duckdb, READ_ONLY)")
        schema, name = map(literal, self._table.key)
        return connection.execute(
            "SELECT table_comment FROM information_schema.tables WHERE table_catalog = 'target' "
            f"AND lower(table_schema) = lower({schema}) AND lower(table_name) = lower({name})"
        ).fetchall()

    def _replace(self, connection: duckdb.DuckDBPyConnection, sql: str, shape: Shape) -> None:
        if not self._path.exists():
            # A file that a crash left without its header could never be opened again.
            with staged_beside(self._path) as staged:
                connection.execute(f"ATTACH {literal(str(staged))} AS target (TYPE duckdb); DETACH target")
                staged.replace(self._path)
        table = f"target.{self._table.sql}"
        statements = (
            f"ATTACH {literal(str(self._path))} AS target (TYPE duckdb)",
            "BEGIN",
            f"CREATE SCHEMA IF NOT EXISTS target.{identifier(self._table.schema)}",
            f"CREATE OR REPLACE TABLE {table} AS {sql}",
            *self._comments(table, shape),
            "COMMIT",
            "CHECKPOINT target",
        )
        for statement in statements:
            connection.execute(statement)


class PostgresTable(_DatabaseTable):
    """This target is a table in Postgres. The table itself stays, and so do its grants, indexes and views."""

    def _stored_comment(self, connection: duckdb.DuckDBPyConnection) -> list[tuple[str | None]]:
        self._attach(connection)
        return self._ask(connection, f"select obj_description(oid, 'pg_class') from pg_class where oid = {self._oid}")

    def _replace(self, connection: duckdb.DuckDBPyConnection, sql: str, shape: Shape) -> None:
        for name in (self._table.schema, self._table.name, *(name for name, _ in shape)):
            if len(name.encode()) > _POSTGRES_NAME_BYTES:
                raise refusal(f"{name!r} is too long for Postgres, whose names hold {_POSTGRES_NAME_BYTES} bytes")
        self._attach(connection)
        table, staging = self._table.sql, Table(self._table.schema, f"{RESERVED_PREFIX}_{self._export.hash[:16]}").sql
        kinds = self._ask(connection, f"select relkind::text from pg_class where oid = {self._oid}")
        if kinds not in ([], [("r",)]):
            raise refusal(f"{place_of(self._export)} is not a plain table: export to another name")
        schemas = self._ask(connection, f"select 1 from pg_namespace where nspname = {literal(self._table.schema)}")
        connection.execute("BEGIN")
        self._tell(connection, "set local lock_timeout = '60s'")
        if not schemas:
            connection.execute(f"CREATE SCHEMA target.{identifier(self._table.schema)}")
        columns = ", ".join(f"{_for_postgres(name, kind)} AS {identifier(name)}" for name, kind in shape)
        connection.execute(f"CREATE TABLE target.{staging} AS SELECT {columns} FROM ({sql})")
        if kinds:
            names = ", ".join(identifier(name) for name, _ in shape)
            # TRUNCATE would be quicker, but it blocks readers, and shows an empty table to those in a transaction.
            self._tell(
                connection,
                f"delete from {table}",
                *self._column_changes(connection, staging),
                f"insert into {table} ({names}) select {names} from {staging}",
                f"drop table {staging}",
            )
        else:
            self._tell(connection, f"alter table {staging} rename to {identifier(self._table.name)}")
        self._tell(connection, *self._comments(table, shape), f"analyze {table}")
        connection.execute("COMMIT")

    def _column_changes(self, connection: duckdb.DuckDBPyConnection, staging: str) -> list[str]:
        listing = (
            "select quote_ident(attname), format_type(atttypid, atttypmod) from pg_attribute "
            "where attrelid = to_regclass({}) and attnum > 0 and not attisdropped order by attnum"
        )
        old, new = (self._ask(connection, listing.format(literal(each))) for each in (self._table.sql, staging))
        changes = [f"drop column {name}" for name, kind in old if (name, kind) not in new]
        changes += [f"add column {name} {kind}" for name, kind in new if (name, kind) not in old]
        return [f"alter table {self._table.sql} {change}" for change in changes]

    @property
    def _oid(self) -> str:
        return f"to_regclass({literal(self._table.sql)})"

    def _attach(self, connection: duckdb.DuckDBPyConnection) -> None:
        url = self._export.path
        if "connect_timeout=" not in url:
            url += f"{'&' if '?' in url else '?'}connect_timeout=20"
        connection.load_extension(extension_file("postgres_scanner"))
        connection.execute(f"CREATE SECRET address (TYPE postgres, URI {literal(url)})")
        connection.execute("ATTACH '' AS target (TYPE postgres, SECRET address)")

    def _ask(self, connection: duckdb.DuckDBPyConnection, sql: str) -> list[tuple[Any, ...]]:
        return connection.execute(f"FROM postgres_query('target', {literal(sql)})").fetchall()

    def _tell(self, connection: duckdb.DuckDBPyConnection, *statements: str) -> None:
        connection.execute(f"CALL postgres_execute('target', {literal('; '.join(statements))})")


def _for_postgres(name: str, kind: DuckDBPyType) -> str:
    """Returns SQL for a column's values in a type that Postgres has, and that holds them exactly."""
    column = identifier(name)
    is_flat_list = kind.id == "list" and _for_postgres(name, kind.child) == column and kind.child.id != "list"
    if (kind.id in _NESTED and not is_flat_list) or kind.id == "variant":
        return f"CASE WHEN {column} IS NOT NULL THEN {value_text(column, kind)} END"
    if kind.id in ("timestamp_s", "timestamp_ms", "timestamp_ns"):
        return exact_cast(column, kind, "TIMESTAMP", name)
    return f"{column}::DECIMAL(20, 0)" if kind.id == "ubigint" else column
