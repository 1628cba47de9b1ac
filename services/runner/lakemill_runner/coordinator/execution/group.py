"""Steps that share a transaction, and when they commit. A lake commit costs far more than a small model does."""

from collections.abc import Collection
from dataclasses import dataclass, field

from lakemill.hooks import has_unseen_hooks, hook_tables
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.exports_pb2 import Export
from lakemill.v1.refresh_pb2 import REFRESH_WAY_REPLACE
from lakemill.v1.runs_pb2 import VERDICT_FAILED, StepResult
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_runner.coordinator.execution import refreshing
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.coordinator.execution.slicing import is_partial

# More sessions slow small models down, so others join in only once a step has run this long.
SLOW_SECONDS = 0.25
# What is staged is committed before a step expected to take this long, so that it need not wait or be replayed.
_LONG_SECONDS = 5.0
# A step that has never run is taken to read its inputs at this rate.
_BYTES_PER_SECOND = 50 * 2**20
# DuckLake quotes a commit's metadata in quadratic time: 100 tables of 40 columns commit in 1 s, and 400 in 14 s.
_QUOTING_SECONDS_PER_SQUARED_BYTE = 0.6e-12
# What one more commit costs. Part of it is for each step, since a table is slower to read once it is committed.
_COMMIT_SECONDS, _COMMIT_SECONDS_PER_STEP = 0.5, 0.003
# The size of a step's build record, with the lake's rows for its table and its file.
_STEP_BYTES = 400


@dataclass
class Staged:
    """A step that has succeeded, and counts only once its group commits."""

    step: Step
    result: StepResult
    # This is empty when the records stand as they are.
    records: list[BuildRecord] = field(default_factory=list)
    wrote: bool = False
    needs_commit: bool = False
    metadata_bytes: int = 0
    # What is due once it has committed, and what must then be looked for at its target.
    exports: list[Export] = field(default_factory=list)


@dataclass
class Group:
    """The steps that are staged in one transaction. It decides when they commit, and does no I/O."""

    lake: LakeView
    # Other executors work on the run too, and may be waiting for what is staged here.
    is_shared: bool = False
    # The steps that a failure rolled back. They commit before anything new, so that none runs a third time.
    replaying: Collection[str] = ()
    staged: dict[str, Staged] = field(default_factory=dict)
    # These count only the staged steps that need the commit.
    _changes: int = 0
    _metadata_bytes: int = 0

    def add(self, staged: Staged) -> None:
        self.staged[staged.step.model] = staged
        if staged.needs_commit:
            self._changes += 1
            self._metadata_bytes += _STEP_BYTES + staged.metadata_bytes
        if staged.wrote:
            self.lake.note_write(staged.step, staged.result.rows, staged.result.refresh.way == REFRESH_WAY_REPLACE)

    def must_commit_before(self, step: Step, snapshot_needed: int, seconds_last_time: float, is_old: bool) -> bool:
        # The step would not see a parent that another executor built, or would write what an earlier step has read.
        written = self.lake.targets_of(step) if kind_of(step).owns_tables else []
        written = [*written, *hook_tables([step])] if step.hooks else written
        if snapshot_needed > self.lake.snapshot or any(map(self.lake.was_read, written)):
            return True
        quoting_seconds = _QUOTING_SECONDS_PER_SQUARED_BYTE * self._metadata_bytes**2
        return bool(self.staged) and (
            is_old
            # The step has batches left, which must run before anything reads it.
            or is_partial(next(reversed(self.staged.values())).result)
            or quoting_seconds > _COMMIT_SECONDS + _COMMIT_SECONDS_PER_STEP * self._changes
            # Steps that commit together start a group, so that those which are unchanged need not share their fate.
            or bool(step.commit_with)
            # The step may read a file that is exported after the commit, or its hooks may write what was read.
            or bool(next(reversed(self.staged.values())).exports)
            or has_unseen_hooks(step)
            # A table's age may be that of its last commit.
            or step.HasField("freshness")
            or refreshing.needs_commit_first(step, self.lake)
            or (bool(self.replaying) and step.model not in self.replaying)
            or (self.is_shared and next(reversed(self.staged.values())).result.seconds > SLOW_SECONDS)
            or self._expected_seconds(step, seconds_last_time) > (SLOW_SECONDS if self.is_shared else _LONG_SECONDS)
        )

    def blame_declarer(self, step: Step, result: StepResult) -> Staged | None:
        """If all the tests that failed were declared by staged steps, returns the first, with them in its result."""
        declarers = {test.name: self.staged.get(test.declared_by) for test in step.tests}
        failed = [test for test in result.tests if test.verdict == VERDICT_FAILED]
        blamed = [declarer for test in failed if (declarer := declarers.get(test.name)) and declarer.wrote]
        if not failed or len(blamed) < len(failed):
            return None
        blamed[0].result.tests.extend(failed)
        return blamed[0]

    def _expected_seconds(self, step: Step, seconds_last_time: float) -> float:
        if (is_view := kind_of(step).is_view) and not step.tests:
            return 0.0
        if seconds_last_time:
            return seconds_last_time
        # Its cost is unknown, and other executors may need the views that are staged: one early commit frees them.
        if self.is_shared and all(kind_of(each.step).is_view for each in self.staged.values()):
            return 0.0 if is_view else _LONG_SECONDS
        return sum(self.lake.history(Table.of(name)).bytes for name in step.inputs) / _BYTES_PER_SECOND
