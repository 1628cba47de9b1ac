"""This package writes the rows of a committed lake snapshot to a file, an object or a table outside the lake.

It decides nothing: the coordinator compares what it finds with the step's receipts, and then asks for the write.
"""

import hashlib
from pathlib import Path
from typing import Protocol

from lakemill.exports import place_of
from lakemill.hooks import SNAPSHOT_VARIABLE
from lakemill.tables import identifier
from lakemill.v1.exports_pb2 import EXPORT_FORMAT_DUCKDB, EXPORT_FORMAT_POSTGRES, Export
from lakemill.v1.session_pb2 import RunExport
from lakemill_common.lake_settings import LakeSettings
from lakemill_runner.faults import refusal
from lakemill_runner.session.checksums import checksum
from lakemill_runner.session.exports.databases import DuckDBTable, PostgresTable
from lakemill_runner.session.exports.files import LocalFiles
from lakemill_runner.session.unit_of_work import UnitOfWork


class Target(Protocol):
    """A target is a place that holds one export."""

    def exists(self) -> bool: ...

    def stamp(self) -> str:
        """Returns a text that changes when someone writes the target. It is empty if there is nothing."""

    def write(self, work: UnitOfWork) -> int:
        """Replaces what is there in one step, and returns the number of rows."""


def check(work: UnitOfWork, export: Export) -> None:
    """Fails a step before its commit, if its export's query does not even bind."""
    work.shape(export.sql.replace(f" AT (VERSION => getvariable('{SNAPSHOT_VARIABLE}'))", ""))


def carry_out(work: UnitOfWork, request: RunExport) -> None:
    export, receipt = request.export, work.outcome.export_receipt
    target, receipt.target = _target(request, work.database.lake_settings), place_of(export)
    work.database.variables.add(SNAPSHOT_VARIABLE)
    work.lake.connection.execute(f"SET VARIABLE {SNAPSHOT_VARIABLE} = {request.snapshot}")
    work.database.set(preserve_insertion_order="true")
    work.database.settings.apply({**work.database.settings.current, **export.settings})
    work.begin()  # It never commits.
    try:
        if request.action == RunExport.ACTION_WRITE:
            work.outcome.rows = target.write(work)
        elif request.action == RunExport.ACTION_COMPARE:
            receipt.rows_hash = _rows_hash(work, export)
        # A stamp reads the whole target, which a hook's export and a shared folder have no use for.
        if request.action == RunExport.ACTION_FIND or export.adds_to_folder:
            receipt.stamp = "exists" if export.hash and target.exists() else ""
        elif export.hash:
            receipt.stamp = target.stamp()
    except OSError as error:
        raise refusal(f"cannot write {export.path}: {error.strerror}") from None
    finally:
        work.roll_back()


def _target(request: RunExport, settings: LakeSettings) -> Target:
    export = request.export
    if not _is_allowed(export, settings):
        raise refusal(f"{export.path} is not open to exports here: have it listed in LAKEMILL_EXPORT_LOCATIONS")
    if export.format == EXPORT_FORMAT_POSTGRES:
        return PostgresTable(export, request.snapshot)
    if export.format == EXPORT_FORMAT_DUCKDB:
        return DuckDBTable(export, request.snapshot)
    if export.path.startswith("s3://"):
        # The library takes a third of a second to import.
        from lakemill_runner.session.exports.objects import S3Objects

        return S3Objects(export, settings)
    return LocalFiles(export)


def _is_allowed(export: Export, settings: LakeSettings) -> bool:
    """The planner has checked this, but the list may have changed since, and nothing confines these writers."""
    if export.format == EXPORT_FORMAT_POSTGRES:
        return settings.local_files or export.path in settings.export_locations

    def real(path: str) -> str:
        return (path if "://" in path else str(Path(path).resolve())).rstrip("/") + "/"

    is_own_file = settings.local_files and "://" not in export.path
    return is_own_file or real(export.path).startswith(tuple(map(real, settings.export_locations)))


def _rows_hash(work: UnitOfWork, export: Export) -> str:
    shape = work.shape(export.sql)
    total = checksum((identifier(name), str(kind)) for name, kind in shape)
    found = work.run(f"SELECT count(*), {total} FROM (\n{export.sql}\n)")
    facts = (export.hash, [(name, str(kind)) for name, kind in shape], found)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
