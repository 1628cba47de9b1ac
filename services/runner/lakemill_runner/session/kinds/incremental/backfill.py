"""Computes a range of event time again, for a model whose builds go by a watermark, by loads or by its own filter."""

from lakemill.kinds import kind_of
from lakemill.v1.step_pb2 import STRATEGY_MERGE
from lakemill_runner.session.kinds import Rows, StepRun
from lakemill_runner.session.kinds.incremental import merge
from lakemill_runner.session.kinds.incremental.batches import BATCH, Batch, watermark_window
from lakemill_runner.session.kinds.incremental.building import Build, bring_up_to_date, reads_own_rows
from lakemill_runner.session.kinds.incremental.keys import Keys, column_list
from lakemill_runner.session.kinds.incremental.slices import Slicer, TimeRange
from lakemill_runner.session.kinds.incremental.staging import Staging, staging_of

_MOVED = "temp.lakemill_moved"
_CAUGHT_UP = "also got the rows that were new, since its next build would have passed over them"


def write(run: StepRun, builds: list[Build], rows: Rows) -> bool:
    """The query that gives every row is narrowed to each batch, so a window function sees all that it would."""
    slicer, config = Slicer(run), run.step.incremental
    if slicer.is_first and slicer.asked_span:
        slicer.start(slicer.asked_span)
    # Such a model tells what is new from the rows that it has, which the range is about to change.
    reads_itself = reads_own_rows(run.step) or config.delta_keys_sql or kind_of(run.step).foreign_language
    if slicer.asked.is_due and reads_itself:
        bring_up_to_date(run, builds, rows)
        run.work.note(*[_CAUGHT_UP] * run.work.outcome.wrote)
        slicer.outcome.caught_up = True
    with rows(run, False) as queries:
        outputs = [_Output(run, slicer, build, sql) for build, sql in zip(builds, queries, strict=True)]
        for batch in slicer:
            for output in outputs:
                output.add(TimeRange(output.column, batch))
        for output in outputs:
            output.write(TimeRange(output.column, slicer.span))
    slicer.finish()
    return any(build.replaced for build in builds)


class _Output:
    """Replaces a range of one output's table."""

    def __init__(self, run: StepRun, slicer: Slicer, build: Build, sql: str) -> None:
        self._run, self._work, self._config = run, run.work, run.step.incremental
        self._build, self._sql, self._table = build, sql, build.target.sql
        stored = build.without_ignored(build.prepare(sql))
        self.column = slicer.event_time(stored.shape)
        self._new = build.align(stored)
        self._model = f"(\n{build.finished_rows(stored)}\n)"
        self._staging: Staging | None = None
        # Its rows have been computed already, and the outputs of a Python model share the staging table.
        self._waits = bool(kind_of(run.step).foreign_language)

    def add(self, batch: TimeRange) -> None:
        if not self._waits:
            self._stage(batch)

    def write(self, replaced: TimeRange) -> None:
        work, config, target = self._work, self._config, self._build.target
        staging = self._staging or self._stage(replaced)
        staging.replace(replaced)
        # Under predicates one key may rightly have rows at several times.
        if config.unique_key and not config.replaceable_sql:
            self._follow_moved_rows(staging, replaced)
        self._build.require_unique(BATCH)
        if config.strategy == STRATEGY_MERGE and (kept := merge.batch(self._new).kept):
            staging.keep_stored_values(kept, Keys(BATCH, list(config.unique_key)))
        window = watermark_window(work, config, target) if config.watermark else None
        is_only_write = not work.outcome.wrote
        if not staging.equals_what_it_replaces():
            staging.write()
        self._run.tests.written.pop(target, None)
        # The range has raised the watermark past rows that no build has seen.
        if window and (after := watermark_window(work, config, target)) and after != window:
            self._build.update(self._sql, window)
            self._run.tests.written.pop(target, None)
            work.note(_CAUGHT_UP)
        elif is_only_write and not self._build.is_altered:
            self._build.record_proven_tests(BATCH, by_key=False)

    def _stage(self, batch: TimeRange) -> Staging:
        rows = batch.matching(self._work, self._model)
        if self._staging:
            self._staging.add(rows)
        self._staging = self._staging or staging_of(self._work, self._build.target, Batch(rows, []))
        return self._staging

    def _follow_moved_rows(self, staging: Staging, replaced: TimeRange) -> None:
        """A row whose event time has crossed an edge of the range must be neither doubled nor lost."""
        work, key = self._work, list(self._config.unique_key)
        staged, names = Keys(BATCH, key), column_list(key)
        came = staged.matching(work, f"({replaced.others(work, self._table)})")
        left = staged.others(work, f"({replaced.matching(work, self._table)})")
        if not work.stage(_MOVED, f"SELECT {names} FROM ({came}) UNION SELECT {names} FROM ({left})"):
            return
        # A key that several rows share names no row, and its rows outside the range are none of the range's business.
        if work.run(f"SELECT 1 FROM {self._table} GROUP BY {names} HAVING count(*) > 1 LIMIT 1"):
            return
        moved = Keys(_MOVED, key)
        staging.add(replaced.others(work, f"({moved.matching(work, self._model)})"))
        staging.replace(moved)
