"""Provides empty DuckDB instances that reach nothing outside themselves."""

import functools
import queue
import threading
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from lakemill.tables import fold

# Opening an instance holds Python's lock, so it waits until most plans have been answered.
_SPARE_DELAY_SECONDS = 0.4

_lock = threading.Lock()
_spares: queue.SimpleQueue[duckdb.DuckDBPyConnection] = queue.SimpleQueue()


def connect() -> duckdb.DuckDBPyConnection:
    closed = ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions")
    connection = duckdb.connect(config={"threads": 1, **dict.fromkeys(closed, False)})
    connection.execute("SET python_enable_replacements = false; SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return connection


def fresh() -> duckdb.DuckDBPyConnection:
    """Is like `connect`, but opens the next one in the background. That takes a sixth of the plan after an edit."""
    try:
        return _spares.get_nowait()
    except queue.Empty:
        return connect()
    finally:
        threading.Timer(_SPARE_DELAY_SECONDS, keep_a_spare).start()


def keep_a_spare() -> None:
    if _spares.empty():
        _spares.put(connect())


def rows(sql: str) -> list[tuple[Any, ...]]:
    with _cursor() as cursor:
        return cursor.execute(sql).fetchall()


def shape(sql: str) -> list[tuple[str, str]]:
    """Binds a query that reads no table, and returns the name and the type of each column."""
    with _cursor() as cursor:
        return [(name, str(kind)) for name, kind, *_ in cursor.sql(sql).description]


@functools.lru_cache(maxsize=1024)
def type_named(text: str) -> DuckDBPyType:
    """Raises ValueError."""
    try:
        with _cursor() as cursor:
            return cursor.sqltype(text)
    except duckdb.Error:
        raise ValueError(f"{text!r} is not a type of DuckDB") from None


@functools.cache
def built_in_functions() -> dict[str, bool]:
    """Whether each one, by DuckDB's own word, always gives the same result for the same arguments."""
    stable = "bool_and(coalesce(stability, 'CONSISTENT') = 'CONSISTENT')"
    found = rows(f"SELECT function_name, {stable} FROM duckdb_functions() GROUP BY 1")
    return {fold(name): is_stable for name, is_stable in found}


def _cursor() -> duckdb.DuckDBPyConnection:
    with _lock:
        return _shared().cursor()


@functools.cache
def _shared() -> duckdb.DuckDBPyConnection:
    return connect()
