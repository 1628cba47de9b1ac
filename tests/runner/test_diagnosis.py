"""Which errors count as outages. Those of users' data are raised by DuckDB itself."""

import errno

import duckdb
import pytest

from lakemill.jsonform import word
from lakemill.tables import literal
from lakemill.v1.session_pb2 import FaultKind
from lakemill_runner.session.diagnosis import diagnose

DISGUISES = [
    "HTTP 502 Bad Gateway",
    "Transaction conflict",
    "IO Error: Unable to connect to Postgres",
    "Failed to prepare query",
    "Out of Memory Error: max_temp_directory_size",
    "No space left on device duckdb_temp",
]
READERS = [
    "select {}->>'ok'",
    "select error({})",
    "select {}::int",
    "select strptime({}, '%Y')",
    "select regexp_matches('', '(' || {})",
    "select timezone({}, now())",
    "select map([{0}, {0}], [1, 2])",
    "from read_csv({})",
    "select {{'a': 1}}[{}]",
]


@pytest.mark.parametrize("reader", READERS)
def test_users_data_never_decides_the_kind(reader):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for text in DISGUISES:
        with pytest.raises(duckdb.Error) as raised:
            connection.execute(reader.format(literal(text))).fetchall()
        assert word(FaultKind, diagnose(raised.value).kind) == "user", raised.value


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (duckdb.Error('Failed to execute query "ROLLBACK": server closed the connection unexpectedly'), "transient"),
        (duckdb.Error("Failed to get partition information from DuckLake: server closed the connection"), "transient"),
        (duckdb.IOException('IO Error: Unable to connect to Postgres at "": no such file'), "transient"),
        (duckdb.Error('Invalid Error: Failed to execute query "select 1": server closed the connection'), "transient"),
        (duckdb.BinderException('Binder Error: Failed to prepare query "select 1": no connection'), "transient"),
        (duckdb.HTTPException("HTTP Error: HTTP GET error on 's3://a/b' (HTTP 503)"), "transient"),
        (duckdb.HTTPException("HTTP Error: HTTP GET error on 's3://a/b' (HTTP 404)"), "user"),
        (duckdb.IOException('IO Error: Could not write file "a.parquet": No space left on device'), "transient"),
        (duckdb.IOException('IO Error: Could not write file "duckdb_temp_0": No space left on device'), "spill"),
        (duckdb.OutOfMemoryException("Out of Memory Error: set by the 'max_temp_directory_size' setting"), "spill"),
        (duckdb.OutOfMemoryException("Out of Memory Error: failed to pin block"), "memory"),
        (duckdb.TransactionException("TransactionContext Error: Failed to commit:\nTransaction conflict"), "replay"),
        (OSError(errno.ENOSPC, "No space left on device"), "transient"),
        (MemoryError(), "memory"),
        (RuntimeError("HTTP 502"), "user"),
    ],
)
def test_the_kind_of_a_fault(error, kind):
    assert word(FaultKind, diagnose(error).kind) == kind
