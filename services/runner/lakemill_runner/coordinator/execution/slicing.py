"""Takes a step that works in batches through its range, in slices of a few seconds.

A slice commits if the step's tests pass. If they fail and later batches could still mend that, as they would a test
that counts all the rows, the next slice joins the same transaction.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from lakemill.durations import range_in_words
from lakemill.hooks import target_of
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.batches_pb2 import BatchProgress, Slice
from lakemill.v1.runs_pb2 import STEP_STATE_RUNNING, VERDICT_FAILED, RunOptions, StepResult
from lakemill.v1.session_pb2 import FAULT_KIND_USER, LeaseSessionRequest, LeaseSessionResponse, RunStep, StepOutcome
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.changes import Cause, Decision, placed_hash, takes_range

# Long enough for a commit and its tests to cost little, and short enough to show progress and lose little.
_SLICE_SECONDS = 5.0
# After one of these the table is no longer the one that earlier slices wrote.
_STARTS_OVER = (Cause.FIRST_BUILD, Cause.DROPPED, Cause.REPLACED, Cause.DEFINITION_CHANGED, Cause.ROLLED_BACK)


def slice_for(
    step: Step, decision: Decision, records: Sequence[BuildRecord | None], options: RunOptions, is_rebuilt: bool
) -> Slice | None:
    """Returns what to ask of a session, if the step is to be built in batches."""
    is_microbatch = step.incremental.HasField("microbatch")
    # An environment rebuilds a model whose logic changed, and then needs all its rows.
    has_range = takes_range(step, options) and (options.full_refresh or not is_rebuilt)
    if not decision.reason or not (is_microbatch or has_range):
        return None
    asked = Slice(is_due=decision.reason.cause is not Cause.RANGE, is_held=options.atomic or _must_be_whole(step))
    # A model in a foreign language gives all its rows in one call, so batches would only repeat that call.
    if not kind_of(step).foreign_language:
        asked.size = step.batch_size if is_microbatch else options.batch_size or step.batch_size
    if has_range:
        asked.MergeFrom(Slice(start_time=options.event_time_start, end_time=options.event_time_end))
    if (record := records[0]) and record.HasField("resume_time"):
        asked.resume_time.CopyFrom(record.resume_time)
    return asked


def _must_be_whole(step: Step) -> bool:
    """Whether a later model's test has to see all its batches, or a hook may have yet to change their rows."""
    own = {Table.of(output.target) for output in step.outputs}
    written = (target_of(statement) for hook in step.hooks if hook.is_post for statement in hook.statements)
    return bool(step.commit_with) or not own.isdisjoint(written)


def is_partial(result: StepResult) -> bool:
    return result.batches.done < result.batches.total


def note_progress(result: StepResult, progress: BatchProgress) -> None:
    """Has the result tell of all the step's slices so far."""
    result.batches.CopyFrom(progress)
    result.notes[:] = dict.fromkeys(result.notes)
    result.rows = progress.rows
    if is_partial(result):
        result.state = STEP_STATE_RUNNING


@dataclass
class Slicing:
    """What a run knows of one step's batches from one slice to the next."""

    group_seconds: float
    committed: BatchProgress | None = None
    # What the slices that have committed add to the step's result.
    _earlier: StepResult = field(default_factory=StepResult)
    _may_narrow: bool = False
    _most_batches: int = 0
    _reads_ahead: bool = True

    def resume(self, asked: Slice, cause: Cause, result: StepResult) -> None:
        """Has the slice start at the first batch that is missing, and gives the result what came before."""
        asked.seconds, asked.most_batches = min(_SLICE_SECONDS, self.group_seconds), self._most_batches
        asked.reads_ahead = self._reads_ahead
        if self.committed and cause not in _STARTS_OVER:
            asked.progress.CopyFrom(self.committed)
            result.MergeFrom(self._earlier)
            result.batches.CopyFrom(self.committed)
            # A volatile model is always due, and one ordinary build beside a backfill is enough.
            asked.is_due &= not (asked.HasField("start_time") and cause is Cause.VOLATILE)

    def narrows(self) -> bool:
        """Whether the slice that has just failed is tried again with less: half of it may commit before the fault."""
        may_narrow, self._may_narrow = self._may_narrow, False
        return may_narrow

    def note_commit(self, result: StepResult) -> None:
        self.committed = result.batches
        self._earlier = StepResult(reason=result.reason, start_time=result.start_time, notes=result.notes)

    async def run(
        self,
        request: RunStep,
        ask: Callable[[LeaseSessionRequest], Awaitable[LeaseSessionResponse]],
        show: Callable[[BatchProgress], None],
    ) -> LeaseSessionResponse:
        """Runs slices until one may commit or has failed, and returns their outcomes as one."""
        response = await ask(LeaseSessionRequest(run_step=request))
        outcome, proven, is_first = response.outcome, set(request.proven_tests), True
        while not response.HasField("fault") and _must_go_on(request, outcome, proven):
            show(outcome.slice.progress)
            asked, is_first = request.slice, False
            asked.progress.CopyFrom(outcome.slice.progress)
            asked.resume_time.CopyFrom(outcome.slice.resume_time)
            asked.is_due = not outcome.slice.caught_up
            request.hook_tables.extend(outcome.hook_writes)
            request.ClearField("moves")
            request.ClearField("proven_tests")  # The earlier slice's rows have not passed them.
            response = await ask(LeaseSessionRequest(run_step=request))
            outcome = _add_earlier(response.outcome, outcome)
        is_faulty = response.fault.kind == FAULT_KIND_USER
        if is_faulty and outcome.slice.attempted:
            span = range_in_words(outcome.slice.start_time, outcome.slice.end_time)
            response.fault.message += f"\nThis happened in the range {span}"
        could_commit = is_first and not (request.slice.is_held or outcome.slice.progress.replaces_table)
        if outcome.slice.failed_ahead:
            self._may_narrow, self._reads_ahead = True, False
        elif (
            could_commit and outcome.slice.attempted > 1 and (is_faulty or _is_beyond_mending(request, outcome, proven))
        ):
            self._may_narrow, self._most_batches = True, outcome.slice.attempted // 2
        return response


def _must_go_on(request: RunStep, outcome: StepOutcome, proven: set[str]) -> bool:
    progress = outcome.slice.progress
    if progress.done == progress.total:
        return False
    has_failed = any(test.verdict == VERDICT_FAILED for test in outcome.tests)
    may_mend = has_failed and not _is_beyond_mending(request, outcome, proven)
    return request.slice.is_held or progress.replaces_table or may_mend


def _is_beyond_mending(request: RunStep, outcome: StepOutcome, proven: set[str]) -> bool:
    """Whether a row that these very batches wrote fails a test by itself."""
    failed = {test.name for test in outcome.tests if test.verdict == VERDICT_FAILED}
    tests = (test for test in request.step.tests if test.name in failed and test.scan.row_by_row)
    return any(outcome.full or placed_hash(test) in proven for test in tests)


def _add_earlier(outcome: StepOutcome, earlier: StepOutcome) -> StepOutcome:
    """Only the last slice's tests count, since they saw the table as it is."""
    rows, size = earlier.rows + outcome.rows, max(earlier.metadata_bytes, outcome.metadata_bytes)
    for name in ("tests", "slice"):
        earlier.ClearField(name)
    earlier.MergeFrom(outcome)
    earlier.rows, earlier.metadata_bytes = rows, size
    outcome.CopyFrom(earlier)
    return outcome
