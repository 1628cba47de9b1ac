"""Tells a mistake in a model from a transient fault."""

import errno
import re

import duckdb

from lakemill.errors import LakemillError
from lakemill.v1.session_pb2 import Fault, FaultKind
from lakemill_common.storage import UnstorableError
from lakemill_runner.faults import FaultError

# DuckDB's message starts with the class of the error. Only these can be an outage: a conversion, a JSON function
# or `error()` fails in others, whose messages hold users' data. The metadata is queried while a statement is bound, so
# a lost Postgres can also be a binder's error.
_MAY_BE_AN_OUTAGE = re.compile(
    "(IO|HTTP|Invalid|Connection|TransactionContext|FATAL|INTERNAL) Error: "
    "|Binder Error: Failed to (prepare query|describe prepared statement|[a-z -]+ DuckLake)"
    # Some errors of the metadata have no class at all.
    "|Failed to "
    "|Invalid Configuration Error: Secret Validation Failure"
)
_OUTAGE = re.compile(
    "Unable to connect to Postgres|server closed the connection|terminating connection|no connection to the server"
    "|connection (to server|not open|pointer is NULL)|the database system is|Failed to .* DuckLake"
    "|Failed to (execute|prepare) query|No space left on device|Disk quota exceeded|Input/output error"
    r"|Could not write file|HTTP (5\d\d|429)|Could not (establish connection|connect to server)|Timeout was reached"
    # The server that hands out a role's keys did not.
    "|Secret Validation Failure"
)
_CONFLICT = re.compile("TransactionContext Error: .*(Transaction conflict|Exceeded the maximum retry count)", re.DOTALL)
# A path may be computed from users' data.
_QUOTED = re.compile(r""""[^"]*"|(?<!\w)'[^']*'""")
# How DuckDB passes on the error of a query whose rows were being streamed.
_WRAPPER = "Invalid Input Error: Attempting to execute an unsuccessful or closed pending query result\nError: "
# For a missing table DuckDB suggests the nearest name, even among its own tables and the lake's metadata.
_SYSTEM_SUGGESTION = re.compile(
    r'\nDid you mean "(?:[^"\n]*\.)?(?:__ducklake_metadata_|pg_|sqlite_|duckdb_|pragma_|information_schema\.).*'
)


def diagnose(error: BaseException, committing: bool = False) -> Fault:
    """Says what kind of fault an error is. What a user's SQL or data puts into a message never decides that."""
    if isinstance(error, FaultError):
        return error.fault
    if isinstance(error, LakemillError):
        return Fault(kind=FaultKind.FAULT_KIND_USER, message=error.message, reason=error.reason)
    # The position that DuckDB quotes is in the composed statement, not in the user's file.
    message = re.sub(r"\n+LINE \d+:.*|\n+Stack Trace:.*", "", _without_system_tables(str(error)), flags=re.DOTALL)
    if not isinstance(error, duckdb.Error | UnstorableError | OSError):
        message = f"{type(error).__name__}: {message}"
    kind = _kind(error, committing)
    # A note is the place in the user's files.
    if kind == FaultKind.FAULT_KIND_USER and (places := getattr(error, "__notes__", None)):
        message = f"{places[0]}: {message}"
    # DuckDB refuses all work after an internal error, and connections that failed once are not worth keeping.
    is_broken = (
        isinstance(error, duckdb.FatalException | duckdb.InternalException) or kind == FaultKind.FAULT_KIND_TRANSIENT
    )
    return Fault(kind=kind, message=message, ends_session=is_broken, cause=_cause(error))


def _cause(error: BaseException) -> str:
    """Goes by the error's class alone, since its text may hold users' data."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", type(error).__name__.removesuffix("Exception").removesuffix("Error"))
    return f"{words.lower()} error in its SQL".lstrip() if isinstance(error, duckdb.Error) else f"{words.lower()} error"


def _without_system_tables(message: str) -> str:
    return _SYSTEM_SUGGESTION.sub("", message) if "Table with name" in message else message


def _kind(error: BaseException, committing: bool) -> FaultKind.ValueType:
    text = str(error).removeprefix(_WRAPPER) if isinstance(error, duckdb.Error) else ""
    if _CONFLICT.match(text):
        return FaultKind.FAULT_KIND_REPLAY
    if committing or (isinstance(error, OSError) and error.errno == errno.ENOSPC):
        return FaultKind.FAULT_KIND_TRANSIENT
    if isinstance(error, MemoryError) or text.startswith("Out of Memory Error"):
        return FaultKind.FAULT_KIND_SPILL if "max_temp_directory_size" in text else FaultKind.FAULT_KIND_MEMORY
    if not (_MAY_BE_AN_OUTAGE.match(text) and _OUTAGE.search(_QUOTED.sub("", text))):
        return FaultKind.FAULT_KIND_USER
    return (
        FaultKind.FAULT_KIND_SPILL
        if "No space left" in text and "duckdb_temp" in text
        else FaultKind.FAULT_KIND_TRANSIENT
    )
