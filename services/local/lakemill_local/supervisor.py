"""Starts the stack's processes side by side, restarts any that ends, and stops them in order."""

import contextlib
import functools
import gc
import importlib
import os
import select
import signal
import sys
import time
from datetime import UTC, datetime

from lakemill_common import settings
from lakemill_common.settings import SettingsError
from lakemill_local import backups, children, services
from lakemill_local.children import Child
from lakemill_local.home import Home
from lakemill_local.idleness import IdleWatch

# Postgres refuses to start for a moment after a kill, until its old backends have noticed.
_MAX_FAILED_STARTS = 5
# The runner drains through the catalog, which needs Postgres. With each group, how long it may take.
_STOP_ORDER = ((("runner",), 15.0), (("catalog", "planner"), 5.0), (("postgres",), 20.0))
# A full disk fails the steps that write. The stack stays up, so that the user can see that and drop tables.
_unless_disk_is_full = contextlib.suppress(OSError)


class Supervisor:
    """Starts Postgres and the services, keeps them running, and stops them when the stack is idle."""

    def __init__(self, home: Home, code_stamp: str) -> None:
        self._home, self._code_stamp = home, code_stamp
        self._postgres = services.postgres_of(home)
        self._children = {child.name: child for child in self._describe_children()}
        self._idleness = IdleWatch(home, settings.seconds("IDLE_TIMEOUT", "3h"))
        self._ready = False
        self._stop_reason = ""

    def run(self) -> None:
        """Does nothing if the home has a stack already."""
        os.chdir(self._home.path)
        if not (lock := self._home.lock()):
            return
        self._home.tend_ballast()
        earlier = self._home.read_state().get("pid")
        self._publish()
        children.post_guard(lock)
        if earlier:
            children.kill_leftovers(earlier, self._home.path)
        backups.finish_restores(self._home)
        wakeups = self._catch_signals()
        try:
            self._start(self._children["postgres"])
            _import_shared_libraries()
            while not self._stop_reason:
                self._tend()
                if select.select([wakeups], [], [], self._pause())[0]:
                    os.read(wakeups, 4096)
            _note(f"stopping: {self._stop_reason}")
        finally:
            self._stop()

    def _describe_children(self) -> list[Child]:
        home, postgres = self._home, self._postgres
        return [
            services.postgres_process(home, postgres),
            *(
                Child(
                    name,
                    functools.partial(services.serve, name, home, postgres),
                    functools.partial(services.is_listening, name, home),
                    home.log(name),
                )
                for name in ("runner", "planner", "catalog")
            ),
        ]

    def _catch_signals(self) -> int:
        """Gives a pipe that each signal makes readable, so that a child's end is seen at once."""

        def request_stop(number: int, _frame: object) -> None:
            self._stop_reason = signal.Signals(number).name

        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, request_stop)
        signal.signal(signal.SIGINT, request_stop)
        return reader

    def _pause(self) -> float:
        return 1.0 if self._ready and all(child.pid for child in self._children.values()) else 0.01

    def _tend(self) -> None:
        # Nobody could reach or stop a stack whose files someone has removed.
        if not (self._home.state.exists() and self._home.sockets.exists()):
            self._stop_reason = "its files were removed"
            return
        for child in self._children.values():
            if child.has_just_ended():
                self._note_end(child)
            if not child.pid and time.monotonic() >= child.due_at:
                self._start(child)
        if not self._ready and all(child.is_ready() for child in self._children.values()):
            self._ready = True
            self._publish()
        if self._ready:
            with _unless_disk_is_full:
                self._home.tend_ballast()
                self._home.trim_logs()
            if self._idleness.is_idle():
                self._stop_reason = "idle"

    def _start(self, child: Child) -> None:
        if child.name == "postgres":
            self._postgres.clear_locks()
        child.start()
        with _unless_disk_is_full:
            self._publish()

    def _note_end(self, child: Child) -> None:
        if self._ready:
            _note(f"{child.name} ended with status {child.status}: restarting it")
        elif child.status == children.MISCONFIGURED:
            raise SettingsError(child.last_words())
        elif child.failures >= _MAX_FAILED_STARTS:
            raise SettingsError(f"{child.name} does not start. The end of {child.log}:\n{child.last_words()}")

    def _publish(self) -> None:
        self._home.write_state(
            {
                "pid": os.getpid(),
                "home": str(self._home.path),
                "ready": self._ready,
                "server": self._home.address("catalog"),
                "code_stamp": self._code_stamp,
                "processes": {name: child.pid for name, child in self._children.items()},
            }
        )

    def _stop(self) -> None:
        self._ready = False
        with contextlib.suppress(OSError):  # The home may be gone.
            self._publish()
        for names, patience_seconds in _STOP_ORDER:
            children.stop([self._children[name] for name in names], patience_seconds)
        self._home.state.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._postgres.socket_folder.rmdir()
            self._home.sockets.rmdir()


def _import_shared_libraries() -> None:
    """Once and not three times, while Postgres starts. The children then share the memory too."""
    gc.disable()
    from lakemill_common import serving

    for module in ("lakemill.v1.projects_pb2", "lakemill.v1.workers_pb2"):
        importlib.import_module(module)
    # A collection in a child would otherwise write to every object, and so copy its page.
    serving.tune_collector()
    gc.enable()


def _note(text: str) -> None:
    with _unless_disk_is_full:
        print(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {text}", file=sys.stderr, flush=True)
