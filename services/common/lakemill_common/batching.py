"""The calendar of batches, and how a batch's bounds get into a query. All times are in UTC."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from lakemill.v1.batches_pb2 import BATCH_SIZE_DAY, BATCH_SIZE_HOUR, BATCH_SIZE_MONTH, BATCH_SIZE_YEAR, BatchSize

_FIRST = datetime(1, 1, 1, tzinfo=UTC)
_LAST = datetime.max.replace(tzinfo=UTC)
_LENGTHS = {BATCH_SIZE_HOUR: timedelta(hours=1), BATCH_SIZE_DAY: timedelta(days=1)}
_MONTHS = {BATCH_SIZE_MONTH: 1, BATCH_SIZE_YEAR: 12}
# A planned query has these where a batch's bounds go. As it stands, it reads all of history.
_START_MARK = "/* batch start */ '1700-01-01 00:00:00+00:00'"
_END_MARK = "/* batch end */ '2200-01-01 00:00:00+00:00'"
_INPUT_MARK, _FILTER_MARK = "/* input */", "/* of the batch */"
_INPUT = re.compile(f"{re.escape(_INPUT_MARK)} (.+?) {re.escape(_FILTER_MARK)} WHERE (.+?) >= {re.escape(_START_MARK)}")


class Span(NamedTuple):
    """A range of time, which holds its start and not its end."""

    start: datetime
    end: datetime

    def put_into(self, sql: str) -> str:
        """Fills in each `batch_condition` of the query.

        As in dbt the bounds are bare literals, which take the column's own type and so let the lake skip files.
        """
        return sql.replace(_START_MARK, f"'{self.start}'").replace(_END_MARK, f"'{self.end}'")


def batch_condition(event_time_sql: str) -> str:
    """Returns the condition that a row lies in the batch, whichever that will be."""
    return f"{event_time_sql} >= {_START_MARK} AND {event_time_sql} < {_END_MARK}"


def narrowed_to_batch(relation: str, event_time_sql: str) -> str:
    """Returns the batch's rows of an input, as SQL that can follow FROM."""
    return f"(SELECT * FROM {_INPUT_MARK} {relation} {_FILTER_MARK} WHERE {batch_condition(event_time_sql)})"


def batch_inputs(sql: str) -> list[tuple[str, str]]:
    """Returns the arguments of each `narrowed_to_batch` in the query, once."""
    return list(dict.fromkeys(_INPUT.findall(sql)))


def moment(timestamp: Timestamp) -> datetime:
    return timestamp.ToDatetime(UTC)


class Calendar(NamedTuple):
    """Cuts time into batches of one size. With no size, any range is one batch."""

    size: BatchSize.ValueType

    def start_of(self, inside: datetime, shift: int = 0) -> datetime:
        """Returns the start of the batch that holds this moment, or of one that many batches later."""
        number = max(0, self._number(inside) + shift)
        try:
            if self.size in _LENGTHS:
                return _FIRST + number * _LENGTHS[self.size]
            years, months = divmod(number * _MONTHS[self.size], 12)
            return datetime(1 + years, 1 + months, 1, tzinfo=UTC)
        except (OverflowError, ValueError):
            return _LAST

    def current_start(self) -> datetime:
        return self.start_of(datetime.now(UTC))

    def widened(self, span: Span) -> Span:
        """Returns the whole batches that the span touches."""
        return Span(self.start_of(span.start), self.start_of(span.end - timedelta.resolution, 1))

    def count(self, span: Span) -> int:
        if span.start >= span.end:
            return 0
        return self._number(span.end - timedelta.resolution) - self._number(span.start) + 1 if self.size else 1

    def batches(self, span: Span) -> Iterator[Span]:
        """The first and the last are cut to the span."""
        start = span.start
        while start < span.end:
            end = min(span.end, self.start_of(start, 1)) if self.size else span.end
            yield Span(start, end)
            start = end

    def _number(self, inside: datetime) -> int:
        if self.size in _LENGTHS:
            return (inside - _FIRST) // _LENGTHS[self.size]
        return ((inside.year - 1) * 12 + inside.month - 1) // _MONTHS[self.size]
