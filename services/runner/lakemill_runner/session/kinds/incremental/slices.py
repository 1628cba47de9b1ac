"""One slice of a step's range: the batches that a session does before it reports back."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from lakemill.tables import fold, identifier
from lakemill_common.batching import Calendar, Span, batch_condition, moment
from lakemill_common.column_rules import event_time_column
from lakemill_common.storage import Shape
from lakemill_runner.faults import refusal
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.unit_of_work import UnitOfWork

MAX_BATCHES = 100_000


@dataclass(frozen=True)
class TimeRange:
    """The rows whose event time lies in a span. It picks stored rows as `Keys` does."""

    column: str
    span: Span

    def matching(self, work: UnitOfWork, rows: str) -> str:
        return f"SELECT * FROM {rows} WHERE {self._condition}"

    def others(self, work: UnitOfWork, rows: str) -> str:
        return f"SELECT * FROM {rows} WHERE ({self._condition}) IS NOT TRUE"

    def delete_from(self, work: UnitOfWork, target: str) -> int:
        return work.write(f"DELETE FROM {target} WHERE {self._condition}")

    @property
    def _condition(self) -> str:
        return self.span.put_into(batch_condition(identifier(self.column)))


class Slicer:
    """Hands out batches until the slice's time is up, and keeps the step's progress in its outcome."""

    def __init__(self, run: StepRun) -> None:
        self.asked, self.outcome = run.request.slice, run.work.outcome.slice
        self.calendar = Calendar(self.asked.size)
        self.progress = self.outcome.progress
        self.progress.CopyFrom(self.asked.progress)
        self.outcome.caught_up = not self.asked.is_due
        self._run = run
        self._deadline = time.monotonic() + self.asked.seconds

    @property
    def is_first(self) -> bool:
        return not self.asked.HasField("progress")

    @property
    def asked_span(self) -> Span | None:
        asked = self.asked
        return Span(moment(asked.start_time), moment(asked.end_time)) if asked.HasField("start_time") else None

    @property
    def span(self) -> Span:
        """The range of the batches that have been handed out."""
        return Span(moment(self.outcome.start_time), moment(self.outcome.end_time))

    def start(self, span: Span) -> None:
        """Sets the step's whole range."""
        if (total := self.calendar.count(span)) > MAX_BATCHES:
            raise refusal(f"that is {total:,} batches, of at most {MAX_BATCHES:,}: use a larger batch size")
        self.progress.total = total
        self.progress.start_time.FromDatetime(span.start)
        self.progress.next_time.FromDatetime(span.start)
        self.progress.end_time.FromDatetime(span.end)

    def __iter__(self) -> Iterator[Span]:
        progress, outcome = self.progress, self.outcome
        outcome.start_time.CopyFrom(progress.next_time)
        for batch in self.calendar.batches(Span(moment(progress.next_time), moment(progress.end_time))):
            outcome.attempted += 1
            outcome.end_time.FromDatetime(batch.end)
            yield batch
            progress.done += 1
            progress.next_time.FromDatetime(batch.end)
            if outcome.attempted == self.asked.most_batches or time.monotonic() >= self._deadline:
                return

    def finish(self) -> None:
        """Adds what the slice has written to the progress."""
        self.progress.rows += self._run.work.outcome.rows
        self.progress.wrote |= self._run.work.outcome.wrote

    def event_time(self, shape: Shape) -> str:
        if column := event_time_column(self._run.step, shape):
            return column
        if not (named := self._run.step.event_time):
            raise refusal("the model has no `event_time`: set it to the date or timestamp column that the range is of")
        kind = {fold(name): kind for name, kind in shape}.get(fold(named), "not in the model's output")
        raise refusal(f"`event_time` must name a date or a timestamp, but {identifier(named)} is {kind}")
