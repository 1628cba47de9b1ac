"""What DuckDB would drop, rename or round as it takes a Python model's result."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa

from lakemill.tables import fold, identifier
from lakemill_common.storage import UnstorableError, refuse_repeated_names, unordered_watermark


def from_pandas(frame: Any) -> pa.Table:
    """By way of Arrow, since DuckDB rounds a column of mixed objects to the type of a sample."""
    refuse_repeated_names(map(str, frame.columns))
    if lost := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        raise UnstorableError(
            f"the frame's index {lost[0]!r} is not a column: keep it with reset_index(), or pass that drop=True"
        )
    try:
        table = pa.Table.from_pandas(frame, preserve_index=False)
    except (pa.ArrowException, OverflowError) as error:
        raise UnstorableError(f"{'. '.join(map(str, reversed(error.args)))}: give the column one exact type") from None
    # Arrow in turn takes a column for dates when its first object is one.
    for field, (_, values) in zip(table.schema, frame.items(), strict=True):
        if pa.types.is_date(field.type) and any(isinstance(value, datetime) for value in values.dropna()):
            raise UnstorableError(f"column {identifier(field.name)} mixes dates and times: use pandas.to_datetime()")
    return table


def exact(reader: pa.RecordBatchReader, watermark: str) -> pa.RecordBatchReader:
    """The same rows, in types that DuckDB reads without loss."""
    refuse_repeated_names(reader.schema.names)
    for field in reader.schema:
        # DuckDB reads categories as plain text, and a pandas period as a bare number.
        if watermark and fold(field.name) == fold(watermark) and pa.types.is_dictionary(field.type):
            raise unordered_watermark(watermark)
        if getattr(field.type, "extension_name", "") == "pandas.period":
            raise UnstorableError(f"column {identifier(field.name)} holds periods: convert it with dt.to_timestamp()")
    schema = pa.schema(map(_in_microseconds, reader.schema))
    if schema == reader.schema:
        return reader
    return pa.RecordBatchReader.from_batches(
        schema, (pa.record_batch(list(_cast(batch, schema)), schema=schema) for batch in reader)
    )


def _in_microseconds(field: pa.Field) -> pa.Field:
    """DuckDB has nanoseconds only in a timestamp without a zone."""
    kind = field.type
    if pa.types.is_timestamp(kind) and kind.tz and kind.unit == "ns":
        kind = pa.timestamp("us", kind.tz)
    elif pa.types.is_duration(kind) and kind.unit == "ns":
        kind = pa.duration("us")
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_in_microseconds, kind))
    elif pa.types.is_list(kind):
        kind = pa.list_(_in_microseconds(kind.value_field))
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(_in_microseconds(kind.value_field))
    elif pa.types.is_map(kind):
        kind = pa.map_(_in_microseconds(kind.key_field), _in_microseconds(kind.item_field), kind.keys_sorted)
    return field.with_type(kind)


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> Iterator[pa.Array]:
    for column, field in zip(batch.columns, schema, strict=True):
        try:
            yield column.cast(field.type)
        except pa.ArrowInvalid:
            raise UnstorableError(
                f"column {identifier(field.name)} holds nanoseconds, which the lake would cut: round it to microseconds"
            ) from None
