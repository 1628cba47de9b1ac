"""Describes, in Spark's SQL, how it is to read an input."""

from collections.abc import Sequence
from dataclasses import dataclass

from duckdb.sqltypes import DuckDBPyType

from lakemill.tables import identifier
from lakemill_common.spark.types import quoted, spark_type, text_literal
from lakemill_common.storage import Shape, UnstorableError, stored_type

# A data file or a delete file that covers several lake snapshots dates each of its rows in this column.
SNAPSHOT_COLUMN = "_ducklake_internal_snapshot_id"


@dataclass(frozen=True)
class Scan:
    """Some Parquet files that have the same columns. With no files, it has no rows."""

    # An expression, with its name, for each column of the input.
    columns: Sequence[str]
    files: Sequence[str] = ()
    # The files' own columns, as far as they are needed.
    schema: str = ""
    condition: str = "true"
    # These list rows as DuckLake's delete files do. Those rows are left out or, with `picks`, are the only ones read.
    position_files: Sequence[str] = ()
    position_condition: str = "true"
    picks: bool = False


def visible_type(kind: DuckDBPyType) -> str | None:
    """Returns the type that a column of an input has in a model's SQL, or None if it cannot be read."""
    try:
        return "STRING" if kind.id == "uuid" else spark_type(stored_type(kind))
    except UnstorableError:
        return None


def refusing(name: str, why: str) -> str:
    """Returns an expression that fails. Spark drops it if the model does not use the column."""
    return f"raise_error({text_literal(f'Spark cannot read the column {identifier(name)}, which {why}')})"


def without_rows(shape: Shape) -> Scan:
    return Scan([f"CAST(NULL AS {visible_type(kind) or 'STRING'}) AS {quoted(name)}" for name, kind in shape])


def of_own_files(files: Sequence[str], shape: Shape) -> Scan:
    """Reads these columns of what Spark itself wrote."""
    if not files:
        return without_rows(shape)
    schema = ", ".join(f"{quoted(name)} {spark_type(kind)}" for name, kind in shape)
    return Scan([quoted(name) for name, _ in shape], files, f"{SNAPSHOT_COLUMN} BIGINT, {schema}")
