"""The one answer to "has it changed?", for plans, environments and runs.

A step is compared with the records of what was built. A run also brings evidence of what the lake has seen since.
Whatever cannot be proven unchanged is built.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from lakemill.hooks import has_working_hooks
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.runs_pb2 import RunOptions
from lakemill.v1.step_pb2 import Deferred, Step, Test
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.refreshing import refresh_obstacle


class Action(enum.Enum):
    """What a step needs."""

    SKIP = enum.auto()
    TEST = enum.auto()
    REBUILD = enum.auto()
    INCREMENT = enum.auto()
    # Bring its table up to date from what changed in its inputs, or rebuild it if the session finds that it must.
    REFRESH = enum.auto()
    # Compute the range of event time that the run names.
    BATCH = enum.auto()


class Cause(enum.Enum):
    """Why a step is built. Each value is the sentence that users read."""

    FIRST_BUILD = "first build"
    DROPPED = "{table} was dropped outside the project"
    REPLACED = "{table} was replaced outside the project"
    FULL_REFRESH = "--full-refresh"
    FORCE = "--force"
    HOOK = "it is never skipped"
    DEFINITION_CHANGED = "its definition changed"
    ROLLED_BACK = "it was rolled back"
    VOLATILE = "it {detail}"
    INPUT_CHANGED = "{table} changed"
    OUTPUT_CHANGED = "{table} changed outside the project"
    EXPIRED = "the lake's history since its last build has expired"
    UNKNOWN_INPUT = "it reads {table}, whose state is not known"
    FOREIGN_VIEW = "it reads {table}, a view made outside the project"
    RANGE = "a range was asked for"
    BEHIND = "its last run computed only a range"
    BATCH_DUE = "a new batch is due"
    VOLATILE_VIEW = "it reads the view {table}, which {detail}"
    ANSWER_CHANGED = "{table}, which its template asks about, changed"
    ANSWER_UNKNOWN = "its template asks about {table}, whose state is not known"
    VOLATILE_TEMPLATE = "its template {detail}"


# For these the step is as it was, but a deferred template of it may now give other SQL.
TEMPLATE_CAUSES = (Cause.ANSWER_CHANGED, Cause.ANSWER_UNKNOWN, Cause.VOLATILE_TEMPLATE)


class Reason(NamedTuple):
    """A cause, with what its sentence names."""

    cause: Cause
    table: Table | None = None
    detail: str = ""

    def __str__(self) -> str:
        return self.cause.value.format(table=self.table, detail=self.detail)

    def in_vain(self) -> str:
        """Returns the sentence for a step that was built for this reason, and had nothing to write."""
        if self.cause in TEMPLATE_CAUSES:
            return f"{self}, but nothing came of it"
        says_changed = self.cause in (Cause.DEFINITION_CHANGED, Cause.INPUT_CHANGED)
        return f"{self}, but no row {'did' if says_changed else 'changed'}"


class Decision(NamedTuple):
    """An action, with the reason if it is to build, and the tests that have to run."""

    action: Action
    reason: Reason | None
    tests: Sequence[Test]


class Evidence:
    """What is known of the lake. This class takes it to be as the records say, as a plan and an environment do."""

    def loss(self, record: BuildRecord) -> Reason | None:
        """Says why the record's table is no longer the one that was built."""
        return None

    def change_to_rows(self, step: Step, record: BuildRecord) -> Reason | None:
        """Says why an unedited step may no longer give the rows that it stored."""
        return None

    def only_inputs_changed(self, step: Step, record: BuildRecord) -> bool:
        """Whether the table is as its last build left it, and the changes since then can still be read."""
        return False

    def change_to_answers(self, step: Step, template: Deferred, record: BuildRecord) -> Reason | None:
        """Says why a deferred template may no longer give the SQL that it last gave."""
        return None

    def batches_due(self, step: Step, record: BuildRecord) -> Reason | None:
        """Says why a step has batches to compute although nothing has changed."""
        return None

    def is_proven(self, step: Step, test: Test, record: BuildRecord) -> bool:
        return placed_hash(test) in record.passed_tests


def decide(
    step: Step, records: Sequence[BuildRecord | None], lake: Evidence | None = None, options: RunOptions | None = None
) -> Decision:
    """`records` has an entry for each of the step's outputs."""
    kind, lake, options = kind_of(step), lake or Evidence(), options or RunOptions()
    if kind.is_hook:
        return Decision(Action.REBUILD, Reason(Cause.HOOK), ())
    known = records[0] if records and all(records) and not options.force else None

    def is_proven(test: Test) -> bool:
        return known is not None and lake.is_proven(step, test, known)

    for record in () if kind.is_check else records:
        reason = _reason_to_build(step, record, lake, options) or (lake.batches_due(step, record) if record else None)
        if reason := reason or (Reason(Cause.RANGE) if takes_range(step, options) else None):
            # A unit test reads no table, so new rows do not undo its proof.
            tests = [test for test in step.tests if not (test.HasField("unit") and is_proven(test))]
            may_refresh = reason.cause is Cause.INPUT_CHANGED and not refresh_obstacle(step)
            if may_refresh and record and lake.only_inputs_changed(step, record):
                return Decision(Action.REFRESH, reason, tests)
            keeps_rows = kind.holds_history and not (options.full_refresh and refresh_drops_history(step))
            if keeps_rows and takes_range(step, options):
                return Decision(Action.BATCH, reason, tests)
            return Decision(Action.INCREMENT if keeps_rows else Action.REBUILD, reason, tests)
    tests = [test for test in step.tests if not is_proven(test)]
    return Decision(Action.TEST if tests else Action.SKIP, None, tests)


def refresh_drops_history(step: Step) -> bool:
    """Whether the step holds history that a full refresh may replace."""
    kind = kind_of(step)
    return kind.holds_history and not (kind.keeps_versions or step.incremental.keep_history)


def takes_range(step: Step, options: RunOptions) -> bool:
    """Whether the run names a range of event time that applies to this step."""
    applies = step.incremental.strategy if options.backfill else step.incremental.HasField("microbatch")
    return bool(applies) and options.HasField("event_time_start")


def placed_hash(part: Step | Test) -> str:
    """Returns the hash that a record keeps, which in an environment also covers where the tables are."""
    return part.placed_hash or part.hash


def _reason_to_build(step: Step, record: BuildRecord | None, lake: Evidence, options: RunOptions) -> Reason | None:
    if not record:
        return Reason(Cause.FIRST_BUILD)
    if loss := lake.loss(record):
        return loss
    if options.full_refresh or options.force:
        return Reason(Cause.FULL_REFRESH if options.full_refresh else Cause.FORCE)
    if record.hash != placed_hash(step):
        return Reason(Cause.DEFINITION_CHANGED if record.hash else Cause.ROLLED_BACK)
    # A view is never stale, but what its hooks made of its rows may be.
    if (kind_of(step).stores_rows or has_working_hooks(step)) and (change := lake.change_to_rows(step, record)):
        return change
    return next(filter(None, (lake.change_to_answers(step, each, record) for each in step.deferred)), None)
