"""Maps the lake's types to Spark's and back. A type is mapped only if every one of its values is kept."""

from collections.abc import Iterable
from typing import Any, cast

import duckdb
from duckdb.sqltypes import DuckDBPyType

from lakemill.tables import identifier
from lakemill_common.storage import Shape, UnstorableError, check_name, refuse_repeated_names

# A type of Spark's as its JSON has it: a name, or a dict for a nested type.
SparkType = Any

_TO_SPARK = {
    **{name: name.upper() for name in ("boolean", "tinyint", "smallint", "integer", "bigint", "float", "double")},
    "utinyint": "SMALLINT",
    "usmallint": "INTEGER",
    "uinteger": "BIGINT",
    "ubigint": "DECIMAL(20,0)",
    "varchar": "STRING",
    "blob": "BINARY",
    "date": "DATE",
    "timestamp with time zone": "TIMESTAMP_LTZ",
    **dict.fromkeys(("timestamp", "timestamp_s", "timestamp_ms"), "TIMESTAMP_NTZ"),
}
_FROM_SPARK = {
    **{name: name for name in ("boolean", "integer", "float", "double", "date")},
    "byte": "tinyint",
    "short": "smallint",
    "long": "bigint",
    "string": "varchar",
    "binary": "blob",
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
}


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def text_literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def spark_type(kind: DuckDBPyType) -> str | None:
    """Returns the type as which Spark reads such a Parquet column, or None if it has none."""
    if kind.id == "decimal":
        return str(kind)
    if kind.id not in ("list", "map", "struct"):
        return _TO_SPARK.get(kind.id)
    children = [(name, spark_type(child)) for name, child in cast(Any, kind.children)]
    if not all(child for _, child in children):
        return None
    parts = (f"{quoted(name)}: {child}" if kind.id == "struct" else str(child) for name, child in children)
    return f"{'ARRAY' if kind.id == 'list' else kind.id.upper()}<{', '.join(parts)}>"


def from_text(text: str, kind: DuckDBPyType) -> str | None:
    """Returns Spark's SQL for a value that DuckDB has printed, if Spark reads that text the same way."""
    target = spark_type(kind)
    if not target or kind.id in ("blob", "list", "map", "struct"):
        return None
    if kind.id.startswith(("date", "timestamp")) and ("infinity" in text or "BC" in text):
        return None
    return f"CAST({text_literal(text)} AS {target})"


def lake_shape(fields: Iterable[SparkType]) -> Shape:
    """Returns the columns that a result of Spark's has in the lake. Raises UnstorableError."""
    shape = []
    for each in fields:
        try:
            check_name(each["name"])
            shape.append((each["name"], _lake_type(each["type"])))
        except UnstorableError as error:
            raise UnstorableError(f"column {identifier(each['name'])}: {error.message}", error.hint) from None
    refuse_repeated_names(name for name, _ in shape)
    return shape


def _lake_type(kind: SparkType) -> DuckDBPyType:
    match kind:
        case {"type": "array"}:
            return duckdb.list_type(_lake_type(kind["elementType"]))
        case {"type": "map"}:
            return duckdb.map_type(_lake_type(kind["keyType"]), _lake_type(kind["valueType"]))
        case {"type": "struct", "fields": [_, *_]}:
            return duckdb.struct_type(dict(lake_shape(kind["fields"])))
        case str() if kind in _FROM_SPARK or kind.startswith("decimal("):
            return duckdb.sqltype(_FROM_SPARK.get(kind, kind))
    name = kind if isinstance(kind, str) else kind["type"]
    raise UnstorableError(f"the lake cannot store Spark's {name.upper()}", "cast it to a string or a number")


def checked(column: SparkType) -> str:
    """Returns Spark's SQL for a column of a result, which fails on text that would make the table unreadable."""
    name = quoted(column["name"])
    if not (is_broken := _has_broken_text(name, column["type"])):
        return name
    message = f"column {identifier(column['name'])} holds text that is not UTF-8. Use make_valid_utf8(), or BINARY"
    return f"CASE WHEN {is_broken} THEN raise_error({text_literal(message)}) ELSE {name} END AS {name}"


def _has_broken_text(value: str, kind: SparkType) -> str:
    def in_items(items: str, item_kind: SparkType) -> str:
        condition = _has_broken_text("item", item_kind)
        return condition and f"exists({items}, item -> {condition})"

    match kind:
        case "string":
            return f"NOT is_valid_utf8({value})"
        case {"type": "array"}:
            return in_items(value, kind["elementType"])
        case {"type": "map"}:
            parts = [in_items(f"map_{part}s({value})", kind[f"{part}Type"]) for part in ("key", "value")]
        case {"type": "struct"}:
            parts = [_has_broken_text(f"{value}.{quoted(each['name'])}", each["type"]) for each in kind["fields"]]
        case _:
            return ""
    return " OR ".join(filter(None, parts))
