"""Handles the values that the lake does not store as they are: each is converted exactly, or refused."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import duckdb
from duckdb.sqltypes import BIGINT, VARCHAR, DuckDBPyType

from lakemill.tables import fold, identifier, literal

Shape = Sequence[tuple[str, DuckDBPyType]]

_REFUSED = {
    "union": "store its members as columns",
    "bit": "cast it to VARCHAR or BLOB",
    "bignum": "cast it to VARCHAR or BIGINT",
    "time_ns": "cast it to TIME or VARCHAR",  # Writing one is a fatal error in DuckDB.
}
# Parquet keeps an interval's time as milliseconds in 32 bits without a sign: the rest would be lost in silence.
_MICROSECONDS = "epoch_us({0} - to_years(year({0})::INT) - to_months(month({0})::INT) - to_days(day({0})::INT))"
_LOSSY = {
    "interval": (
        f"least(year({{0}}), month({{0}}), day({{0}})) < 0 OR {_MICROSECONDS} NOT BETWEEN 0 AND {(2**32 - 1) * 1000}"
        f" OR {_MICROSECONDS} % 1000 <> 0",
        "an interval that is negative, finer than a millisecond, or has over 1,193 hours, which the lake cannot "
        "store. Store a number instead, such as epoch(value)",
    ),
    # The lake would write these as DOUBLE. DECIMAL(38,0) is no way out, because there 7 // 2 is 3.5.
    **dict.fromkeys(
        ("hugeint", "uhugeint"),
        (
            "TRY_CAST({0} AS BIGINT) IS NULL AND {0} IS NOT NULL",
            "an integer that does not fit BIGINT. Cast it to DECIMAL(38,0), DOUBLE or VARCHAR",
        ),
    ),
}


class UnstorableError(Exception):
    """The lake has no exact way to hold a column."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message, self.hint = message, hint

    def __str__(self) -> str:
        return f"{self.message}: {self.hint}" if self.hint else self.message


@dataclass(frozen=True)
class Stored:
    """Holds a query whose rows the lake stores exactly, with its columns as they will be stored."""

    sql: str
    shape: Shape
    notes: list[str]


def shape_of(connection: duckdb.DuckDBPyConnection, sql: str) -> Shape:
    """Binds a query without running it."""
    return shape_of_relation(connection.sql(sql))


def shape_of_relation(relation: duckdb.DuckDBPyRelation) -> Shape:
    return [(name, kind) for name, kind, *_ in relation.description]


def stored_type(kind: DuckDBPyType) -> DuckDBPyType:
    if kind.id in _REFUSED:
        raise UnstorableError(f"the lake cannot store {kind.id.upper()}", _REFUSED[kind.id])
    match kind.id:
        case "hugeint" | "uhugeint":
            return BIGINT
        case "enum":
            return VARCHAR
        case "list" | "array":
            return duckdb.list_type(stored_type(_children(kind)[0][1]))
        case "map":
            return duckdb.map_type(*(stored_type(child) for _, child in _children(kind)))
        case "struct":
            if not all(name for name, _ in _children(kind)):
                hint = "write it as {'name': value}"
                raise UnstorableError("the lake cannot store a STRUCT without field names", hint)
            return duckdb.struct_type({name: stored_type(child) for name, child in _children(kind)})
    return kind


def storable(sql: str, shape: Shape, *, drop_collations: bool = False) -> Stored:
    """Wraps a query in the casts and checks that its columns need, if any."""
    refuse_repeated_names(name for name, _ in shape)
    stored, replaced, notes = [], [], []
    for name, kind in shape:
        try:
            check_name(name)
            target = stored_type(kind)
        except UnstorableError as error:
            raise UnstorableError(f"column {identifier(name)}: {error.message}", error.hint) from None
        column = identifier(name)
        value = column if target == kind else f"CAST({column} AS {target})"
        if drop_collations:
            value = _without_collation(value, target)
        if losses := _losses(column, kind):
            checks = (f"WHEN {lost} THEN error({literal(f'column {column} holds {what}')})" for lost, what in losses)
            value = f"CASE {' '.join(checks)} ELSE {value} END"
        if value != column:
            replaced.append(f"{value} AS {column}")
        if target != kind and "HUGEINT" not in str(kind):
            notes.append(f"column {column} is stored as {target}, since the lake has no ENUM or fixed-size ARRAY")
        stored.append((name, target))
    return Stored(f"SELECT * REPLACE ({', '.join(replaced)}) FROM (\n{sql}\n)" if replaced else sql, stored, notes)


def check_name(column: str) -> None:
    """DuckLake takes such a column, and then fails when it compacts the table."""
    if fold(column).startswith("_ducklake_internal_"):
        raise UnstorableError("the lake keeps names that start with _ducklake_internal_ for itself", "rename it")


def check_watermark(name: str, shape: Shape) -> None:
    """`shape` is the query's own, before `storable`."""
    if any(fold(column) == fold(name) and kind.id == "enum" for column, kind in shape):
        raise unordered_watermark(name)


def unordered_watermark(name: str) -> UnstorableError:
    what = "an ENUM or a category, whose order is lost when it is stored as text"
    return UnstorableError(f"the watermark {identifier(name)} is {what}", "use a number, such as its enum_code()")


def is_plain(shape: Shape) -> bool:
    """Whether `storable` would change nothing, and no name looks like DuckDB's for a repeated one."""
    names = {fold(name) for name, _ in shape}
    if any(stem in names and number.isdigit() for stem, _, number in (name.rpartition("_") for name in names)):
        return False
    try:
        return not storable("", shape).sql
    except UnstorableError:
        return False


def exact_cast(value: str, kind: object, target: object, column: str) -> str:
    """A cast that fails where DuckDB's own would round or cut."""
    if str(kind) == str(target):
        return value
    # By way of its text, or the DOUBLE 0.1 would become the DECIMAL 0.10000000000000000555.
    as_printed = str(kind) in ("FLOAT", "DOUBLE") and str(target).startswith("DECIMAL")
    cast_ = f"TRY_CAST({value}{'::VARCHAR' * as_printed} AS {target})"
    survives = f"TRY_CAST({cast_} AS {kind}) = {value} OR TRY_CAST({cast_}::VARCHAR AS {kind}) = {value}"
    parts = (literal(f"column {identifier(column)}: "), f"{value}::VARCHAR", literal(f" does not fit {target}"))
    return f"CASE WHEN {value} IS NULL OR {survives} THEN {cast_} ELSE error({' || '.join(parts)}) END"


def refuse_repeated_names(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if fold(name) in seen:
            raise UnstorableError(f"two columns are named {identifier(name)}", "rename or drop one")
        seen.add(fold(name))


def _children(kind: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    return cast(Any, kind.children)  # type: ignore[no-any-return]


def _losses(value: str, kind: DuckDBPyType, depth: int = 0) -> list[tuple[str, str]]:
    """Conditions under which storing `value` would change it, each with what it then holds."""

    def of_items(items: str, item_kind: DuckDBPyType) -> list[tuple[str, str]]:
        item = f"item{depth}"
        losses = _losses(item, item_kind, depth + 1)
        return [(f"list_bool_or(list_transform({items}, lambda {item}: {lost}))", what) for lost, what in losses]

    match kind.id:
        case "list" | "array":
            return of_items(value, _children(kind)[0][1])
        case "map":
            (_, keys), (_, values) = _children(kind)
            return of_items(f"map_keys({value})", keys) + of_items(f"map_values({value})", values)
        case "struct":
            fields = ((f"struct_extract({value}, {literal(name)})", child) for name, child in _children(kind))
            return [loss for field, child in fields for loss in _losses(field, child, depth)]
    return [(_LOSSY[kind.id][0].format(value), _LOSSY[kind.id][1])] if kind.id in _LOSSY else []


def _without_collation(value: str, kind: DuckDBPyType) -> str:
    # A cast keeps the collation; a trip through BLOB does not.
    if str(kind) == "VARCHAR":
        return f"decode(encode({value}))"
    if str(kind) == "VARCHAR[]":
        return f"list_transform({value}, lambda item: decode(encode(item)))"
    return value
