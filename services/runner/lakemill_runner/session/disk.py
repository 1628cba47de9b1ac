"""Stops a command before it fills a disk, which on a laptop would stop Postgres too, and removes what it wrote."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from lakemill.errors import LakemillError, Reason
from lakemill.v1.session_pb2 import FAULT_KIND_TRANSIENT
from lakemill_common.lake import Lake
from lakemill_runner.session.diagnosis import diagnose
from lakemill_runner.session.ducklake import WritableLake, unused_files
from lakemill_runner.session.polling import polling

# What writers leave free, unless that is over a quarter of the disk. Postgres' log may grow to this size.
_RESERVE_BYTES = 256 * 2**20
# Listing the open files costs more, and one that is open for less time than this is small.
_POLLS_PER_LISTING = 10


@contextlib.contextmanager
def watching(lake: WritableLake, scratch: Path, writes_lake: bool) -> Iterator[None]:
    """What does not write the lake may spill into half of what is left, so that queries work on a full disk."""
    watch = _Watch(lake, {str(scratch): _floor(str(scratch), share_of_free=0.5)})
    if writes_lake and lake.folder:
        watch.floors[lake.folder] = _floor(lake.folder)
        if watch.is_short():
            raise _full(watch)
    try:
        with polling(watch.poll):
            yield
    except Exception as error:
        # After a transient fault a commit may still be on its way, with these very files.
        if watch.is_short() or diagnose(error).kind != FAULT_KIND_TRANSIENT:
            watch.remove_files()
        if watch.short:
            raise _full(watch) from error
        raise


@dataclass
class _Watch:
    lake: WritableLake
    # By folder, the free bytes below which the command is stopped.
    floors: dict[str, int]
    started_ms: int = field(default_factory=lambda: time.time_ns() // 10**6)
    opened: set[str] = field(default_factory=set)
    polls: int = 0
    # The folder whose disk ran short.
    short: str = ""

    def is_short(self) -> bool:
        self.short = self.short or next((each for each, floor in self.floors.items() if _free(each) < floor), "")
        return bool(self.short)

    def poll(self) -> None:
        self.polls += 1
        is_short = self.is_short()
        if self.lake.folder in self.floors and (is_short or self.polls % _POLLS_PER_LISTING == 0):
            self.opened |= _open_files()
        # It is repeated, since one that falls between two statements is lost.
        if is_short:
            self.lake.connection.interrupt()

    def remove_files(self) -> None:
        """A rollback removes only the files of the statements that succeeded."""
        if paths := [path for path in self.opened if Path(path).is_relative_to(Path(self.lake.folder).resolve())]:
            # Upkeep finds later what cannot be removed now.
            with contextlib.suppress(duckdb.Error, OSError), self.lake.connection.cursor() as cursor:
                for path in unused_files.never_committed(Lake(cursor), paths, self.started_ms):
                    Path(path).unlink(missing_ok=True)


def _open_files() -> set[str]:
    import psutil  # Only a slow step needs it.

    with contextlib.suppress(psutil.Error, OSError):
        return {file.path for file in psutil.Process().open_files()}
    return set()


def _floor(folder: str, share_of_free: float | None = None) -> int:
    disk = shutil.disk_usage(folder)
    reserve = min(_RESERVE_BYTES, disk.total // 4)
    return reserve if share_of_free is None else min(reserve, int(disk.free * share_of_free))


def _free(folder: str) -> float:
    with contextlib.suppress(OSError):  # The command itself will say that the folder has gone.
        return shutil.disk_usage(folder).free
    return float("inf")


def _full(watch: _Watch) -> LakemillError:
    return LakemillError(
        Reason.LIMIT_EXCEEDED,
        f"the disk that holds {watch.short} is nearly full, and this would leave it under "
        f"{watch.floors[watch.short] / 2**20:,.0f} MiB: free some space there. 'lakemill status' shows how much of "
        "the lake is history, and 'lakemill maintain --older-than 0s' frees that",
    )
