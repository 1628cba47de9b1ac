"""This module parses values as users type them. Each parser raises ValueError with a message for the user."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import click

from lakemill.durations import parse_duration, parse_event_time
from lakemill.jsonform import enum_words
from lakemill.v1.batches_pb2 import TimeWindow
from lakemill.v1.lake_pb2 import DiffSide
from lakemill.v1.step_pb2 import TableName

_PART = r'"(?:[^"]|"")+"|[^".@]+'
_TABLE = re.compile(rf"(?:({_PART})\.)?({_PART})(?:@(.+))?", re.DOTALL)
_DAYS_BACK = {"today": 0, "yesterday": 1}
_LONGEST_DAYS = {"month": 31, "year": 366}


def parse_side(text: str) -> DiffSide:
    """Parses `schema.table`, which `@` and a lake snapshot or a time may follow. Names may be in double quotes."""
    if not (found := _TABLE.fullmatch(text)):
        raise ValueError(f"{text!r} is not a table: write SCHEMA.TABLE, with double quotes around a part with . or @")
    schema, name, past = found.groups()
    side = DiffSide(table=TableName(schema=_unquoted(schema or "main"), name=_unquoted(name)))
    if past and re.fullmatch(r"[0-9]{1,18}", past):
        side.snapshot = int(past)
    elif past:
        side.time = past
    return side


def parse_table(text: str) -> TableName:
    if (side := parse_side(text)).WhichOneof("past"):
        raise ValueError(f"{text!r} is not a table: put double quotes around a name with @")
    return side.table


def parse_moment(text: str) -> datetime:
    """Parses an ISO date or time, "today", "yesterday" or an age. It is local time unless it names a zone."""
    now = datetime.now().astimezone()
    if (days := _DAYS_BACK.get(text.lower())) is not None:
        return _midnight(now.date() - timedelta(days))
    try:
        if re.match(r"\d{4}-", text):
            return datetime.fromisoformat(text).astimezone()
        return now - timedelta(seconds=parse_duration(text.removesuffix(" ago")))
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a time: write it like 2026-03-31, 2026-03-31T09:00, yesterday or 6h"
        ) from None


def parse_window(text: str) -> TimeWindow:
    """Parses an age, START..END, or dbt's mapping of `start` and `end`. Times are in UTC by default."""
    window, start, dots, end = TimeWindow(), *text.partition("..")
    if text.lstrip().startswith("{"):
        bounds = {name: value.strip("'\"") for name, value in parse_variables(text).items()}
        if bounds.keys() != {"start", "end"}:
            raise ValueError(f"{text!r} is not a window: give just its `start` and its `end`")
        start, end = bounds["start"], bounds["end"]
    elif not dots:
        start = _start_of_last(text).isoformat()
    window.start_time.FromDatetime(parse_event_time(start))
    if end:
        window.end_time.FromDatetime(parse_event_time(end))
    return window


def _start_of_last(age: str) -> datetime:
    """It is a whole hour or day, so that the next build has the same window and need not compute it again."""
    long = re.fullmatch(r"\s*(\d{1,4})\s*(month|year)s?\s*", age.lower())
    try:
        span = timedelta(int(long[1]) * _LONGEST_DAYS[long[2]]) if long else timedelta(seconds=parse_duration(age))
        start = (datetime.now(UTC) - span).replace(minute=0, second=0, microsecond=0)
    except (ValueError, OverflowError):
        raise ValueError(f"{age!r} is not a window: write it like '3 days' or 2026-03-01..2026-03-08") from None
    return start.replace(hour=0) if span.days else start


def day_of(moment: datetime) -> tuple[datetime, datetime]:
    """Returns the local midnights before and after the moment, which are not always 24 hours apart."""
    return _midnight(moment.date()), _midnight(moment.date() + timedelta(1))


def parse_limit(text: str) -> float:
    return 0.0 if text.lower() in ("0", "none") else parse_duration(text)


def parse_pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


def parse_variables(text: str) -> dict[str, str]:
    """Parses a YAML mapping. Each value stays YAML, since the project's conventions decide how it is read."""
    import yaml

    try:
        root = yaml.compose(text.strip() or "{}", yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        root = None
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f"{text!r} is not a YAML mapping: write it like '{{days: 7, region: north}}'")
    written = {str(key.value): yaml.serialize(value, allow_unicode=True, width=2**30) for key, value in root.value}
    return {name: value.removesuffix("...\n").rstrip("\n") or "null" for name, value in written.items()}


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """This parameter type converts with a function, and shows its ValueError as a usage error."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


class EnumWord(click.Choice[str]):
    """This parameter type takes one of a protobuf enum's words, and gives its number."""

    def __init__(self, enum: Any) -> None:
        self._numbers = {word: number for number, word in enum_words(enum.DESCRIPTOR).items() if word}
        super().__init__(list(self._numbers), case_sensitive=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if isinstance(value, int) else self._numbers[super().convert(value, param, ctx)]


TABLE = Parsed("schema.table", parse_table)
MOMENT = Parsed("time", parse_moment)
EVENT_TIME = Parsed("time", parse_event_time)
WINDOW = Parsed("window", parse_window)
TIME_LIMIT = Parsed("duration", parse_limit)
PAIR = Parsed("name=value", parse_pair)
VARIABLES = Parsed("yaml", parse_variables)
COUNT = click.IntRange(0, 2**31 - 1)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time()).astimezone()


def _unquoted(part: str) -> str:
    return part[1:-1].replace('""', '"') if part.startswith('"') else part
