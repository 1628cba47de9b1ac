"""This module puts an export on disk. It is written beside its target and then renamed, so a reader finds it whole."""

import contextlib
import ctypes
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lakemill.v1.exports_pb2 import Export
from lakemill_runner.faults import FaultError, refusal
from lakemill_runner.session.exports.formats import write_file
from lakemill_runner.session.unit_of_work import UnitOfWork

_STAGING_PREFIX = ".lakemill-export-"
# The flag by which both Linux's and macOS's calls swap two names, and what Linux takes for the working folder.
_EXCHANGE, _AT_FDCWD = 2, -100


class LocalFiles:
    """This target is a file, or a folder of files."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._path = Path(export.path).expanduser().resolve()

    def exists(self) -> bool:
        return any(self._path.iterdir()) if self._path.is_dir() else self._path.exists()

    def stamp(self) -> str:
        """It goes by the content, which unlike a file's time survives a copy or a checkout."""
        if not self.exists():
            return ""
        digest = hashlib.sha256()
        # macOS leaves this file in any folder that a user looks at.
        for path in (each for each in files_in(self._path) if each.name != ".DS_Store"):
            with path.open("rb") as file:
                digest.update(bytes(path.relative_to(self._path)) + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:32]

    def write(self, work: UnitOfWork) -> int:
        export, target = self._export, self._path
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise refusal(f"{export.path} is neither a file nor a folder")
        with staged_beside(target) as staged:
            rows = write_file(work, export, staged)
            # A format may add files of its own beside the one that was named, as a shapefile does.
            written = {target.parent / path.relative_to(staged.parent): path for path in files_in(staged.parent)}
            for path in written.values():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            if export.hash and export.clears_folder:
                _replace_folder(staged, target)
                return rows
            is_folder = staged.is_dir()
            if is_folder and not export.adds_to_folder and self.exists():
                raise not_empty(export)
            for final, path in written.items():
                final.parent.mkdir(parents=True, exist_ok=True)
                if final.is_file():
                    shutil.copymode(final, path)
                path.replace(final)
        for old in files_in(target) if is_folder and export.clears_folder else ():
            if old not in written:
                old.unlink()
        return rows


def files_in(path: Path) -> list[Path]:
    return sorted(each for each in (path, *path.rglob("*")) if each.is_file())


def not_empty(export: Export) -> FaultError:
    return refusal(f"{export.path} is not empty: give COPY the option OVERWRITE or OVERWRITE_OR_IGNORE")


@contextlib.contextmanager
def staged_beside(target: Path) -> Iterator[Path]:
    """Yields a free path of the same name, in a hidden folder on the target's file system."""
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f"{_STAGING_PREFIX}{hashlib.sha256(target.name.encode()).hexdigest()[:8]}-"
    # What an export of this target left when it crashed.
    for left in target.parent.glob(f"{prefix}*"):
        shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as folder:
        yield Path(folder) / target.name


def _replace_folder(staged: Path, target: Path) -> None:
    staged.mkdir(exist_ok=True)
    if target.exists():
        shutil.copymode(target, staged)
        libc, one, other = ctypes.CDLL(None), bytes(staged), bytes(target)
        if sys.platform == "darwin":
            failed = libc.renamex_np(one, other, _EXCHANGE)
        else:
            failed = libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _EXCHANGE)
        if not failed:
            return
        # NFS cannot swap two names. There the folder is missing for an instant, and still never mixed.
        target.rename(staged.with_name(f"old-{staged.name}"))
    staged.rename(target)
