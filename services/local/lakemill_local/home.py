"""The folder that holds a stack's state."""

import fcntl
import hashlib
import json
import os
import random
import re
import shutil
import stat
import time
from pathlib import Path
from typing import IO, Any

from lakemill_common.settings import SettingsError

# A socket's path holds about 100 bytes, and appears unquoted in URLs and in Postgres' settings.
_FIT_FOR_SOCKETS = re.compile(r"[\w/.-]{1,70}", re.ASCII)
# Each log has one earlier generation beside it.
_MAX_LOG_BYTES = 8 * 2**20
# Room for a segment of Postgres' log, and as much again.
_BALLAST_BYTES = 32 * 2**20


class Home:
    """A stack's folder, created if need be. The CLI knows `stack.lock`, `stack.json` and `logs/stack.log` in it."""

    def __init__(self, path: Path) -> None:
        self.path = path = path.resolve()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.sockets, self.state = socket_folder(path), path / "stack.json"
        self.lake, self.scratch = path / "lake", path / "scratch"
        self.postgres, self.logs = path / "postgres", path / "logs"
        for folder in (self.sockets, self.lake, self.scratch, self.postgres, self.logs):
            make_private(folder)

    def socket(self, service: str) -> Path:
        return self.sockets / f"{service}.sock"

    def address(self, service: str) -> str:
        return f"unix:{self.socket(service)}"

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def lock(self) -> IO[bytes] | None:
        """Held for the stack's whole life, and freed by the kernel however that ends. None if a stack has it."""
        file = (self.path / "stack.lock").open("ab")
        # The CLI takes it shared, for an instant, to see whether a stack is up. Only a stack keeps others out.
        while not _try_lock(file, fcntl.LOCK_EX):
            if not _try_lock(file, fcntl.LOCK_SH):
                file.close()
                return None
            fcntl.flock(file, fcntl.LOCK_UN)
            time.sleep(random.uniform(0, 0.005))
        return file

    def read_state(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.state.read_bytes()))
        except (FileNotFoundError, ValueError):  # A power cut may leave it empty.
            return {}

    def write_state(self, state: dict[str, Any]) -> None:
        draft = self.state.with_suffix(".new")
        draft.write_text(json.dumps(state))
        draft.replace(self.state)

    def tend_ballast(self) -> None:
        """Holds a little of the disk, and gives it up when the rest is full, so that Postgres can go on."""
        ballast, free = self.path / "ballast", shutil.disk_usage(self.path).free
        if free < _BALLAST_BYTES // 2:
            ballast.unlink(missing_ok=True)
        elif free > _BALLAST_BYTES * 3 and not ballast.exists():
            with ballast.open("wb") as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)
                else:
                    file.write(bytes(_BALLAST_BYTES))

    def trim_logs(self) -> None:
        """Copies and truncates, because the writers keep their files open, in append mode."""
        for log in self.logs.glob("*.log"):
            if (size := log.stat().st_size) > _MAX_LOG_BYTES:
                with log.open("rb") as source, log.with_suffix(".log.1").open("wb") as earlier:
                    source.seek(size - _MAX_LOG_BYTES)
                    shutil.copyfileobj(source, earlier)
                os.truncate(log, 0)


def socket_folder(home: Path) -> Path:
    """The same at every start, whatever $TMPDIR is: users keep what `lakemill attach` printed."""
    if _FIT_FOR_SOCKETS.fullmatch(str(home)):
        return home / "run"
    return Path("/tmp", f"lakemill-{os.geteuid()}-{hashlib.sha256(bytes(home)).hexdigest()[:16]}")


def make_private(folder: Path) -> None:
    """Whoever can open the sockets is an admin, so a folder that someone else prepared is refused."""
    folder.mkdir(mode=0o700, exist_ok=True)
    if {folder.lstat().st_uid, folder.stat().st_uid} != {os.geteuid()}:
        raise SettingsError(f"{folder} belongs to another user: remove it, or set LAKEMILL_HOME to a folder of yours")
    if stat.S_IMODE(folder.stat().st_mode) != 0o700:
        folder.chmod(0o700)


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
