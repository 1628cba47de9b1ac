"""Streams a query's rows in order. DuckDB formats each as a line, so that no value passes through Python.

COPY would be shorter, but to keep the order it holds all the rows that a slow reader has yet to take.
"""

import csv
import io
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
from duckdb.sqltypes import DuckDBPyType

from lakemill.errors import LakemillError, Reason
from lakemill.exports import file_export
from lakemill.tables import identifier, literal
from lakemill.v1.lake_pb2 import ROW_FORMAT_CSV, ROW_FORMAT_TEXT, QueryRequest, QueryResponse
from lakemill.v1.step_pb2 import Column
from lakemill_common.storage import Shape, shape_of
from lakemill_runner.session.exports.formats import write_file
from lakemill_runner.session.json_rows import object_text
from lakemill_runner.session.unit_of_work import UnitOfWork, execute

# Each hop costs less for large messages, but gRPC's usual limit is 4 MiB.
_SMALLEST_MESSAGE, _LARGEST_MESSAGE = 2 * 2**20, 3 * 2**20
# Arrow holds at most 2 GiB of text in a batch.
_BATCH_ROWS = 2048
# A LIMIT spares a sort most of its work, but a large one leaves the query a single thread.
_LARGEST_USEFUL_LIMIT = 10_000
_NEVER_QUOTED = ("int", "integer", "decimal", "float", "double", "boolean", "date", "timestamp")


def stream(connection: duckdb.DuckDBPyConnection, request: QueryRequest, send: Callable[[QueryResponse], None]) -> int:
    """Gives the number of rows. It needs a transaction that will not commit, and the request must have a limit."""
    rows = f"FROM (\n{request.sql}\n)" + (f" LIMIT {request.limit}" if request.limit <= _LARGEST_USEFUL_LIMIT else "")
    shape = shape_of(connection, rows)
    send(QueryResponse(columns=[Column(name=name, type=str(kind)) for name, kind in shape]))
    head, separator, line, tail = _layout(request, shape)

    def forward(result: duckdb.DuckDBPyConnection) -> int:
        parts: list[bytes | memoryview] = [head.encode()]
        count = size = 0
        for lines, text in _batches(result, request.limit):
            parts.append(text if count else text[len(separator) :])
            count, size = count + lines, size + len(text)
            if size >= _SMALLEST_MESSAGE:
                _send_all(b"".join(parts), send)
                parts, size = [], 0
        _send_all(b"".join([*parts, tail.encode()]), send)
        return count

    formatted = f"SELECT concat({literal(separator)}, {line}) AS line FROM ({rows})"
    try:
        return execute(connection, formatted, forward)
    except duckdb.Error as error:
        # Now and then a stream says only this when one of its threads fails. Unstreamed, the query gives the cause.
        if str(error).startswith("INTERRUPT Error"):
            connection.execute("ROLLBACK; BEGIN")
            execute(connection, f"SELECT max(line) FROM ({formatted})", duckdb.DuckDBPyConnection.fetchall)
        raise


def stream_file(work: UnitOfWork, request: QueryRequest, send: Callable[[QueryResponse], None]) -> int:
    """Writes the rows as an export would, sends the file, and gives the number of rows."""
    try:
        export = file_export(request.file_name)
    except ValueError as error:
        raise LakemillError(Reason.INVALID_ARGUMENT, str(error)) from None
    export.sql = f"FROM (\n{request.sql}\n) LIMIT {request.limit}"
    with tempfile.TemporaryDirectory(dir=work.scratch) as folder:
        rows = write_file(work, export, path := Path(folder) / "rows")
        columns = [Column(name=name, type=str(kind)) for name, kind in work.shape(export.sql)]
        send(QueryResponse(columns=columns, rows=rows))
        with path.open("rb") as file:
            while data := file.read(_LARGEST_MESSAGE):
                send(QueryResponse(data=data))
    return rows


def _batches(result: duckdb.DuckDBPyConnection, most: int) -> Iterator[tuple[int, memoryview]]:
    """The number of lines in each batch and their text, which Arrow already holds end to end."""
    reader = result.to_arrow_reader(_BATCH_ROWS)
    try:
        for batch in reader:
            lines, (_, offsets, text) = min(len(batch), most), batch.column(0).buffers()
            yield lines, memoryview(text)[: memoryview(offsets).cast("i")[lines]]
            if not (most := most - lines):
                return
    except OSError as error:  # How Arrow passes on an error of DuckDB's.
        raise duckdb.Error(str(error)) from error


def _send_all(data: bytes, send: Callable[[QueryResponse], None]) -> None:
    for start in range(0, len(data), _LARGEST_MESSAGE):
        send(QueryResponse(data=data[start : start + _LARGEST_MESSAGE]))


def _layout(request: QueryRequest, shape: Shape) -> tuple[str, str, str, str]:
    """The text before the rows, the text between two, SQL for one, and the text after them."""
    columns = [(name, identifier(name), kind) for name, kind in shape]
    if request.format == ROW_FORMAT_CSV:
        csv.writer(header := io.StringIO()).writerow(name for name, _ in shape)
        fields = ", ',', ".join(_csv_field(column, kind) for _, column, kind in columns)
        return header.getvalue().removesuffix("\r\n") + "\n", "", f"{fields}, chr(10)", ""
    if request.format == ROW_FORMAT_TEXT:
        return "", "", f"json_array({', '.join(f'{column}::VARCHAR' for _, column, _ in columns)}), chr(10)", ""
    return "[\n\t", ",\n\t", object_text(columns), "\n]\n"


def _csv_field(column: str, kind: DuckDBPyType) -> str:
    """NULL is nothing, and the empty text is a pair of quotes."""
    text = f"{column}::VARCHAR"
    if kind.id.endswith(_NEVER_QUOTED):
        return text
    marks = " OR ".join(f"contains({text}, {literal(mark)})" for mark in ',"\r\n')
    return f"""CASE WHEN {text} = '' OR {marks} THEN '"' || replace({text}, '"', '""') || '"' ELSE {text} END"""
