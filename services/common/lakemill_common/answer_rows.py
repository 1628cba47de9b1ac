"""Carries the rows of a template's query from the session to the planner, with Python's types kept."""

import datetime
import decimal
import json
from collections.abc import Callable, Sequence
from typing import Any

from lakemill.v1.rendering_pb2 import Replay

# Each replay carries all the answers so far, so the time grows with the square of their number.
_MOST_QUESTIONS = 1_000
_MOST_BYTES = 32 * 2**20

# A value of one of these types travels as its tag and its text. A datetime is also a date, so it comes first.
_TAGGED: dict[str, tuple[type, Callable[[str], Any]]] = {
    "decimal": (decimal.Decimal, decimal.Decimal),
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
}


def excess(replay: Replay) -> str:
    """Says which limit a template's answers are past, if any."""
    if len(replay.answers) > _MOST_QUESTIONS:
        return f"the template asks over {_MOST_QUESTIONS:,} questions: ask for more in each query"
    if replay.ByteSize() > _MOST_BYTES:
        return f"the template's queries give over {_MOST_BYTES // 2**20} MiB: do that work in SQL"
    return ""


def to_json(rows: Sequence[Sequence[Any]]) -> str:
    """As in dbt, a list, a struct or a map becomes JSON text, and any other type that JSON lacks becomes its text."""
    return json.dumps([[_written(value) for value in row] for row in rows], ensure_ascii=False)


def from_json(text: str) -> list[list[Any]]:
    rows = json.loads(text or "[]")
    return [[_TAGGED[each[0]][1](each[1]) if isinstance(each, list) else each for each in row] for row in rows]


def _written(value: Any) -> Any:
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, default=_within_json, skipkeys=True)
    return next(([tag, str(value)] for tag, (kind, _) in _TAGGED.items() if isinstance(value, kind)), str(value))


def _within_json(value: Any) -> Any:
    if isinstance(value, decimal.Decimal):
        return float(value)
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
