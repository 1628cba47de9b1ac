"""Streams a query's rows, formatted by DuckDB itself, so that memory stays flat and no value passes through Python."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

from lakemill.tables import identifier, literal
from lakemill.v1.lake_pb2 import ROW_FORMAT_CSV, ROW_FORMAT_TEXT, QueryRequest, QueryResponse
from lakemill.v1.step_pb2 import Column
from lakemill_common.storage import Shape, shape_of
from lakemill_runner.session.work import execute

_CHUNK_BYTES = 2**20


def stream(
    connection: duckdb.DuckDBPyConnection, request: QueryRequest, scratch: Path, send: Callable[[QueryResponse], None]
) -> int:
    """Gives the number of rows."""
    rows = f"FROM (\n{request.sql}\n)" + (f" LIMIT {request.limit}" if request.limit else "")
    shape = shape_of(connection, rows)
    send(QueryResponse(columns=[Column(name=name, type=str(kind)) for name, kind in shape]))
    values, options = _formatting(request, shape)
    pipe = scratch / "rows"
    pipe.unlink(missing_ok=True)
    os.mkfifo(pipe)

    def forward() -> None:
        with pipe.open("rb") as formatted:
            while data := formatted.read(_CHUNK_BYTES):
                send(QueryResponse(data=data))

    with ThreadPoolExecutor(1) as executor:
        forwarding = executor.submit(forward)
        # Held open so that the reader ends even if the query fails before it opens the pipe.
        with pipe.open("wb"):
            copy = f"COPY (SELECT {values} FROM ({rows})) TO {literal(str(pipe))} ({options}, USE_TMP_FILE false)"
            [(count,)] = execute(connection, copy)
        forwarding.result()
    return int(count)


def _formatting(request: QueryRequest, shape: Shape) -> tuple[str, str]:
    if request.format == ROW_FORMAT_CSV:
        return "*", "FORMAT csv, HEADER"
    if request.format == ROW_FORMAT_TEXT:
        texts = ", ".join(f"{identifier(name)}::VARCHAR" for name, _ in shape)
        return f"json_array({texts})", "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER E'\\x01'"
    return ", ".join(
        f"{_json_value(identifier(n), kind.id)} AS {identifier(n)}" for n, kind in shape
    ), "FORMAT json, ARRAY"


def _json_value(column: str, kind: str) -> str:
    if kind not in ("float", "double"):
        return column
    # JSON has no NaN or infinity, and a FLOAT would be widened: 0.1 to 0.10000000149.
    number = f"{column}::VARCHAR::DOUBLE" if kind == "float" else column
    return f"CASE WHEN isfinite({column}) THEN to_json({number}) ELSE to_json({column}::VARCHAR) END"
