"""Tells the runner of a step's statements while it runs, since a session that is stopped cannot list them after."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from lakemill.v1.session_pb2 import LeaseSessionResponse, StatementsSoFar, StepOutcome
from lakemill_runner.session.polling import polling

# Most steps of a large project have ended by then, and so send nothing more than their outcome.
_SILENT_SECONDS = 0.1


@contextlib.contextmanager
def announcing(outcome: StepOutcome, send: Callable[[LeaseSessionResponse], None]) -> Iterator[Callable[[], None]]:
    """Yields the function to call whenever a statement of the outcome begins or ends."""
    due, lock, first, has_spoken = time.monotonic() + _SILENT_SECONDS, threading.Lock(), 0, False

    def announce() -> None:
        nonlocal first, has_spoken
        with lock:
            if time.monotonic() >= due and (statements := outcome.statements[first:]):
                send(LeaseSessionResponse(so_far=StatementsSoFar(first=first, statements=statements), more=True))
                # The last may still change.
                first, has_spoken = first + len(statements) - 1, True

    # This tells of the statement that is running when the silence ends.
    with polling(lambda: None if has_spoken else announce()):
        yield announce
