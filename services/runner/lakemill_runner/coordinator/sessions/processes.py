"""Session processes, as their runner sees them."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from lakemill.v1 import session_pb2
from lakemill.v1.session_pb2 import Fault, LeaseSessionRequest, LeaseSessionResponse
from lakemill_runner.framing import LENGTH, framed

# Users' Python runs in sessions, and has no business calling the services.
_WITHHELD = ("LAKEMILL_SERVICE_TOKEN", "LAKEMILL_TLS_KEY")
_KILLED = "the session was killed, most likely for want of memory"
_BUFFER_BYTES = 4 * 2**20


@dataclass(eq=False)
class SessionProcess:
    """A child process that runs DuckDB, with the socket to it and its scratch folder."""

    process: asyncio.subprocess.Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    scratch: Path
    idle_since: float = field(default_factory=time.monotonic)
    # No lease has had it yet, so it can still attach databases or run Python.
    is_fresh: bool = True
    # Those that its first lease had it load. It can neither unload them nor load others.
    extensions: tuple[str, ...] = ()

    @classmethod
    async def start(cls, scratch_root: Path) -> "SessionProcess":
        """Returns at once: the process opens the lake while its first command waits in the socket."""
        scratch = Path(tempfile.mkdtemp(prefix="session-", dir=scratch_root))
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "lakemill_runner.session", str(theirs.fileno()), str(scratch)),
                stdin=asyncio.subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={name: value for name, value in os.environ.items() if name not in _WITHHELD},
                # Out of reach of a signal to the runner's group, so that a drain can finish its step.
                start_new_session=True,
            )
        return cls(process, *await asyncio.open_unix_connection(sock=ours, limit=_BUFFER_BYTES), scratch)

    @property
    def is_alive(self) -> bool:
        return self.process.returncode is None

    def resident_bytes(self) -> int:
        try:
            return psutil.Process(self.process.pid).memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    def send(self, request: LeaseSessionRequest) -> None:
        self.writer.write(framed(request))

    async def receive(self) -> LeaseSessionResponse:
        try:
            (length,) = LENGTH.unpack(await self.reader.readexactly(LENGTH.size))
            return LeaseSessionResponse.FromString(await self.reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            status = await self.process.wait()
        how = f"signal {-status}" if status < 0 else f"exit status {status}"
        fault = Fault(kind=session_pb2.FAULT_KIND_CRASHED, message=f"the session crashed ({how})", ends_session=True)
        # SIGKILL is how the kernel ends a process when memory runs out.
        if status == -9:
            fault.kind, fault.message = session_pb2.FAULT_KIND_KILLED, _KILLED
        return LeaseSessionResponse(fault=fault)

    async def stop(self) -> None:
        # The whole group, with whatever a Python model started.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, 9)
        self.writer.close()
        await self.process.wait()
        await asyncio.to_thread(shutil.rmtree, self.scratch, ignore_errors=True)


@contextlib.contextmanager
def own_scratch(shared: Path) -> Iterator[Path]:
    """A folder for this runner alone. It also clears those that dead runners left, whose locks are free."""
    with _locked(shared):
        for left in shared.glob("runner-*"):
            with contextlib.suppress(BlockingIOError, FileNotFoundError), _locked(left, fcntl.LOCK_NB):
                shutil.rmtree(left, ignore_errors=True)
        stack = contextlib.ExitStack()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runner-", dir=shared)))
        stack.enter_context(_locked(folder))
    with stack:
        yield folder


@contextlib.contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
