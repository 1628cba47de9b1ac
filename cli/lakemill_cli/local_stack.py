"""This module finds, starts and stops the local stack, whose supervisor is `python -m lakemill_local`."""

import contextlib
import importlib.util
import itertools
import json
import os
import signal
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lakemill_cli.refusal import RefusalError

_SERVER_PACKAGES = ("lakemill", *(f"lakemill_{part}" for part in ("common", "planner", "catalog", "runner", "local")))
# A start may have to wait for Postgres' crash recovery, and a stop for a runner's last commit.
_PATIENCE_SECONDS = 120
# Postgres stops when it cannot add a segment of this size to its log.
_LEAST_FREE_BYTES = 16 * 2**20
# By default glibc gives each large message back to the kernel, and keeps few of the small blocks that DuckDB plans
# with. This saves a fifth of a large query's time and a thirtieth of a small model's. The Dockerfile sets the same.
_MALLOC_TUNING = (
    "glibc.malloc.mmap_threshold=4194304:glibc.malloc.trim_threshold=16777216:glibc.malloc.tcache_count=2000"
)


@dataclass(frozen=True)
class StackState:
    """This is what the supervisor publishes in `stack.json` about a running stack."""

    pid: int
    ready: bool
    server: str
    code_stamp: str
    processes: dict[str, int]


class LocalStack:
    """A local stack is the Postgres and the services that run in the background for one LAKEMILL_HOME."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._log = home / "logs" / "stack.log"
        self._launched: subprocess.Popen[bytes] | None = None
        self._log_offset = 0

    @classmethod
    def of_user(cls) -> "LocalStack":
        if not (home := os.environ.get("LAKEMILL_HOME")):
            import platformdirs

            home = platformdirs.user_data_dir("lakemill")
        return cls(Path(home).expanduser().resolve())

    def state(self) -> StackState | None:
        """None when no stack runs. A file that a crash or a reboot left counts for nothing without the lock."""
        if not self._is_locked():
            return None
        try:
            published = json.loads((self.home / "stack.json").read_bytes())
            # A copy of a home has the original's file, until its own stack has written one.
            if published.get("home", str(self.home)) != str(self.home):
                return None
            return StackState(**{field: published[field] for field in StackState.__annotations__})
        except (FileNotFoundError, ValueError):
            return None

    def settled_state(self) -> StackState | None:
        """Waits out the instant in which a stack holds the lock and has published nothing, or has just died."""
        for _ in self._patiently("answer"):
            if (state := self.state()) or not self._is_locked():
                break
        return state

    def launch(self) -> None:
        """Starts a stack if none runs, and does not wait. If commands race, the supervisors' lock picks one."""
        if self._is_locked() or (self._launched and self._launched.poll() is None):
            return
        self._prepare_home()
        with self._log.open("ab") as log:
            self._log_offset = log.tell()
            self._launched = subprocess.Popen(
                self._command("serve", code_stamp()),
                cwd=self.home,
                env={"GLIBC_TUNABLES": _MALLOC_TUNING, **os.environ},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def ensure(self) -> StackState:
        """Returns a stack that is ready, and starts one if none runs."""
        for _ in self._patiently("start"):
            if self._launched and self._launched.poll() is not None:
                failed, self._launched = self._launched.returncode > 0, None
                if failed:
                    self.refuse_full_disk()
                    words = self._log.read_bytes()[self._log_offset :].decode(errors="replace").strip()
                    raise RefusalError(f"the local stack did not start: {words}")
            # A supervisor that lost a race must have gone, or it could start a stack after the next `down`.
            if (state := self.state()) and state.ready and (not self._launched or self._launched.pid == state.pid):
                return state
            self.launch()
        raise AssertionError("unreachable")

    def stop(self, pid: int) -> None:
        """Stops that very stack, and not one that another command has started since."""
        for attempt in self._patiently("stop"):
            state = self.state()
            if state.pid != pid if state else not self._is_locked():
                return
            if state and not attempt:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)

    def back_up(self, target: Path) -> None:
        self.ensure()
        self._run("backup", target)

    def restore(self, source: Path) -> Path | None:
        """Restarts the stack on the backup's state. Returns the folder that keeps the state before, if any."""
        self._prepare_home()
        kept = Path(self._run("restore", source))
        if state := self.settled_state():
            self.stop(state.pid)
        self.ensure()
        return kept if kept.exists() else None

    def refuse_full_disk(self) -> None:
        """For when the stack does not answer: with no room for its logs, it could not say why."""
        disk = os.statvfs(self.home)
        if disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES:
            raise RefusalError(
                f"the disk that holds {self.home} is full, so Postgres cannot write: free 100 MB there, "
                "and then 'lakemill maintain --older-than 0s' can free the lake's history"
            )

    def _command(self, name: str, argument: object) -> list[str]:
        """With -P and another working folder, no file beside the user's models can stand in for a module."""
        return [sys.executable, "-P", "-m", "lakemill_local", name, str(self.home), str(argument)]

    def _run(self, name: str, path: Path) -> str:
        done = subprocess.run(self._command(name, path.resolve()), cwd=self.home, capture_output=True, text=True)
        if done.returncode:
            raise RefusalError(done.stderr.strip())
        return done.stdout

    def _is_locked(self) -> bool:
        try:
            with (self.home / "stack.lock").open("rb") as lock:
                import fcntl  # Windows has none, and no lock file either.

                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _prepare_home(self) -> None:
        if sys.platform == "win32":
            raise RefusalError(
                "the local stack does not run on Windows: install Lakemill inside WSL, "
                "or name a server with --server or LAKEMILL_SERVER"
            )
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = self.home / "stack.lock"
        # As after `sudo -E lakemill`: root's files would lock the owner out of their own stack.
        if lock.exists() and lock.stat().st_uid != os.geteuid():
            raise RefusalError(f"{self.home} holds another user's stack: set LAKEMILL_HOME to a folder of yours")
        self._log.parent.mkdir(mode=0o700, exist_ok=True)

    def _patiently(self, verb: str) -> Iterator[int]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for attempt in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
            yield attempt
            time.sleep(0.01)
        raise RefusalError(
            f"the local stack did not {verb} in {_PATIENCE_SECONDS} s: see the logs in {self._log.parent}"
        )


def code_stamp() -> str:
    """Changes when the services' code is upgraded or edited. It takes about a millisecond."""
    stamp = 0
    for package in _SERVER_PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec is not None
        assert spec.origin is not None
        for folder, subfolders, files in os.walk(Path(spec.origin).parent):
            subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
            for path in (f"{folder}/{name}" for name in sorted(files) if name.endswith((".py", ".sql"))):
                with contextlib.suppress(FileNotFoundError):
                    stamp = zlib.crc32(os.fsencode(f"{path} {os.stat(path).st_mtime_ns}"), stamp)  # noqa: PTH116
    return f"{stamp:08x}"
