"""Calls functions now and then while a command runs. Most commands take less time than starting a thread is worth."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator

# A fast disk takes 40 MB in this time.
_POLL_SECONDS = 0.02


class _Poller:
    """One thread for all the commands of a session."""

    def __init__(self) -> None:
        self.polls: list[Callable[[], None]] = []
        # It also keeps a poll from reaching the command after the one that it was meant for.
        self.changed = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self.changed:
                for poll in self.polls:
                    poll()
                if not self.polls:
                    self.changed.wait()


_poller = functools.cache(_Poller)


@contextlib.contextmanager
def polling(poll: Callable[[], None]) -> Iterator[None]:
    poller = _poller()
    with poller.changed:
        poller.polls.append(poll)
        poller.changed.notify()
    try:
        yield
    finally:
        with poller.changed:
            poller.polls.remove(poll)
