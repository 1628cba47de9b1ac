"""Tells a mistake in a model from a fault that may pass."""

import errno
import re

import duckdb

from lakemill.errors import LakemillError
from lakemill.v1.session_pb2 import (
    FAULT_KIND_MEMORY,
    FAULT_KIND_PASSING,
    FAULT_KIND_REPLAY,
    FAULT_KIND_SPILL,
    FAULT_KIND_USER,
    Fault,
    FaultKind,
)
from lakemill_common.storage import UnstorableError
from lakemill_runner.faults import FaultError

# DuckDB gives these the same classes as a user's mistakes, so only the text can tell.
_PASSING = re.compile(
    "Unable to connect to Postgres|server closed the connection|terminating connection|no connection to the server"
    "|connection (to server|not open|pointer is NULL)|the database system is|Failed to .* DuckLake"
    "|Failed to execute query|No space left on device|Disk quota exceeded|Input/output error|Could not write file"
    r"|HTTP (5\d\d|429)|Could not (establish connection|connect to server)|Timeout was reached"
)
# A query of the metadata is prepared while a statement is bound, so its failure is a binder's error.
_PREPARING = re.compile("Failed to (prepare query|describe prepared statement)")
_CONFLICT = re.compile("Transaction conflict|Exceeded the maximum retry count")
# For a missing table DuckDB suggests the nearest name, even among its own tables and the lake's metadata.
_SYSTEM_SUGGESTION = re.compile(
    r'\nDid you mean "(?:[^"\n]*\.)?(?:__ducklake_metadata_|pg_|sqlite_|duckdb_|pragma_|information_schema\.).*'
)


def diagnose(error: BaseException, committing: bool) -> Fault:
    if isinstance(error, FaultError):
        return error.fault
    if isinstance(error, LakemillError):
        return Fault(kind=FAULT_KIND_USER, message=error.message, reason=error.reason)
    # The position that DuckDB quotes is in the composed statement, not in the user's file.
    message = re.sub(r"\n+LINE \d+:.*|\n+Stack Trace:.*", "", _without_system_tables(str(error)), flags=re.DOTALL)
    if not isinstance(error, duckdb.Error | UnstorableError | OSError):
        message = f"{type(error).__name__}: {message}"
    return Fault(kind=_kind(error, message, committing), message=message)


def breaks_session(error: BaseException, fault: Fault) -> bool:
    """DuckDB refuses all work after an internal error, and connections that failed once are not worth keeping."""
    return isinstance(error, duckdb.FatalException | duckdb.InternalException) or fault.kind == FAULT_KIND_PASSING


def _without_system_tables(message: str) -> str:
    return _SYSTEM_SUGGESTION.sub("", message) if "Table with name" in message else message


def _kind(error: BaseException, message: str, committing: bool) -> FaultKind.ValueType:
    if isinstance(error, duckdb.Error) and _CONFLICT.search(message):
        return FAULT_KIND_REPLAY
    if committing:
        return FAULT_KIND_PASSING
    if "max_temp_directory_size" in message or ("No space left" in message and "duckdb_temp" in message):
        return FAULT_KIND_SPILL
    if isinstance(error, MemoryError) or message.startswith("Out of Memory Error"):
        return FAULT_KIND_MEMORY
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return FAULT_KIND_PASSING
    passing = isinstance(error, duckdb.Error) and not _quotes_the_user(error) and _PASSING.search(message)
    return FAULT_KIND_PASSING if passing else FAULT_KIND_USER


def _quotes_the_user(error: duckdb.Error) -> bool:
    """Such a message may hold any words."""
    if isinstance(error, duckdb.BinderException):
        return not _PREPARING.search(str(error))
    return isinstance(error, duckdb.ConversionException | duckdb.ParserException)
