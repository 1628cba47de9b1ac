"""Ends a refresh that takes far longer than a rebuild, as one may for which DuckDB has chosen a poor order of joins."""

import contextlib
import time
from collections.abc import Callable, Iterator

import duckdb

from lakemill_runner.session.polling import polling


@contextlib.contextmanager
def interrupted_after(
    seconds: float, connection: duckdb.DuckDBPyConnection, when_late: Callable[[], None]
) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    try:
        # It is repeated, since an interrupt that falls between two statements is lost.
        with polling(lambda: connection.interrupt() if time.monotonic() > deadline else None):
            yield
    except duckdb.InterruptException as error:
        when_late()
        raise duckdb.InterruptException(f"it was stopped after {seconds:.0f} s") from error
