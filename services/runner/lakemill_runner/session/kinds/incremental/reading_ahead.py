"""Reads the inputs of many small batches at once: opening a table of the lake costs more than such a batch does."""

import time

import duckdb

from lakemill_common.batching import Span, batch_inputs, narrowed_to_batch
from lakemill_runner.session.kinds.incremental.slices import Slicer
from lakemill_runner.session.unit_of_work import UnitOfWork

# A copy has all its table's columns, which only pays while batches are this quick.
_SMALL_BATCH_SECONDS = 0.1
# Each batch scans the whole copy, so it is kept to about one row group.
_COPIED_ROWS = 120_000
_FEWEST_BATCHES = 4


class ReadingAhead:
    """Keeps the next batches' input rows in temporary tables, and points each batch's query at those."""

    def __init__(self, work: UnitOfWork, slicer: Slicer) -> None:
        self._work, self._slicer = work, slicer
        # What stands in the place of each input, up to the end of the copies.
        self._copies: dict[str, str] = {}
        self._copied: Span | None = None
        self._batches = _FEWEST_BATCHES if slicer.asked.reads_ahead else 0
        self._last_call = 0.0

    def covers(self, batch: Span) -> bool:
        """Whether the copies hold this batch. They stay as they are until the query of a later one is asked for."""
        return bool(self._copied and batch.end <= self._copied.end)

    def query(self, sql: str, batch: Span) -> str:
        """Returns the query for this batch."""
        is_small = time.monotonic() - self._last_call < _SMALL_BATCH_SECONDS
        if not self.covers(batch):
            self._copies, progress = {}, self._slicer.progress
            if is_small and (count := min(self._batches, progress.total - progress.done)) >= _FEWEST_BATCHES:
                self._copy(sql, batch, count)
        for written, copy in self._copies.items():
            sql = sql.replace(written, copy)
        self._last_call = time.monotonic()
        return batch.put_into(sql)

    def _copy(self, sql: str, first: Span, count: int) -> None:
        self._copied = span = Span(first.start, self._slicer.calendar.start_of(first.start, count))
        rows = 0
        for number, (relation, column) in enumerate(batch_inputs(sql)):
            written, copy = narrowed_to_batch(relation, column), f"temp.lakemill_input_{number}"
            try:
                self._work.shape(f"FROM {written}")
            except duckdb.CatalogException:
                continue  # It is an ephemeral model, which only the query knows.
            # A view may fail in a column that the query never asks for. The slice is then tried without copies.
            self._slicer.outcome.failed_ahead = True
            rows = max(rows, self._work.stage(copy, span.put_into(f"FROM {written}")))
            self._slicer.outcome.failed_ahead = False
            self._copies[written] = narrowed_to_batch(copy, column)
        self._batches = min(count * 4, count * _COPIED_ROWS // max(rows, 1))
