"""What the executors of one run share: the walk, and what a failure means for it."""

import asyncio
import contextlib
import functools
import time
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from lakemill import attachments
from lakemill.errors import LakemillError
from lakemill.kinds import kind_of
from lakemill.step_sql import tables_read
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import (
    FAULT_KIND_CRASHED,
    FAULT_KIND_KILLED,
    FAULT_KIND_MEMORY,
    FAULT_KIND_REFRESH,
    FAULT_KIND_REPLAY,
    Fault,
    RunStep,
)
from lakemill.v1.step_pb2 import Attachment, Step
from lakemill_common.serving import wait_at_most
from lakemill_runner.coordinator import results
from lakemill_runner.coordinator.context import RunContext
from lakemill_runner.coordinator.execution.group import SLOW_SECONDS, Staged
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.coordinator.execution.slicing import Slicing
from lakemill_runner.coordinator.execution.tasks import Task
from lakemill_runner.coordinator.execution.walk import Walk, longest_path_first
from lakemill_runner.faults import cause_of, refusal

# A kill may have had nothing to do with the step, so even one thread gets a few tries.
_TRIES_AT_ONE_THREAD = {FAULT_KIND_KILLED: 3, FAULT_KIND_CRASHED: 2, FAULT_KIND_MEMORY: 1, FAULT_KIND_REPLAY: 2}
_RUNNER_LOST = "retried with fewer threads, because its runner was lost, perhaps for want of memory"


class Progress:
    """The state of a run that all its executors share."""

    def __init__(self, context: RunContext, steps: Sequence[Step]) -> None:
        run = context.assignment.run
        self.context = context
        self.options = run.options
        self.adopt = {Table.of(name) for name in context.assignment.adopt}
        production = {Table.of(record.target): record for record in context.assignment.production_views}
        self.records = ChainMap(context.records, production) if production else context.records
        self._other_views = {Table.of(record.target): record for record in context.assignment.other_views}
        ended = {result.model: result.state for result in run.steps}
        steps = [step for step in steps if step.model not in ended]
        self.walk = Walk(
            longest_path_first(steps, self.seconds_last_time) if run.options.threads > 1 else steps,
            run.kind == runs.RUN_KIND_BUILD,
        )
        self.failed = [model for model, state in ended.items() if state == runs.STEP_STATE_FAILED]
        # The oldest moment from which some step must know the lake's changes.
        known = (context.records.get(Table.of(output.target)) for step in steps for output in step.outputs)
        self.changes_after = min((each.read_snapshot for each in known if each and each.read_snapshot), default=None)
        self.has_mixed_profiles = len({step.compute_profile for step in context.assignment.snapshot.steps}) > 1
        self.slicings: dict[str, Slicing] = defaultdict(lambda: Slicing(context.settings.group_seconds))
        for model, committed in context.assignment.batches.items():
            self.slicings[model].committed = committed
        self._thread_halvings = Counter(dict(context.assignment.lost_runners))
        self._notes = defaultdict(list, {model: [_RUNNER_LOST] for model in self._thread_halvings})
        self._tries_at_one_thread: dict[str, int] = defaultdict(int)
        # The steps whose refresh failed.
        self._to_rebuild: set[str] = set()
        self._running_since: dict[str, float] = {}
        self._changed = asyncio.Event()

    def builder_of(self, table: Table) -> Step | None:
        """Returns the step of the run plan that has this table."""
        return self._builders.get(table)

    @functools.cached_property
    def _builders(self) -> dict[Table, Step]:
        steps = self.context.assignment.snapshot.steps
        return {Table.of(output.target): step for step in steps for output in step.outputs}

    def seconds_last_time(self, step: Step) -> float:
        record = self.context.records.get(Table.of(step.outputs[0].target)) if step.outputs else None
        return record.seconds if record else 0.0

    def other_attachments(self, steps: Sequence[Step], lake: LakeView) -> list[Attachment]:
        """Returns the databases that these steps read, if the run's usual session lacks one. Raises FaultError."""
        own = self.context.assignment.snapshot.attachments
        if not (own or self._other_views):
            return []
        tables = (table for step in steps for table in tables_read(step))
        needed = attachments.behind_views(tables, ChainMap(lake.records, self._other_views))
        if all(each in own for each in needed):
            return []
        try:
            return attachments.distinct([*needed, *(each for s in steps for each in attachments.named_by(s, own))])
        except LakemillError as error:
            raise refusal(error.message) from None

    def recall_tries(self, task: Task, request: RunStep) -> None:
        """Gives the task and its request what the step's earlier tries have shown."""
        model = task.step.model
        task.notes[:0] = self._notes.get(model, ())
        request.thread_halvings = self._thread_halvings[model]
        if model in self._to_rebuild and request.HasField("refresh"):
            request.ClearField("refresh")
            task.no_refresh = "its refresh failed"
        task.slicing = self.slicings[model] if request.HasField("slice") else None

    @contextlib.contextmanager
    def running(self, model: str) -> Iterator[None]:
        self._running_since[model] = time.monotonic()
        try:
            yield
        finally:
            del self._running_since[model]

    @property
    def has_slow_step(self) -> bool:
        return any(time.monotonic() - since > SLOW_SECONDS for since in self._running_since.values())

    def wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait(self) -> None:
        await wait_at_most(SLOW_SECONDS / 2, self._changed)

    def note_batches(self, staged: Staged) -> None:
        """Remembers the batches that a step has committed, and from when its next slice must know changes."""
        self.slicings[staged.step.model].note_commit(staged.result)
        self.changes_after = self.changes_after or staged.records[0].read_snapshot

    def may_retry(self, step: Step, fault: Fault) -> bool:
        """Whether the step gets another try. After running out of memory it has fewer threads, which need less."""
        threads = fault.limits.threads
        if step.model in self.slicings and self.slicings[step.model].narrows():
            return True
        if fault.kind in (FAULT_KIND_REFRESH, FAULT_KIND_CRASHED):
            self._to_rebuild.add(step.model)
        if fault.kind == FAULT_KIND_REFRESH:
            self._notes[step.model].append(f"rebuilt, because its refresh failed: {fault.message.splitlines()[0]}")
            return True
        # DuckDB can crash when Postgres goes away. Python that crashes would only do so again.
        if fault.kind not in _TRIES_AT_ONE_THREAD or (fault.kind == FAULT_KIND_CRASHED and kind_of(step).runs_code):
            return False
        if threads <= 1 or fault.kind == FAULT_KIND_REPLAY:
            self._tries_at_one_thread[step.model] += 1
            if self._tries_at_one_thread[step.model] >= _TRIES_AT_ONE_THREAD[fault.kind]:
                return False
        if fault.kind != FAULT_KIND_REPLAY:
            self._thread_halvings[step.model] += 1
            fewer = max(1, threads // 2)
            cause = "it ran out of memory" if fault.kind == FAULT_KIND_MEMORY else fault.message
            note = f"retried{f' with {fewer} of {threads} threads' if fewer < threads else ''}, because {cause}"
            self._notes[step.model].append(note)
            self.context.reporter.log("warning", note, step.model)
        return True

    def fail(self, step: Step, result: runs.StepResult, fault: Fault, to_replay: Iterable[Step]) -> None:
        result.state, result.error, result.cause = runs.STEP_STATE_FAILED, results.explain(fault), cause_of(fault)
        result.ClearField("rows")
        self.failed.append(step.model)
        self.context.reporter.steps([result])
        self.context.reporter.log("error", result.error, step.model)
        for doomed in self.walk.fail(step):
            relation = "commits with" if doomed.commit_with and doomed.commit_with == step.commit_with else "depends on"
            self._end([doomed], runs.STEP_STATE_SKIPPED, f"it {relation} {step.model}, which failed")
        if self.options.atomic:
            self._end(self.walk.withdraw(lambda _: True), runs.STEP_STATE_SKIPPED, f"--atomic, and {step.model} failed")
        elif self.options.fail_fast:
            good = {each.model for each in to_replay}
            rest = self.walk.withdraw(lambda pending: pending.model not in good)
            self._end(rest, runs.STEP_STATE_SKIPPED, f"--fail-fast, and {step.model} failed")

    def _end(self, steps: list[Step], state: runs.StepState.ValueType, reason: str) -> None:
        self.context.reporter.steps(results.of_step(step, state, reason) for step in steps)
