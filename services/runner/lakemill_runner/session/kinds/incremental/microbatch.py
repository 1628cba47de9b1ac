"""The strategy `microbatch` runs the query for each batch of event time, and replaces the stored rows of that time."""

from datetime import UTC, datetime

from lakemill.tables import identifier
from lakemill.v1.step_pb2 import Incremental
from lakemill_common.batching import Span, moment
from lakemill_common.storage import Stored
from lakemill_runner.session.kinds import Rows, StepRun
from lakemill_runner.session.kinds.incremental.batches import BATCH, Batch
from lakemill_runner.session.kinds.incremental.building import Build, reads_own_rows
from lakemill_runner.session.kinds.incremental.reading_ahead import ReadingAhead
from lakemill_runner.session.kinds.incremental.slices import Slicer, TimeRange
from lakemill_runner.session.kinds.incremental.staging import Staging

# So many small batches share a statement, which DuckDB spreads over its threads.
_BATCHES_AT_ONCE = 8


def has_one_row_per_key(config: Incremental) -> bool:
    return False


class Microbatches:
    """Writes one slice of a microbatch model. Its batches are staged together, and reach the table in one write."""

    def __init__(self, run: StepRun, rows: Rows) -> None:
        self._run, self._work, self._rows = run, run.work, rows
        self._settings, self._slicer = run.step.incremental.microbatch, Slicer(run)
        [(self._target, existing)] = run.targets.items()
        self._build = Build(run, self._target, existing)
        self._ahead = ReadingAhead(run.work, self._slicer)
        self._calendar = self._slicer.calendar
        self._current = self._calendar.current_start()
        self._recent = self._calendar.start_of(self._current, -self._settings.lookback)
        self._begin = self._calendar.start_of(moment(self._settings.begin))
        # The query as it was last rendered, and its stored form.
        self._sql, self._stored = "", Stored("", [], [])
        self._column = ""
        # The batches that wait in the staging table, and the range that they cover.
        self._staging: Staging | None = None
        self._staged = Span(self._begin, self._begin)
        # The queries of the last of them, which are yet to run.
        self._waiting: list[str] = []
        self._writes = 0

    def write(self) -> bool:
        slicer, run = self._slicer, self._run
        is_new = slicer.is_first and self._start()
        resume = self._begin if is_new else self._resume_time()
        for batch in slicer:
            self._add(batch, is_incremental=not is_new)
            is_new = False
            if reads_own_rows(run.step):
                self._flush()
        self._flush()
        run.tests.written.pop(self._target, None)
        if self._writes == 1 and not self._build.is_altered:
            self._build.record_proven_tests(BATCH, by_key=False)
        # The batch that holds this moment may gain rows, so it is never done for good.
        reached = min(moment(slicer.progress.next_time), self._current)
        has_no_gap = moment(slicer.progress.start_time) <= resume
        resume = reached if not slicer.asked_span else max(resume, reached) if has_no_gap else resume
        slicer.outcome.resume_time.FromDatetime(resume)
        # Rows may have come since an earlier slice, so only a slice that holds the whole lookback has seen them all.
        if not slicer.asked_span and slicer.progress.done == slicer.progress.total:
            slicer.outcome.caught_up = slicer.span.start <= max(self._begin, self._recent)
        slicer.finish()
        return self._build.replaced

    def _start(self) -> bool:
        """Chooses the range, and says whether the table is made anew."""
        slicer, has_rows = self._slicer, self._build.has_rows()
        asked = slicer.asked_span and self._calendar.widened(slicer.asked_span)
        is_new = self._run.request.full_refresh or (self._settings.starts_over and not asked) or not has_rows
        start = self._begin
        if not is_new and not asked:
            start = max(self._begin, min(self._resume_time(), self._recent))
            self._run.templates.set_batch(Span(start, self._calendar.start_of(start, 1)))
            with self._rows(self._run, True) as [sql]:
                is_new = self._build.needs_rebuild(self._prepared(sql))
            self._sql, start = "", self._begin if is_new else start
        # A model that begins in the future gets its first batch, so that its readers find a table.
        slicer.start(asked or Span(start, self._calendar.start_of(max(start, self._current), 1)))
        slicer.progress.replaces_table = is_new and has_rows
        return is_new

    def _resume_time(self) -> datetime:
        """Returns the start of the first batch that no build has computed whole."""
        if self._slicer.asked.HasField("resume_time"):
            return moment(self._slicer.asked.resume_time)
        # The table was made in another way. Its older rows stay, since the inputs may no longer give them.
        column = self._slicer.event_time(self._work.shape(f"FROM {self._target.sql}"))
        newest = self._work.value(f"SELECT epoch(max({identifier(column)})) FROM {self._target.sql}")
        return self._begin if newest is None else self._calendar.start_of(datetime.fromtimestamp(newest, UTC))

    def _add(self, batch: Span, is_incremental: bool) -> None:
        if not self._ahead.covers(batch):
            self._stage_waiting()
        self._run.templates.set_batch(batch)
        with self._rows(self._run, is_incremental) as [sql]:
            before = self._sql and self._stored.shape
            stored = self._prepared(sql)
        rows = TimeRange(self._column, batch).matching(self._work, f"(\n{self._ahead.query(stored.sql, batch)}\n)")
        if not is_incremental:
            self._build.create(rows)
            return
        if stored.shape != before:
            self._flush()
            self._build.align(stored)
        if self._staging:
            self._waiting.append(rows)
            self._staged = Span(self._staged.start, batch.end)
            if len(self._waiting) == _BATCHES_AT_ONCE or not self._ahead.covers(batch):
                self._stage_waiting()
        else:
            self._staging, self._staged = Staging(self._work, self._target, Batch(rows, [])), batch

    def _prepared(self, sql: str) -> Stored:
        """Binds the query, which as a rule is the same for each batch."""
        if sql != self._sql:
            self._sql, self._stored = sql, self._build.prepare(sql)
            self._column = self._slicer.event_time(self._stored.shape)
        return self._stored

    def _stage_waiting(self) -> None:
        if self._staging and self._waiting:
            self._staging.add("\nUNION ALL ".join(self._waiting))
            self._waiting = []

    def _flush(self) -> None:
        self._stage_waiting()
        if staging := self._staging:
            staging.replace(TimeRange(self._column, self._staged))
            if not staging.equals_what_it_replaces():
                staging.write()
            self._staging, self._writes = None, self._writes + 1
