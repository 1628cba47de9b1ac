"""Reads single values. Each reader raises ValueError with the rest of a sentence that starts with the field's name."""

import datetime
import json
import math
import re
from collections.abc import Callable
from typing import Any

from lakemill.durations import parse_duration, parse_event_time
from lakemill_planner.problems import BadValueError, did_you_mean

Reader = Callable[[Any], Any]

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def text(value: Any) -> str:
    if not isinstance(value, str | int | float | datetime.date):
        raise ValueError("must be text")
    if re.search("[\0\ud800-\udfff]", str(value)):
        raise ValueError("holds a NUL or a broken character")
    return str(value)


def name(value: Any) -> str:
    if not (result := text(value).strip()):
        raise ValueError("must not be empty")
    return result


def names(value: Any) -> list[str]:
    return [name(each) for each in (value if isinstance(value, list | tuple) else [value])]


def column(value: Any) -> str:
    written = name(value)
    return written[1:-1].replace('""', '"') if re.fullmatch('"([^"]|"")+"', written) else written


def columns(value: Any) -> list[str]:
    listed = re.findall('(?:"[^"]*"|[^,])+', value) if isinstance(value, str) else names(value)
    return [column(each) for each in listed]


def flag(value: Any) -> bool:
    if (result := _FLAGS.get(str(value).strip().lower())) is None:
        raise ValueError("must be true or false")
    return result


def count(value: Any) -> int:
    if not re.fullmatch("[0-9]{1,9}", text(value).strip()):
        raise ValueError("must be a whole number")
    return int(value)


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("must be a mapping")
    return value if type(value) is not dict else json.loads(json.dumps(value, default=str, skipkeys=True))


def texts(value: Any) -> dict[str, str]:
    return {name(key): text(each) for key, each in mapping(value).items()}


def one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if (choice := text(value).strip().lower()) not in choices:
            raise BadValueError(f"cannot be {value!r}", did_you_mean(choice, choices, "use " + ", ".join(choices)))
        return choice

    return read


def duration(value: Any) -> float:
    try:
        return parse_duration(text(value))
    except ValueError:
        raise BadValueError(f"cannot be {value!r}", "write a duration such as '6 hours' or '2 days'") from None


def lookback(value: Any) -> str:
    """A number or a duration, as written."""
    written = text(value).strip()
    if written.startswith("-"):
        hint = "it already counts back from the highest watermark, so drop the minus"
        raise BadValueError("cannot be negative", hint)
    if not re.fullmatch(r"\d{1,30}(\.\d{1,9})?", written, re.ASCII) and not math.isfinite(duration(written)):
        raise ValueError("is too long")
    return written


def moment(value: Any) -> str:
    """A date or a time, which is in UTC unless it names a zone. It is returned as RFC 3339 writes it."""
    try:
        return parse_event_time(text(value)).isoformat()
    except ValueError:
        raise BadValueError(f"cannot be {value!r}", "write a date such as '2026-01-01'") from None
