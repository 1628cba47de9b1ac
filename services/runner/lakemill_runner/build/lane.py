"""One session's way through a run: take a step, add it to the open group, and commit when the group is due."""

import asyncio
import random

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import (
    FAULT_KIND_FENCED,
    FAULT_KIND_PASSING,
    FAULT_KIND_REPLAY,
    FAULT_KIND_USER,
    OpenSession,
)
from lakemill.v1.step_pb2 import MATERIALIZATION_SOURCE, MATERIALIZATION_VIEW, Step
from lakemill_runner import results
from lakemill_runner.build import execution
from lakemill_runner.build.execution import StepFailedError
from lakemill_runner.build.group import Group, Staged
from lakemill_runner.build.progress import SLOW_SECONDS, Progress
from lakemill_runner.build.staleness import Decision, LakeView, decide, decide_checks
from lakemill_runner.faults import FaultError
from lakemill_runner.sessions import Session

# What is staged is committed before a step expected to take this long, so that it need not wait or be replayed.
_LONG_SECONDS = 5.0
# For a step that has never run.
_BYTES_PER_SECOND = 50 * 2**20
_MAX_CONFLICTS = 10


class Lane:
    def __init__(self, progress: Progress, session: Session | None) -> None:
        """A lane that starts with no session is a helper, which works only while another is held up."""
        self._progress = progress
        self._job = progress.job
        self._walk = progress.walk
        self._is_helper = session is None
        self._is_shared = progress.options.threads > 1
        self._session = session
        self._group: Group | None = None
        # After a failure, the steps that were rolled back. They commit before anything new, so none runs thrice.
        self._replaying: set[str] = set()
        self._conflicts = 0

    async def run(self) -> None:
        try:
            while not (self._job.draining or self._walk.is_finished):
                step = self._walk.peek(self._group.staged if self._group else ())
                if self._group and (not step or self._is_due(self._group, step)):
                    await self._commit()
                elif step and await self._is_wanted():
                    await self._advance()
                else:
                    self._release()  # A lane that waits holds no session, so waits cannot form a circle.
                    await self._progress.wait()
            await (self._roll_back() if self._is_held else self._commit())
        finally:
            self._release()
            self._progress.wake()

    @property
    def _is_held(self) -> bool:
        """Whether the open group may not commit before more steps have run."""
        if self._progress.options.atomic:
            return True
        return self._group is not None and self._walk.must_not_commit(self._group.staged)

    def _is_due(self, group: Group, step: Step) -> bool:
        """Whether the group must commit before this step."""
        if self._is_held:
            return False
        # It would not see a parent that another lane built, or would write what an earlier step has read.
        if self._walk.snapshot_needed(step) > group.lake.snapshot:
            return True
        targets = () if step.materialization == MATERIALIZATION_SOURCE else step.outputs
        if any(group.lake.was_read(Table.of(output.target)) for output in targets):
            return True
        if not group.staged:
            return False
        last = next(reversed(group.staged.values())).result
        return (
            group.is_full
            # Steps that commit together start a group, so that those which are unchanged need not share their fate.
            or bool(step.commit_with)
            # A table's age may be that of its last commit.
            or step.HasField("freshness")
            or (bool(self._replaying) and step.model not in self._replaying)
            or (self._is_shared and last.seconds > SLOW_SECONDS)
            or self._expected_seconds(step, group) > (SLOW_SECONDS if self._is_shared else _LONG_SECONDS)
        )

    def _expected_seconds(self, step: Step, group: Group) -> float:
        if step.materialization == MATERIALIZATION_VIEW and not step.tests:
            return 0.0
        if seconds := self._progress.seconds_last_time(step):
            return seconds
        # Its cost is unknown, and other lanes may need the views that are staged: one early commit frees them.
        if self._is_shared and all(each.step.materialization == MATERIALIZATION_VIEW for each in group.staged.values()):
            return 0.0 if step.materialization == MATERIALIZATION_VIEW else _LONG_SECONDS
        size = sum(group.lake.trail(Table.of(name)).bytes for name in step.inputs)
        return size / _BYTES_PER_SECOND

    async def _is_wanted(self) -> bool:
        if not self._is_helper or self._group:
            return True
        if self._progress.has_slow_step and not self._session:
            self._session = await self._job.fleet.try_lease(self._job.opening(), spread=True)
        return self._progress.has_slow_step and self._session is not None

    async def _advance(self) -> None:
        if not (group := self._group):
            self._group = await self._open(self._job.opening())
            return  # Another lane may have taken the step meanwhile.
        step = self._walk.peek(group.staged)
        assert step
        decision, opening = self._decide(step, group), None
        try:
            opening = self._own_opening(step, group) if decision.needs_session else None
        except LakemillError as error:
            decision = Decision(refusal=error.message)
        if not opening:
            self._walk.take(step)
            await self._run(step, decision, group)
        elif group.staged:
            await self._commit()
        else:
            self._walk.take(step)
            await self._run_alone(step, opening)

    def _decide(self, step: Step, group: Group) -> Decision:
        progress = self._progress
        return (
            decide(step, group.lake, self._job.assignment.run, progress.adopt)
            if progress.builds
            else decide_checks(step, group.lake)
        )

    def _own_opening(self, step: Step, group: Group) -> OpenSession | None:
        """Python, a profile other than the run's, and another project's attachments need a session of their own."""
        if self._walk.must_not_commit(group.staged):
            return None
        progress, python = self._progress, step.HasField("python")
        attachments = progress.other_attachments(self._walk.unit_of(step), group.lake)
        if not (python or attachments or (step.compute_profile and progress.has_mixed_profiles)):
            return None
        if progress.options.atomic:
            raise LakemillError(Reason.INVALID_ARGUMENT, "--atomic cannot read another project's attachments")
        return self._job.opening(step.compute_profile, python, attachments)

    async def _run_alone(self, step: Step, opening: OpenSession) -> None:
        await self._commit()
        self._release()
        try:
            self._group = group = await self._open(opening)
        except FaultError as error:
            if error.kind != FAULT_KIND_USER:
                raise
            self._progress.fail(step, results.of_step(step, runs.STEP_STATE_FAILED, ""), str(error), [])
        else:
            await self._run(step, self._decide(step, group), group)
            while self._is_held:
                await self._advance()
            await self._commit()
        self._release()

    async def _run(self, step: Step, decision: Decision, group: Group) -> None:
        progress = self._progress
        try:
            if decision.refusal:
                raise StepFailedError.refused(step, decision.refusal)
            if decision.needs_session:
                with progress.running(step):
                    retry = progress.max_threads.get(step.model, 0), progress.notes.get(step.model, [])
                    staged = await execution.execute(step, decision, group, *retry)
            else:
                staged = execution.leave_alone(step, group)
        except StepFailedError as failure:
            await self._recover(step, failure)
        else:
            self._keep(staged, group)

    def _keep(self, staged: Staged, group: Group) -> None:
        if staged.needs_commit or group.staged:
            group.add(staged)
        else:
            group.report_unchanged(staged)
            self._walk.settle(staged.step, group.lake.snapshot)

    async def _recover(self, step: Step, failure: StepFailedError) -> None:
        progress, fault = self._progress, failure.fault
        # If the lake is really down, the next transaction finds that out. So the last attempt blames the step alone.
        if fault.kind == FAULT_KIND_FENCED or (
            fault.kind == FAULT_KIND_PASSING and not self._job.assignment.is_last_attempt
        ):
            raise FaultError(fault)
        declarer = failure.declarer(step, self._group.staged) if self._group else None
        # There are no savepoints: the whole group goes back, and its good steps run again.
        replay = await self._roll_back() if failure.spoils_group or step.commit_with or self._is_held else []
        if progress.may_retry(step, fault):
            failure.result.state = runs.STEP_STATE_PENDING
            self._job.reporter.steps([failure.result])
            self._walk.put_back([step])
        elif declarer:
            self._job.reporter.steps([runs.StepResult(model=step.model, statements=failure.result.statements)])
            self._walk.put_back([step])
            self._walk.take(declarer.step)
            progress.fail(declarer.step, declarer.result, results.explain(fault), replay)
        else:
            progress.fail(step, failure.result, results.explain(fault), replay)

    async def _open(self, opening: OpenSession) -> Group:
        self._session = self._session or await self._job.lease(opening)
        transaction = await self._job.begin(self._session, self._progress.changes_after)
        return Group(transaction, LakeView(transaction.lake, self._progress.records))

    async def _commit(self) -> None:
        if not (group := self._group):
            return
        try:
            snapshot = await group.commit()
        except FaultError as error:
            self._conflicts += 1
            if error.kind != FAULT_KIND_REPLAY or self._conflicts > _MAX_CONFLICTS:
                raise
            self._job.reporter.log("warning", f"the commit lost a race, and its steps run again: {error}")
            await self._roll_back()
            await asyncio.sleep(random.uniform(0, 0.02 * 2**self._conflicts))
            return
        for staged in group.staged.values():
            self._walk.settle(staged.step, snapshot)
        self._group, self._replaying, self._conflicts = None, set(), 0
        self._progress.wake()

    async def _roll_back(self) -> list[Step]:
        """Gives the steps that have to run again."""
        if not (group := self._group):
            return []
        await group.transaction.abandon()
        if not group.transaction.session.is_usable:
            self._release()
        steps = [staged.step for staged in group.staged.values()]
        self._job.reporter.steps(results.of_step(step, runs.STEP_STATE_PENDING, "rolled back") for step in steps)
        self._walk.put_back(steps)
        self._group, self._replaying = None, {step.model for step in steps}
        return steps

    def _release(self) -> None:
        if self._session:
            self._session.release()
        self._session = None
