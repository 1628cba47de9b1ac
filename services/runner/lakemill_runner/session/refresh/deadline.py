"""Ends a refresh that takes far longer than a rebuild, as one may for which DuckDB has chosen a poor order of joins."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import duckdb

_REPEAT_SECONDS = 0.1


@contextlib.contextmanager
def interrupted_after(
    seconds: float, connection: duckdb.DuckDBPyConnection, when_late: Callable[[], None]
) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        pause = seconds
        # An interrupt that falls between two statements is lost.
        while not done.wait(pause):
            connection.interrupt()
            pause = _REPEAT_SECONDS

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    except duckdb.InterruptException as error:
        when_late()
        raise duckdb.InterruptException(f"it was stopped after {seconds:.0f} s") from error
    finally:
        done.set()
        watcher.join()
