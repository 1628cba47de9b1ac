"""Brings an uploaded file into the lake, in one commit."""

import contextlib
import random
import time
from pathlib import Path

import duckdb

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table, fold, identifier, is_reserved, literal
from lakemill.v1.lake_pb2 import LOAD_MODE_APPEND, LOAD_MODE_REPLACE, LoadHeader, LoadResponse
from lakemill.v1.session_pb2 import FAULT_KIND_REPLAY, LakeObject
from lakemill.v1.step_pb2 import Column
from lakemill_common.csvfile import CsvOptions, select_csv
from lakemill_common.storage import Shape, exact_cast, storable
from lakemill_runner.session.diagnosis import diagnose
from lakemill_runner.session.loading.guard import refuse_built_tables
from lakemill_runner.session.loading.jsonfile import select_json
from lakemill_runner.session.unit_of_work import UnitOfWork

# Up to here, looking at every row before choosing the types costs too little to matter.
_SMALL_CSV_BYTES = 2 * 2**20
_MAX_CONFLICTS = 10


class Loading:
    """One load, of the file that the runner has left in the session's scratch folder."""

    def __init__(self, work: UnitOfWork, header: LoadHeader) -> None:
        self._work = work
        self._header = header
        self._path = work.scratch / "upload"
        self._table = Table.of(header.table)

    def run(self) -> LoadResponse:
        try:
            return self._load_despite_conflicts()
        except duckdb.Error as error:
            raise type(error)(str(error).replace(str(self._path), self._header.file_name)) from error
        finally:
            for name in ("upload", "tidy.csv"):
                self._path.with_name(name).unlink(missing_ok=True)

    def _load_despite_conflicts(self) -> LoadResponse:
        """Of two writers that create one schema or table, the second to commit fails, and has to look again."""
        for conflicts in range(_MAX_CONFLICTS):
            try:
                return self._load()
            except duckdb.Error as error:
                if diagnose(error, committing=False).kind != FAULT_KIND_REPLAY:
                    raise
            time.sleep(random.uniform(0, 0.02 * 2**conflicts))
        return self._load()

    def _load(self) -> LoadResponse:
        file = literal(str(self._path))
        match Path(self._header.file_name).suffix.lower():
            case ".csv" | ".tsv" | ".txt":
                return self._load_csv()
            case ".parquet" | ".pq":
                return self._write({self._table: f"FROM read_parquet({file}, hive_partitioning = false)"})
            case ".json" | ".jsonl" | ".ndjson":
                return self._write({self._table: select_json(self._work, self._path)})
            case ".duckdb" | ".db" | ".ddb":
                return self._load_database()
        raise LakemillError(
            Reason.BAD_FILE,
            f"cannot tell the format of {self._header.file_name}: it must end in .csv, .tsv, .parquet, .json, "
            ".jsonl or .duckdb. Unpack a compressed file, and save a spreadsheet as CSV",
        )

    def _load_csv(self) -> LoadResponse:
        header = self._header
        # A code that is text in the table stays text, even if all of this file's look like numbers.
        stored = self._stored_shape(self._table) if header.mode == LOAD_MODE_APPEND else []
        options = CsvOptions(
            header.column_types,
            header.delimiter,
            header.date_format,
            header.decimal_separator,
            header.encoding,
            text_columns=frozenset(fold(name) for name, kind in stored if kind.id == "varchar"),
        )
        if header.size > _SMALL_CSV_BYTES:
            # Later rows may not fit the types of the first ones, or may settle what those leave open.
            with contextlib.suppress(duckdb.InvalidInputException, duckdb.ConversionException, LakemillError):
                return self._write_csv(options, trust_sample=True)
        return self._write_csv(options, trust_sample=False)

    def _write_csv(self, options: CsvOptions, trust_sample: bool) -> LoadResponse:
        reading = select_csv(self._path, options, trust_sample=trust_sample)
        response = self._write({self._table: reading.sql})
        response.warnings.extend(reading.warnings)
        return response

    def _load_database(self) -> LoadResponse:
        self._work.run(f"ATTACH {literal(str(self._path))} AS upload (TYPE duckdb, READ_ONLY)")
        try:
            listed = self._work.run(
                "SELECT schema_name, table_name, contains(sql, ' GENERATED ALWAYS AS') FROM duckdb_tables() "
                "WHERE database_name = 'upload'"
            )
            found = {Table(schema, name): is_generated for schema, name, is_generated in listed}
            wanted = [each for each in found if fold(self._table.name) in ("", fold(each.name))]
            # Reading one would run SQL that nothing has vetted.
            if computed := next((each for each in wanted if found[each]), None):
                raise LakemillError(Reason.BAD_FILE, f"{computed} has a generated column: export it to Parquet instead")
            queries = {Table(self._table.schema or t.schema, t.name): f"FROM upload.{t.sql}" for t in wanted}
            if not wanted or len(queries) < len(wanted):
                tables = ", ".join(map(str, found)) or "none"
                problem = "two of its tables would get one name" if wanted else "it has no such table"
                raise LakemillError(Reason.BAD_FILE, f"cannot load the database: {problem}. Its tables: {tables}")
            return self._write(queries)
        finally:
            self._work.run("DETACH upload")

    def _write(self, queries: dict[Table, str]) -> LoadResponse:
        work, response = self._work, LoadResponse()
        work.begin()
        try:
            existing = work.lake.find(queries, work.lake.current_snapshot())
            refuse_built_tables(work.lake, self._header, existing)
            for table, sql in queries.items():
                stored = storable(sql, work.shape(sql))
                rows = self._write_table(table, stored.sql, stored.shape, existing.get(table))
                columns = [Column(name=name, type=str(kind)) for name, kind in work.shape(f"FROM {table.sql}")]
                response.tables.add(table=table.message, rows=rows, columns=columns)
                response.warnings.extend(stored.notes)
        except Exception:
            work.roll_back()
            raise
        work.run("COMMIT")
        return response

    def _write_table(self, table: Table, sql: str, shape: Shape, existing: LakeObject | None) -> int:
        if not (table.schema and table.name):
            raise LakemillError(Reason.INVALID_ARGUMENT, f"cannot load into {str(table)!r}: name a schema.table")
        if is_reserved(table.schema):
            raise LakemillError(Reason.INVALID_ARGUMENT, f"the schema name {table.schema!r} is reserved: pick another")
        if not existing or self._header.mode == LOAD_MODE_REPLACE:
            return self._work.create_table(table, sql, existing)
        if self._header.mode != LOAD_MODE_APPEND or existing.is_view:
            raise LakemillError(
                Reason.ALREADY_EXISTS, f"{table} exists: add to a table with --append, or use --replace"
            )
        types = {fold(name): kind for name, kind in self._stored_shape(table)}
        if differing := types.keys() ^ {fold(name) for name, _ in shape}:
            missing, extra = sorted(differing & types.keys()), sorted(differing - types.keys())
            raise LakemillError(
                Reason.BAD_FILE,
                f"the file's columns are not those of {table}: it lacks [{', '.join(missing)}] "
                f"and adds [{', '.join(extra)}]. Fix the file, or use --replace",
            )
        values = (f"{exact_cast(identifier(n), kind, types[fold(n)], n)} AS {identifier(n)}" for n, kind in shape)
        return self._work.write(f"INSERT INTO {table.sql} BY NAME SELECT {', '.join(values)} FROM ({sql})")

    def _stored_shape(self, table: Table) -> Shape:
        try:
            return self._work.shape(f"FROM {table.sql}")
        except duckdb.CatalogException:
            return []
