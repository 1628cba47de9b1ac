"""This module follows a run to its end, across restarts of the server."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from lakemill.errors import LakemillError, Reason
from lakemill.v1.runs_pb2 import (
    RUN_STATE_CANCELLED,
    RUN_STATE_FAILED,
    RUN_STATE_SUCCEEDED,
    CancelRunRequest,
    Run,
    WatchRunRequest,
    WatchRunResponse,
)
from lakemill_cli.output import Output
from lakemill_cli.progress import progress_for

if TYPE_CHECKING:
    from lakemill_cli.connection import Connection

ENDED = (RUN_STATE_SUCCEEDED, RUN_STATE_FAILED, RUN_STATE_CANCELLED)
# The run goes on without us, so giving up early would report a failure that is none.
_RECONNECT_SECONDS = 600


def watch(
    client: "Connection", run_id: str, note: Callable[[str], None], include_logs: bool = False
) -> Iterator[WatchRunResponse]:
    """Yields each change to the run. The last has the run's final state and all its steps."""
    request = WatchRunRequest(run_id=run_id, include_logs=include_logs)
    lost_at = None
    while True:
        try:
            for update in client.runs.WatchRun(request):
                lost_at = None
                request.after_sequence = update.logs[-1].sequence if update.logs else request.after_sequence
                yield update
                if update.run.state in ENDED:
                    return
        except LakemillError as error:
            if error.reason != Reason.UNAVAILABLE or (lost_at and time.monotonic() - lost_at > _RECONNECT_SECONDS):
                raise
        if not lost_at:
            lost_at = time.monotonic()
            note(f"waiting: lost the server, reconnecting to run {run_id}")
        time.sleep(0.1)


class Waiter:
    """A waiter shows a run's progress until it ends. One Ctrl-C or SIGTERM cancels the run, and a second leaves."""

    def __init__(self, client: "Connection", out: Output) -> None:
        self._client, self._out = client, out
        self._run_id = ""
        self.interrupted = False

    def wait(self, queue: Callable[[], Run]) -> Run:
        """`queue` is called here, so that an interrupt while the run is being queued still cancels it."""
        with self._catching_interrupts():
            run = queue()
            self._run_id = run.id
            if self.interrupted:
                self._cancel()
            with progress_for(self._out) as progress:
                for update in watch(self._client, run.id, progress.say):
                    run = update.run
                    progress.update(run)
        return run

    @contextlib.contextmanager
    def _catching_interrupts(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, self._on_interrupt) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _on_interrupt(self, _number: int, _frame: object) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True
        if self._run_id:
            # The handler may have interrupted gRPC or a write, neither of which may be entered again.
            threading.Thread(target=self._cancel, daemon=True).start()

    def _cancel(self) -> None:
        self._out.note("Cancelling the run. Press Ctrl-C again to leave without waiting.")
        try:
            self._client.runs.CancelRun(CancelRunRequest(run_id=self._run_id))
        except LakemillError as error:
            self._out.note(f"error: could not cancel run {self._run_id}: {error}")
