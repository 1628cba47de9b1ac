"""One piece of work on the lake, and the record of every statement that it ran."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import duckdb

from lakemill.tables import Table, identifier, literal
from lakemill.v1.runs_pb2 import Statement
from lakemill.v1.session_pb2 import LakeObject, StepOutcome
from lakemill.v1.step_pb2 import TableLayout
from lakemill_common.storage import Shape, shape_of, shape_of_relation
from lakemill_runner.session.database import Database
from lakemill_runner.session.ducklake import WritableLake, table_layout
from lakemill_runner.session.ducklake.adopted_files import WrittenRows

Answer = TypeVar("Answer")

# A column's definition and statistics, as DuckLake writes them at a commit.
_COLUMN_BYTES = 300
_LAID_OUT = "temp.lakemill_laid_out"


class UnitOfWork:
    """Runs the statements of one command, and records each with its time and its rows."""

    def __init__(self, lake: WritableLake, database: Database, outcome: StepOutcome, schemas: set[str]) -> None:
        self.lake = lake
        self.database = database
        self.scratch = database.scratch
        self.outcome = outcome
        # It is called whenever a statement begins or ends.
        self.announce: Callable[[], None] = lambda: None
        # Known to exist in the open transaction.
        self._schemas = schemas
        self._staged: set[str] = set()
        # The statements that remove what hooks have made for this step alone.
        self.at_end: list[str] = []
        # It is closed once a step's tests have run, or the step has failed.
        self.cleanup = contextlib.ExitStack()
        # How each table that is to be partitioned or sorted is laid out, whenever it is created.
        self.layouts: dict[Table, TableLayout | None] = {}
        # By the query that reads them. A table that is given just that query takes the files, and copies nothing.
        self.written_rows: dict[str, WrittenRows] = {}

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        return self.fetch(sql, duckdb.DuckDBPyConnection.fetchall)

    def fetch(self, sql: str, fetch: Callable[[duckdb.DuckDBPyConnection], Answer]) -> Answer:
        with self.recording(sql) as statement, self.database.wary_of_bounds(sql):
            self.database.macros.define(sql, self.lake.connection.execute)
            with self.database.profiler.watching(statement, fetch) as profiled_fetch:
                return execute(self.lake.connection, sql, profiled_fetch)

    @contextlib.contextmanager
    def recording(self, sql: str) -> Iterator[Statement]:
        statement = self.outcome.statements.add(sql=sql)
        statement.start_time.FromNanoseconds(time.time_ns())
        started = time.perf_counter()
        self.announce()
        try:
            yield statement
        finally:
            statement.seconds = time.perf_counter() - started
            self.announce()

    def value(self, sql: str) -> Any:
        return self.run(sql)[0][0]

    def write(self, sql: str) -> int:
        """For statements that answer with their number of rows."""
        rows = int(self.value(sql))
        self.outcome.statements[-1].rows = rows
        return rows

    def begin(self) -> None:
        self._schemas.clear()
        self.lake.adopted_folders.clear()
        self.lake.connection.execute("BEGIN")

    def roll_back(self) -> None:
        self._staged.clear()
        # A failed commit has already ended its transaction.
        with contextlib.suppress(duckdb.TransactionException):
            self.lake.connection.execute("ROLLBACK")
            # DuckLake removes only the files that it wrote. Those in S3, or of a commit in doubt, wait for upkeep.
            for folder in self.lake.adopted_folders:
                shutil.rmtree(folder, ignore_errors=True)
        self._schemas.clear()

    def shape(self, sql: str) -> Shape:
        self.database.macros.define(sql, self.lake.connection.execute)
        return shape_of(self.lake.connection, sql)

    def columns_of(self, table: Table) -> Shape:
        """Not of a view. Looking a table up is far quicker than binding it, but misreads a quote in its name."""
        if '"' in table.schema + table.name:
            return self.shape(f"FROM {table.sql}")
        return shape_of_relation(self.lake.connection.table(table.sql))

    def note(self, *notes: str) -> None:
        self.outcome.notes.extend(note for note in notes if note not in self.outcome.notes)

    def note_columns(self, written: Shape) -> None:
        """To DuckLake each field of a STRUCT is a column."""
        self.outcome.metadata_bytes += _COLUMN_BYTES * sum(1 + str(kind).count(",") for _, kind in written)

    def create_table(self, target: Table, sql: str, existing: LakeObject | None = None) -> int:
        self._make_room(target, existing if existing and existing.is_view else None)
        layout = self.layouts.get(target)
        if written := self.written_rows.get(sql):
            self.run(f"CREATE OR REPLACE TABLE {target.sql} AS\n{sql} WITH NO DATA")
            # Another engine's files come in their order, and have no partitions.
            if layout:
                self.run(table_layout.sort_sql(target, layout))
            return self.adopt(target, written)
        if layout:
            return self._create_laid_out(target, sql, layout)
        return self.write(f"CREATE OR REPLACE TABLE {target.sql} AS\n{sql}")

    def _create_laid_out(self, target: Table, sql: str, layout: TableLayout) -> int:
        """Only an empty table can be laid out first, and `sql` may read the table that it replaces: so it is staged."""
        self.stage(_LAID_OUT, sql)
        self.run(f"CREATE OR REPLACE TABLE {target.sql} AS FROM {_LAID_OUT} LIMIT 0")
        if layout.partitioned_by:
            self.run(table_layout.partition_sql(target, layout))
        order = f" ORDER BY {', '.join(layout.sorted_by)}" * bool(layout.sorted_by)
        rows = self.write(f"INSERT INTO {target.sql} {in_order(f'FROM {_LAID_OUT}{order}')}")
        # This comes last, because DuckLake's own sort lets its threads' rows interleave within a file.
        if layout.sorted_by:
            self.run(table_layout.sort_sql(target, layout))
        return rows

    def written_behind(self, sql: str) -> WrittenRows | None:
        """Returns the files of another engine that this query reads, if any."""
        return next((rows for query, rows in self.written_rows.items() if query in sql), None)

    def adopt(self, target: Table, written: WrittenRows) -> int:
        """Adds another engine's files to a table, and returns how many rows they hold."""
        if rows := int(self.value(f"SELECT count(*) {written.sql}")):
            self.run(written.adopt_sql(target))
            self.outcome.statements[-1].rows = rows
            self.lake.adopted_folders.append(written.folder)
        return rows

    def stage(self, name: str, sql: str) -> int:
        """A temporary table, which spills to disk and lasts until `drop_staged`."""
        self._staged.add(name)
        return self.write(f"CREATE OR REPLACE TEMP TABLE {name} AS\n{sql}")

    def stage_as_view(self, name: str, sql: str) -> int:
        """Like `stage`, for rows that are in files already and will not be changed."""
        self.run(f"CREATE OR REPLACE TEMP VIEW {name.removeprefix('temp.')} AS\n{sql}")
        self.at_end.append(f"DROP VIEW IF EXISTS {name}")
        return int(self.value(f"SELECT count(*) FROM {name}"))

    def drop_staged(self) -> None:
        while self.at_end:
            self.lake.connection.execute(self.at_end.pop())
        while self._staged:
            self.lake.connection.execute(f"DROP TABLE {self._staged.pop()}")

    def create_view(self, target: Table, definition: str, existing: LakeObject | None) -> None:
        self._make_room(target, existing if existing and not existing.is_view else None)
        self._define(f"CREATE OR REPLACE VIEW {target.sql} {self.storing_macros(definition)}")

    def storing_macros(self, sql: str) -> str:
        """Puts the macros that a view calls in the lake, and returns its query as it calls them there."""
        return self.database.macros.store(sql, self._define)

    def drop(self, existing: LakeObject) -> None:
        self.run(f"DROP {'VIEW' if existing.is_view else 'TABLE'} {Table(existing.schema, existing.name).sql}")

    def comment(self, target: Table, is_view: bool, text: str | None, columns: Mapping[str, str]) -> None:
        """An empty text removes a comment; None leaves it. DuckLake has no comments on a view's columns."""
        self.outcome.annotated = True
        texts = {f"{'VIEW' if is_view else 'TABLE'} {target.sql}": text}
        if not is_view:
            texts |= {f"COLUMN {target.sql}.{identifier(name)}": about for name, about in columns.items()}
        for subject, about in texts.items():
            if about is not None:
                self._define(f"COMMENT ON {subject} IS {literal(about) if about else 'NULL'}")

    def ensure_schema(self, schema: str) -> None:
        if schema not in self._schemas:
            self.run(f"CREATE SCHEMA IF NOT EXISTS {identifier(schema)}")
            self._schemas.add(schema)

    def _define(self, sql: str) -> None:
        """For statements whose text the lake keeps."""
        self.run(sql)
        self.outcome.metadata_bytes += len(sql)

    def _make_room(self, target: Table, other_kind: LakeObject | None) -> None:
        self.ensure_schema(target.schema)
        # CREATE OR REPLACE cannot turn a view into a table, or back.
        if other_kind:
            self.drop(other_kind)


def in_order(sql: str) -> str:
    """DuckLake writes from all threads at once, whatever the settings. Numbering the rows leaves the last stage one."""
    return f"FROM (\n{sql}\n) QUALIFY row_number() OVER () > 0"


def execute(
    connection: duckdb.DuckDBPyConnection, sql: str, fetch: Callable[[duckdb.DuckDBPyConnection], Answer]
) -> Answer:
    """DuckDB turns a PIVOT without a list into several statements, and the last is not the one with the answer."""
    statements = connection.extract_statements(sql)
    main = max((index for index, each in enumerate(statements) if each.type != duckdb.StatementType.SET), default=0)
    for statement in statements[:main]:
        connection.execute(statement).fetchall()
    answer = fetch(connection.execute(statements[main]))
    for statement in statements[main + 1 :]:
        connection.execute(statement)
    return answer
