"""Reads `partitioned_by` and `sorted_by`. Their SQL is written here from its parts, so it holds nothing else."""

import re
from typing import Any, NamedTuple

from lakemill.tables import identifier
from lakemill_planner.config import values
from lakemill_planner.problems import BadValueError

_ITEM = re.compile(r'(?:"[^"]*"|\([^()]*\)|[^,])+')
_COLUMN = r'(?P<column>"(?:[^"]|"")+"|[^"(),]+?)'
_CALL = re.compile(
    rf"(?:(?P<part>year|month|day|hour)\s*\(|bucket\s*\(\s*(?P<buckets>[1-9]\d{{0,5}})\s*,)\s*{_COLUMN}\s*\)",
    re.IGNORECASE,
)
_ORDER = re.compile(rf"{_COLUMN}(?:\s+(?P<direction>asc|desc))?(?:\s+nulls\s+(?P<nulls>first|last))?", re.IGNORECASE)


class Key(NamedTuple):
    """Holds one entry of either field."""

    column: str
    sql: str
    # It takes a part of a date or a time.
    needs_time: bool = False


def partition_keys(value: Any) -> list[Key]:
    return [_partition_key(each) for each in _items(value)]


def sort_keys(value: Any) -> list[Key]:
    return [_sort_key(each) for each in _items(value)]


FIELDS = {"partitioned_by": partition_keys, "sorted_by": sort_keys}
# Settings keep what was written, once it is known to be sound.
READERS = {name: lambda value, read=read: read(value) and _items(value) for name, read in FIELDS.items()}


def _items(value: Any) -> list[str]:
    return values.names(_ITEM.findall(value) if isinstance(value, str) else value)


def _partition_key(written: str) -> Key:
    if not (found := _CALL.fullmatch(written)):
        if not re.fullmatch(_COLUMN, written):
            hint = "use a column, year(), month(), day() or hour() of one, or bucket(N, column)"
            raise BadValueError(f"cannot hold {written!r}", hint)
        return Key(column := values.column(written), identifier(column))
    column = values.column(found["column"])
    if found["part"]:
        return Key(column, f"{found['part'].lower()}({identifier(column)})", needs_time=True)
    return Key(column, f"bucket({found['buckets']}, {identifier(column)})")


def _sort_key(written: str) -> Key:
    if not (found := _ORDER.fullmatch(written)):
        raise BadValueError(
            f"cannot hold {written!r}", "use a column, with ASC or DESC and NULLS FIRST or LAST if need be"
        )
    column, order = values.column(found["column"]), f"{found['direction'] or 'ASC'} NULLS {found['nulls'] or 'LAST'}"
    return Key(column, f"{identifier(column)} {order.upper()}")
