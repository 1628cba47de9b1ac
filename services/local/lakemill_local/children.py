"""The supervisor's child processes. They are forked, so that the libraries they share are imported once."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from lakemill_common.settings import SettingsError

# A child that lives this long has recovered from whatever ended it before.
_STEADY_SECONDS = 10.0
_MAX_BACKOFF_SECONDS = 5.0
# The exit status of a child that is set up wrongly, and that no restart will cure.
MISCONFIGURED = 2


@dataclass
class Child:
    """One process of the local stack, with the way to start it and to tell that it is ready."""

    name: str
    work: Callable[[], object]
    is_ready: Callable[[], bool]
    log: Path
    stop_signal: signal.Signals = signal.SIGTERM
    pid: int = 0
    status: int = 0
    # Early deaths in a row.
    failures: int = 0
    started_at: float = 0.0
    due_at: float = 0.0

    def start(self) -> None:
        self.pid, self.started_at = fork(self.work, self.log), time.monotonic()

    def has_just_ended(self) -> bool:
        """Reaps it, and sets the time of the next start."""
        if not self.pid or (status := poll(self.pid)) is None:
            return False
        now = time.monotonic()
        self.failures = self.failures + 1 if now - self.started_at < _STEADY_SECONDS else 0
        self.pid, self.status = 0, status
        self.due_at = now + min(0.05 * 2 ** min(self.failures, 10), _MAX_BACKOFF_SECONDS)
        return True

    def last_words(self) -> str:
        return "\n".join(
            self.log.read_text(errors="replace").splitlines()[-1 if self.status == MISCONFIGURED else -8 :]
        )


def fork(work: Callable[[], object], log: Path) -> int:
    """Safe only while this process has neither threads nor a gRPC channel."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        os.dup2(output, 1)
        os.dup2(output, 2)
        # Above all the stack's lock and the guard's pipe, which must close when the supervisor ends.
        os.closerange(3, 256)
        work()
        status = 0
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else 1
    except SettingsError as error:
        print(error, file=sys.stderr)
        status = MISCONFIGURED
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def poll(pid: int) -> int | None:
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


def stop(children: Iterable[Child], patience_seconds: float) -> None:
    running, deadline = [child for child in children if child.pid], time.monotonic() + patience_seconds
    for child in running:
        os.kill(child.pid, child.stop_signal)
    for child in running:
        while not child.has_just_ended():
            if time.monotonic() > deadline:
                os.kill(child.pid, signal.SIGKILL)
            time.sleep(0.005)


def post_guard(lock: IO[bytes]) -> None:
    """Leaves no orphans, even after kill -9: a shell waits for this process to end, then kills its group.

    The shell shares the lock, so the next stack cannot start before that is done.
    """
    if os.getpgrp() != os.getpid():
        os.setpgrp()
    # The writing end is never used or closed: the kernel closes it, however this process ends.
    reader, _writer = os.pipe()
    script = "trap '' HUP INT TERM; read _; kill -s KILL 0"
    subprocess.Popen(["/bin/sh", "-c", script], stdin=reader, pass_fds=[lock.fileno()])
    os.close(reader)


def kill_leftovers(group: int, folder: Path) -> None:
    """Ends what an earlier stack left when its guard was killed with it."""
    import psutil

    leftovers = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            # After a reboot the group's id may be anyone's, but only ours work in the home.
            if os.getpgid(process.pid) == group != os.getpgrp() and Path(process.cwd()).is_relative_to(folder):
                process.kill()
                leftovers.append(process)
    psutil.wait_procs(leftovers, timeout=1)
