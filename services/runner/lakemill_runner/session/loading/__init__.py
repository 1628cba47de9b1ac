"""Brings uploaded files into the lake in one commit, and drops a table that no project builds."""

import contextlib
import functools
import random
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import duckdb

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table, fold, identifier, is_reserved
from lakemill.v1 import lake_pb2 as pb
from lakemill.v1.session_pb2 import FAULT_KIND_REPLAY, LakeObject
from lakemill.v1.step_pb2 import Column
from lakemill_common.csvfile import Care, Reading
from lakemill_common.csvfile.options import bad_file
from lakemill_common.storage import Shape, Stored, exact_cast, storable
from lakemill_runner.names import files_table
from lakemill_runner.session.diagnosis import diagnose
from lakemill_runner.session.loading import database_file, guard, readers, uploads
from lakemill_runner.session.loading.ledger import Ledger
from lakemill_runner.session.loading.uploads import Upload
from lakemill_runner.session.unit_of_work import UnitOfWork
from lakemill_runner.upload_files import is_as_described, upload_folder

Result = TypeVar("Result")
# Gives the rows of some of the load's files, given the columns of the table that they are added to.
Reader = Callable[[Sequence[Upload], Shape], Reading]

# Up to here, looking at every row before choosing the types costs too little to matter.
_SMALL_CSV_BYTES = 2 * 2**20
_MAX_CONFLICTS = 30


class _UnreadableError(LakemillError):
    """Unlike the other refusals of a load, this one may pass when the files are read with more care."""


class Loading:
    """One load, of the files that the runner has left in the session's scratch folder."""

    def __init__(self, work: UnitOfWork, header: pb.LoadHeader) -> None:
        self._work = work
        self._header = header
        self._table = Table.of(header.table)
        self._files: list[Upload] = []

    def run(self) -> pb.LoadResponse:
        threads = ThreadPoolExecutor(1)
        try:
            self._files = uploads.unpacked(self._header, self._work.scratch, threads)
            return self._load()
        except duckdb.Error as error:
            message = str(error)
            for each in self._files:
                message = message.replace(str(each.path), each.name)
            raise type(error)(message) from error
        finally:
            threads.shutdown(cancel_futures=True)
            shutil.rmtree(upload_folder(self._work.scratch))

    def _load(self) -> pb.LoadResponse:
        first, *others = self._files
        if other := next((each for each in others if each.format != first.format), None):
            raise bad_file(f"{first.name} and {other.name} differ in format: load one, and then append the other")
        if first.format == pb.FILE_FORMAT_DUCKDB:
            if others:
                raise bad_file("load one DuckDB file at a time")
            with database_file.attached(self._work, first.path, self._table) as queries:
                return self._write({table: functools.partial(_as_it_is, sql) for table, sql in queries.items()})
        is_large = sum(each.path.stat().st_size for each in self._files) > _SMALL_CSV_BYTES
        for care in (Care.FIRST_ROWS, Care.ALL_VALUES) if is_large and first.format == pb.FILE_FORMAT_CSV else ():
            # Later rows may not fit the types of the first ones, or may settle what those leave open.
            with contextlib.suppress(duckdb.InvalidInputException, duckdb.ConversionException, _UnreadableError):
                return self._write({self._table: functools.partial(self._read, care)})
        return self._write({self._table: functools.partial(self._read, Care.ALL_LINES)})

    def _read(self, care: Care, files: Sequence[Upload], stored: Shape) -> Reading:
        try:
            return readers.select(self._work, files, self._header, stored, care)
        except LakemillError as error:
            raise _UnreadableError(error.reason, error.message) from error

    def _write(self, tables: Mapping[Table, Reader]) -> pb.LoadResponse:
        def write_all() -> pb.LoadResponse:
            work, response = self._work, pb.LoadResponse()
            existing = work.lake.find(tables, work.lake.current_snapshot())
            guard.refuse_load(work.lake, self._header, existing)
            for table, read in tables.items():
                self._write_table(table, read, existing.get(table), response)
            if changed := next((each for each in self._header.files if each.path and not is_as_described(each)), None):
                raise LakemillError(Reason.INVALID_ARGUMENT, f"{changed.name} changed while it was read: load it again")
            return response

        return _committed(self._work, write_all)

    def _write_table(self, table: Table, read: Reader, existing: LakeObject | None, response: pb.LoadResponse) -> None:
        work, mode = self._work, self._header.mode
        _check_name(table)
        appended_to = existing if mode != pb.LOAD_MODE_REPLACE else None
        if appended_to and (mode != pb.LOAD_MODE_APPEND or appended_to.is_view):
            raise LakemillError(
                Reason.ALREADY_EXISTS, f"{table} exists: add to a table with --append, or use --replace"
            )
        before = work.shape(f"FROM {table.sql}") if appended_to else []
        ledger, loaded = Ledger(work, table, appended_to), response.tables.add(table=table.message)

        def has_rows(file: Upload) -> bool:
            with contextlib.suppress(LakemillError):
                return bool(work.run(f"FROM ({read([file], before).sql}) LIMIT 1"))
            return True

        files, skipped, warnings = ledger.sift(self._files, self._header.repeats, has_rows)
        if files:
            reading = read(files, before)
            rows = storable(reading.sql, work.shape(reading.sql))
            warnings += (*reading.warnings, *rows.notes)
            if appended_to:
                loaded.rows = self._append(table, before, rows, warnings)
            else:
                loaded.rows = work.create_table(table, rows.sql, existing)
            ledger.record(files)
        loaded.columns.extend(Column(name=name, type=str(kind)) for name, kind in work.shape(f"FROM {table.sql}"))
        loaded.files.extend(each.name for each in files)
        loaded.skipped_files.extend(skipped)
        response.warnings.extend(warnings)

    def _append(self, table: Table, before: Shape, rows: Stored, warnings: list[str]) -> int:
        types, given = {fold(name): kind for name, kind in before}, {fold(name) for name, _ in rows.shape}
        missing = ", ".join(name for name, _ in before if fold(name) not in given)
        added = {name: kind for name, kind in rows.shape if fold(name) not in types}
        if (missing or added) and not (self._header.add_columns and given & types.keys()):
            advice = "use --add-columns" if given & types.keys() else "use --no-header if it has none"
            raise bad_file(
                f"the file's columns are not those of {table}: it lacks [{missing}] and adds [{', '.join(added)}]. "
                f"Fix the file, {advice}, or use --replace"
            )
        for name, kind in added.items():
            self._work.run(f"ALTER TABLE {table.sql} ADD COLUMN {identifier(name)} {kind}")
            warnings.append(f"added the column {identifier(name)} ({kind}), which is NULL in the earlier rows")
        if missing:
            warnings.append(f"[{missing}] will be NULL in the new rows")
        values = (
            f"{exact_cast(identifier(name), kind, types.get(fold(name), kind), name)} AS {identifier(name)}"
            for name, kind in rows.shape
        )
        return self._work.write(f"INSERT INTO {table.sql} BY NAME SELECT {', '.join(values)} FROM ({rows.sql})")


def drop_table(work: UnitOfWork, request: pb.DropTableRequest) -> None:
    _check_name(table := Table.of(request.table))

    def drop() -> None:
        found = work.lake.find([table, files_table(table)], work.lake.current_snapshot())
        if table not in found:
            raise LakemillError(Reason.NOT_FOUND, f"the lake has no table {table}")
        guard.refuse_drop(work.lake, request.ownership, {table: found[table]})
        for each in found.values():
            work.drop(each)

    _committed(work, drop)


def _committed(work: UnitOfWork, write: Callable[[], Result]) -> Result:
    """Of two writers that create one schema or table, the second to commit fails, and has to look again."""
    for conflicts in range(_MAX_CONFLICTS):
        try:
            with _transaction(work):
                return write()
        except duckdb.Error as error:
            if diagnose(error, committing=False).kind != FAULT_KIND_REPLAY:
                raise
        time.sleep(random.uniform(0, 0.02 * 2 ** min(conflicts, 6)))
    with _transaction(work):
        return write()


@contextlib.contextmanager
def _transaction(work: UnitOfWork) -> Iterator[None]:
    work.begin()
    try:
        yield
        work.drop_staged()
        work.run("COMMIT")
    except Exception:
        work.roll_back()
        raise


def _as_it_is(sql: str, files: Sequence[Upload], stored: Shape) -> Reading:
    return Reading(sql, [])


def _check_name(table: Table) -> None:
    if not (table.schema and table.name):
        raise LakemillError(Reason.INVALID_ARGUMENT, f"{str(table)!r} is no table's name: give a schema.table")
    if is_reserved(table.schema):
        raise LakemillError(Reason.INVALID_ARGUMENT, f"the schema name {table.schema!r} is reserved: pick another")
