"""Binds queries in a scratch DuckDB instance, so that planning reads no rows of the lake."""

import contextlib
import json
import threading
from collections.abc import Iterable, Iterator, Mapping

import duckdb

from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.step_pb2 import Attachment
from lakemill_common import engine, storage
from lakemill_common.lake_settings import ALIAS, LakeSettings
from lakemill_common.session_setup import SessionSettings, SqlMacros
from lakemill_planner import limits
from lakemill_planner.problems import Place, ProjectError
from lakemill_planner.render.adapter import Shape
from lakemill_planner.sql import scratch
from lakemill_planner.sql.definitions import Definitions
from lakemill_planner.sql.text import Offsets, line_at

_EXPLAINING = "DESCRIBE "
_UNREACHABLE = (duckdb.IOException, duckdb.PermissionException, duckdb.ConnectionException)


class UnreachableError(Exception):
    """A file or a database is not there yet, which is no fault of the query."""


class Workbench:
    """Holds a DuckDB instance with an empty copy of each table that a query needs."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, settings: LakeSettings) -> None:
        self._connection, self._settings = connection, settings
        self._copies: dict[Table, Shape] = {}
        self._schemas: set[str] = set()
        self._session_settings = SessionSettings(connection)
        # Why each attachment that failed did so.
        self.detached: dict[str, str] = {}
        connection.execute(f"ATTACH ':memory:' AS {ALIAS}; USE {ALIAS}; SET errors_as_json = true")

    @classmethod
    def closed(cls, settings: LakeSettings) -> "Workbench":
        """Makes one for queries that read only the lake, from an instance that is already open."""
        return cls(scratch.fresh(), settings)

    @classmethod
    def open(
        cls, settings: LakeSettings, folder: str, attachments: Iterable[Attachment], extensions: Iterable[str] = ()
    ) -> "Workbench":
        connection = engine.connect(settings, for_lake=False)
        engine.load_extensions(connection, extensions, settings)
        bench = cls(connection, settings)
        if settings.local_files:
            connection.execute(f"SET file_search_path = {literal(folder)}")
        for attachment in attachments:
            try:
                engine.attach_database(connection, attachment, settings)
            except duckdb.Error as error:
                bench.detached[attachment.alias] = bench._details(error)["exception_message"]
        engine.confine(connection, settings)
        return bench

    @contextlib.contextmanager
    def in_use(self) -> Iterator["Workbench"]:
        watchdog = threading.Timer(limits.BIND_SECONDS, self._connection.interrupt)
        watchdog.start()
        try:
            yield self
        finally:
            watchdog.cancel()
            self._connection.close()

    def bind(self, sql: str, tables: Mapping[Table, Shape], definitions: Definitions | None = None) -> storage.Shape:
        """An error's place holds only the line within the query."""
        self._copy(tables)
        try:
            if definitions:
                self._session_settings.apply(definitions.settings)
                SqlMacros(definitions.stored.values()).define(sql, self._connection.execute)
            return storage.shape_of(self._connection, sql)
        except duckdb.InterruptException:
            raise ProjectError("limit_exceeded", f"checking the project took over {limits.BIND_SECONDS:g} s") from None
        except _UNREACHABLE as error:
            raise UnreachableError(self._details(error)["exception_message"]) from None
        except duckdb.Error as error:
            raise self._explained(sql, error) from None

    def _copy(self, tables: Mapping[Table, Shape]) -> None:
        statements = []
        for table, shape in tables.items():
            if self._copies.get(table) != shape:
                if fold(table.schema) not in self._schemas:
                    statements.append(f"CREATE SCHEMA IF NOT EXISTS {ALIAS}.{identifier(table.schema)}")
                columns = ", ".join(f"{identifier(name)} {kind}" for name, kind in shape)
                statements.append(f"CREATE OR REPLACE TABLE {ALIAS}.{table.sql} ({columns})")
        if statements:
            try:
                self._connection.execute(";".join(statements))
            except duckdb.Error:  # Such as a STRUCT without field names, which a view may have.
                raise UnreachableError("a column that it reads has a type that no table can have") from None
            self._copies |= tables
            self._schemas.update(fold(table.schema) for table in tables)

    def _explained(self, sql: str, error: duckdb.Error) -> ProjectError:
        # Only a statement's error tells where it arose.
        try:
            self._connection.execute(_EXPLAINING + sql)
        except duckdb.ParserException:
            pass
        except duckdb.Error as placed:
            error = placed
        details = self._details(error)
        message, _, advice = details["exception_message"].partition("\n")
        byte = int(details.get("position") or 0) - len(_EXPLAINING)
        line = line_at(sql, Offsets(sql)(byte)) if byte >= 0 else 0
        if details.get("error_subtype") == "COLUMN_NOT_FOUND" and details.get("candidates"):
            advice = f"did you mean {details['candidates'].split(',')[0]!r}?"
        advice = "" if "Candidate functions" in advice else " ".join(advice.split())
        return ProjectError("does_not_bind", message, advice, Place("", line))

    def _details(self, error: duckdb.Error) -> dict[str, str]:
        text = self._settings.redact(str(error))
        try:
            return dict(json.loads(text.partition("Error: ")[2]))
        except ValueError:
            return {"exception_message": text.split("Error: ", 1)[-1]}
