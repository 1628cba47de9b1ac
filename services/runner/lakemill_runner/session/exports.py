"""Writes rows of a committed lake snapshot to files outside the lake."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from lakemill.hooks import SNAPSHOT_VARIABLE
from lakemill.tables import literal
from lakemill.v1.exports_pb2 import Export
from lakemill.v1.session_pb2 import WriteExports
from lakemill_runner.faults import refusal
from lakemill_runner.session.unit_of_work import UnitOfWork

_STAGING_PREFIX = ".lakemill-export-"


def check(work: UnitOfWork, export: Export) -> None:
    """Fails a step before its commit, if its export's query does not even bind."""
    work.shape(export.sql.replace(f" AT (VERSION => getvariable('{SNAPSHOT_VARIABLE}'))", ""))


def write_all(work: UnitOfWork, request: WriteExports) -> None:
    work.database.variables.add(SNAPSHOT_VARIABLE)
    work.lake.connection.execute(f"SET VARIABLE {SNAPSHOT_VARIABLE} = {request.snapshot}")
    work.database.set(preserve_insertion_order="true")
    work.begin()  # It never commits.
    try:
        for export in request.exports:
            work.database.settings.apply(export.settings)
            # An object in S3 appears only once it is whole.
            rows = _copy(work, export, export.path) if "://" in export.path else _replace(work, export)
            work.note(f"exported {rows:,} {'row' if rows == 1 else 'rows'} to {export.path}")
    except OSError as error:
        raise refusal(f"cannot write {export.path}: {error.strerror}") from None
    finally:
        work.roll_back()


def _copy(work: UnitOfWork, export: Export, path: str) -> int:
    options = export.options
    if "://" in path and export.adds_to_folder:
        options = f"(OVERWRITE_OR_IGNORE, {options[1:]}" if options else ""
    return work.write(f"COPY (\n{export.sql}\n) TO {literal(path)} {options}")


def _replace(work: UnitOfWork, export: Export) -> int:
    """Writes beside the target and then renames, so that a reader finds each file whole, old or new."""
    target = Path(export.path).expanduser().resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise refusal(f"{export.path} is neither a file nor a folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f"{_STAGING_PREFIX}{hashlib.sha256(target.name.encode()).hexdigest()[:8]}-"
    # What an export of this target left when it crashed.
    for left in target.parent.glob(f"{prefix}*"):
        shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as folder:
        staging = Path(folder)
        rows = _copy(work, export, str(staging / target.name))
        is_folder = (staging / target.name).is_dir()
        if is_folder and not export.adds_to_folder and any(target.glob("*")):
            raise refusal(f"{target} is not empty: give COPY the option OVERWRITE or OVERWRITE_OR_IGNORE")
        # A format may add files of its own beside the one that was named, as a shapefile does.
        written = {target.parent / path.relative_to(staging): path for path in staging.rglob("*") if path.is_file()}
        for final, path in written.items():
            final.parent.mkdir(parents=True, exist_ok=True)
            with path.open("rb") as file:
                os.fsync(file.fileno())
            if final.is_file():
                shutil.copymode(final, path)
            path.replace(final)
    for old in list(target.rglob("*")) if is_folder and export.clears_folder else ():
        if old.is_file() and old not in written:
            old.unlink()
    return rows
