"""Arrow streams between DuckDB and a Python model.

A DuckDB stream ends early, with no error, as soon as its connection runs another query. A model that reads
batches and looks something up would lose rows. So here every stream has a connection to itself, or else is
written to a scratch file before the model sees it.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from lakemill_common.session_setup import SessionSettings
from lakemill_runner.faults import refusal
from lakemill_runner.session.kinds.python import arrow_checks

# One of the lake's row groups.
_BATCH_ROWS = 122_880
_STREAMING_METHODS: dict[Any, tuple[str, ...]] = {
    duckdb.DuckDBPyRelation: ("to_arrow_reader", "fetch_arrow_reader", "fetch_record_batch", "record_batch", "arrow"),
    duckdb.DuckDBPyConnection: ("to_arrow_reader", "fetch_record_batch", "arrow"),
}
_open_stream = {kind: kind.to_arrow_reader for kind in _STREAMING_METHODS}


class Streams:
    """Hands Arrow streams to a model and takes its results, so that none of them can end early."""

    def __init__(self, instance: duckdb.DuckDBPyConnection, scratch: Path, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._instance = instance
        self._scratch = scratch
        self._queries: dict[int, tuple[duckdb.DuckDBPyRelation, str]] = {}
        self._connections: list[duckdb.DuckDBPyConnection] = []
        self.error: BaseException | None = None
        for kind, methods in _STREAMING_METHODS.items():
            for method in methods:
                setattr(kind, method, self._method(kind))
        duckdb.DuckDBPyRelation.__arrow_c_stream__ = _c_stream  # type: ignore[method-assign]

    def connect(self) -> duckdb.DuckDBPyConnection:
        connection = self._instance.cursor()
        SessionSettings(connection).apply(self._settings)
        connection.execute("BEGIN")
        self._connections.append(connection)
        return connection

    def relation(self, connection: duckdb.DuckDBPyConnection, sql: str) -> duckdb.DuckDBPyRelation:
        relation = connection.sql(sql)
        self._queries[id(relation)] = (relation, sql)
        return relation

    def reader(self, result: Any, last: bool, watermark: str) -> pa.RecordBatchReader:
        """Whatever a model may return. After the `last` output nothing else uses the model's connection."""
        given = self._as_reader(result, last)
        exact = arrow_checks.exact(given, watermark)
        # The model's own generator, or a cast, may raise as the batches are read.
        is_models_own, is_cast = given is result, exact is not given
        if is_models_own or is_cast:
            return pa.RecordBatchReader.from_batches(exact.schema, self._watched(exact))
        return exact

    def _as_reader(self, result: Any, last: bool) -> pa.RecordBatchReader:
        if isinstance(result, duckdb.DuckDBPyRelation):
            if last:
                return _open_stream[duckdb.DuckDBPyRelation](result, _BATCH_ROWS)
            return result.to_arrow_reader()
        match type(result).__module__.partition(".")[0], type(result).__name__:
            case "pandas", "DataFrame":
                result = arrow_checks.from_pandas(result)
            case "polars", "LazyFrame":
                result = result.collect()
        if isinstance(result, pa.RecordBatchReader):
            return result
        if hasattr(result, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(result)
        raise refusal(
            f"model() returned {type(result).__name__}: return an Arrow table or batch reader, "
            "a pandas or Polars frame, or a DuckDB relation"
        )

    def _watched(self, batches: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        try:
            yield from batches
        except BaseException as error:
            self.error = error
            raise

    def _method(self, kind: type) -> Callable[..., pa.RecordBatchReader]:
        def stream(source: Any, *size: int, **named_size: int) -> pa.RecordBatchReader:
            rows = next(iter((*size, *named_size.values())), _BATCH_ROWS)
            if known := self._queries.get(id(source)):
                return _open_stream[kind](self.connect().sql(known[1]), rows)
            return self._spooled(_open_stream[kind](source, rows))

        return stream

    def _spooled(self, batches: pa.RecordBatchReader) -> pa.RecordBatchReader:
        with tempfile.NamedTemporaryFile(dir=self._scratch) as file:
            with pa.ipc.new_stream(file.name, batches.schema) as spool:
                for batch in batches:
                    spool.write_batch(batch)
            return pa.ipc.open_stream(pa.OSFile(file.name))


def _c_stream(self: duckdb.DuckDBPyRelation, requested_schema: object | None = None) -> Any:
    return self.to_arrow_reader().__arrow_c_stream__(requested_schema)
