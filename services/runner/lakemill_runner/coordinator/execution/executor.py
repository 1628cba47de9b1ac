"""One session's way through a run: take a step, add it to the open group, and commit when the group is due."""

import asyncio
import random
from typing import NamedTuple

from lakemill.durations import range_in_words
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import (
    FAULT_KIND_FENCED,
    FAULT_KIND_REPLAY,
    FAULT_KIND_TRANSIENT,
    FAULT_KIND_USER,
    Fault,
    OpenSession,
)
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import BuildRecord, Commit
from lakemill_runner.coordinator import results
from lakemill_runner.coordinator.context import Transaction
from lakemill_runner.coordinator.execution import exports, records
from lakemill_runner.coordinator.execution.group import Group, Staged
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.coordinator.execution.pipeline import Pipeline
from lakemill_runner.coordinator.execution.progress import Progress
from lakemill_runner.coordinator.execution.slicing import is_partial
from lakemill_runner.coordinator.execution.steps import StepFailedError
from lakemill_runner.coordinator.execution.tasks import Task, task_for
from lakemill_runner.coordinator.sessions.handles import Session
from lakemill_runner.faults import FaultError, refusal

_MAX_CONFLICTS = 10


class _Open(NamedTuple):
    transaction: Transaction
    group: Group
    pipeline: Pipeline


class Executor:
    """Runs steps on one session at a time. A run has as many executors as `--threads` says."""

    def __init__(self, progress: Progress, session: Session | None) -> None:
        """An executor that starts with no session is a helper, which works only while another is held up."""
        self._progress = progress
        self._context = progress.context
        self._walk = progress.walk
        self._is_helper = session is None
        self._session = session
        self._open: _Open | None = None
        self._replaying: set[str] = set()
        self._conflicts = 0

    async def run(self) -> None:
        try:
            while not (self._context.draining or self._walk.is_finished):
                step = self._walk.peek(self._staged)
                if self._open and (not step or self._is_due(step, self._open)):
                    await self._commit()
                elif step and await self._is_wanted():
                    await (self._advance(step, self._open) if self._open else self._begin(self._context.opening()))
                else:
                    self._release()  # An executor that waits holds no session, so waits cannot form a circle.
                    await self._progress.wait()
            await (self._roll_back() if self._is_held else self._commit())
        finally:
            self._release()
            self._progress.wake()

    @property
    def _staged(self) -> dict[str, Staged]:
        return self._open.group.staged if self._open else {}

    @property
    def _is_held(self) -> bool:
        """Whether the open group may not commit before more steps have run."""
        return self._progress.options.atomic or self._walk.must_not_commit(self._staged)

    def _is_due(self, step: Step, opened: _Open) -> bool:
        is_old = opened.transaction.seconds > self._context.settings.group_seconds
        needed = self._walk.snapshot_needed(step)
        seconds = self._progress.seconds_last_time(step) if opened.group.staged else 0.0
        return not self._is_held and opened.group.must_commit_before(step, needed, seconds, is_old)

    async def _is_wanted(self) -> bool:
        if not self._is_helper or self._open:
            return True
        if self._progress.has_slow_step and not self._session:
            self._session = await self._context.fleet.try_lease(self._context.opening(), spread=True)
        return self._progress.has_slow_step and self._session is not None

    async def _advance(self, step: Step, opened: _Open, is_alone: bool = False) -> None:
        """Runs the step, or first commits what is staged if the step needs another session."""
        group = opened.group
        self._walk.take(step)
        try:
            task = task_for(step, group.lake, self._context.assignment, self._progress.adopt)
            may_move = task.request and not (is_alone or self._walk.must_not_commit(group.staged))
            opening = self._own_opening(step, group) if may_move else None
            while not opening and (following := await self._run(task, opened)):
                task, step = following, following.step
        except FaultError as error:
            await self._recover(step, error, group)
            return
        if opening and group.staged:
            self._walk.put_back([step])
            await self._commit()
        elif opening:
            await self._run_alone(step, opening)

    def _own_opening(self, step: Step, group: Group) -> OpenSession | None:
        """Foreign code, another profile than the run's and another project's attachments need their own session."""
        progress, kind = self._progress, kind_of(step)
        attachments = progress.other_attachments(self._walk.unit_of(step), group.lake)
        if not (kind.foreign_language or attachments or (step.compute_profile and progress.has_mixed_profiles)):
            return None
        if progress.options.atomic:
            raise refusal("--atomic cannot read another project's attachments")
        return self._context.opening(step.compute_profile, kind.runs_code, attachments)

    async def _run_alone(self, step: Step, opening: OpenSession) -> None:
        await self._commit()
        self._release()
        try:
            opened = await self._begin(opening)
        except FaultError as error:
            if error.kind != FAULT_KIND_USER:
                raise
            self._progress.fail(step, results.of_step(step, runs.STEP_STATE_FAILED, ""), error.fault, [])
        else:
            self._walk.put_back([step])
            await self._advance(step, opened, is_alone=True)
            while self._is_held and (following := self._walk.peek(self._staged)):
                await self._advance(following, opened, is_alone=True)
            await self._commit()
        self._release()

    async def _run(self, task: Task, opened: _Open) -> Task | None:
        """Returns the next task, if the session is already at work on it."""
        group = opened.group

        def may_follow(step: Step) -> bool:
            return not (self._is_due(step, opened) or self._own_opening(step, group))

        staged, following = await opened.pipeline.run(task, may_follow)
        if staged.needs_commit or group.staged or (staged.exports and self._is_held):
            group.add(staged)
            return following
        if staged.exports:
            await self._roll_back()  # The transaction is empty, and an export needs the session for one of its own.
        await self._finish(staged, group, group.lake.snapshot)
        return None

    async def _recover(self, step: Step, error: FaultError, group: Group) -> None:
        progress, fault = self._progress, error.fault
        # If the lake is really down, the next transaction finds that out. So the last attempt blames the step alone.
        is_outage = fault.kind == FAULT_KIND_TRANSIENT and not self._context.assignment.is_last_attempt
        if is_outage or fault.kind == FAULT_KIND_FENCED:
            raise error
        ran = error if isinstance(error, StepFailedError) else None
        result = ran.result if ran else results.of_step(step, runs.STEP_STATE_FAILED, "")
        # There are no savepoints: the whole group goes back, and its good steps run again.
        replay = await self._roll_back() if (ran and ran.spoils_group) or step.commit_with or self._is_held else []
        if progress.may_retry(step, fault):
            self._put_back(step, result)
        elif declarer := group.blame_declarer(step, result):
            self._put_back(step, result)
            self._walk.take(declarer.step)
            progress.fail(declarer.step, declarer.result, fault, replay)
        else:
            progress.fail(step, result, fault, replay)

    def _put_back(self, step: Step, result: runs.StepResult) -> None:
        result.state = runs.STEP_STATE_PENDING
        self._context.reporter.steps([result])
        self._walk.put_back([step])

    async def _begin(self, opening: OpenSession) -> _Open:
        self._session = self._session or await self._context.lease(opening)
        transaction = await self._context.begin(self._session, self._progress.changes_after)
        lake = LakeView(transaction.lake, self._progress.records)
        group = Group(lake, self._progress.options.threads > 1, self._replaying)
        self._open = _Open(transaction, group, Pipeline(self._progress, transaction, group))
        return self._open

    async def _commit(self) -> None:
        if not self._open:
            return
        transaction, group, _ = self._open
        try:
            await (self._publish(transaction, group) if group.staged else transaction.abandon())
        except FaultError as error:
            self._conflicts += 1
            if error.kind != FAULT_KIND_REPLAY or self._conflicts > _MAX_CONFLICTS:
                raise
            self._context.reporter.log("warning", f"the commit lost a race, and its steps run again: {error}")
            await self._roll_back()
            await asyncio.sleep(random.uniform(0, 0.02 * 2**self._conflicts))
            return
        self._open, self._replaying, self._conflicts = None, set(), 0
        self._progress.wake()

    async def _publish(self, transaction: Transaction, group: Group) -> None:
        staged = group.staged.values()
        partial = {each.step.model: each.result.batches for each in staged if is_partial(each.result)}
        built = [each.step.model for each in staged if each.wrote and each.step.model not in partial]
        commit = Commit(steps=built, batches=partial)
        # The hooks of several steps may have written one table.
        for record in {Table.of(record.target): record for each in staged for record in each.records}.values():
            commit.records.append(record)
            commit.earlier.extend(records.earlier(self._context.records.get(Table.of(record.target)), record))
            if old := group.lake.renamed.get(Table.of(record.target)):
                commit.dropped.append(old.message)
                commit.earlier.extend(records.earlier(self._context.records[old], BuildRecord()))
        snapshot = await transaction.commit(commit, sum(each.result.rows for each in staged))
        for each in staged:
            await (self._pause(each, snapshot) if each.step.model in partial else self._finish(each, group, snapshot))

    async def _finish(self, staged: Staged, group: Group, snapshot: int) -> None:
        """Ends a step whose rows are in this lake snapshot. The steps after it may read what it exports."""
        context, result = self._context, staged.result
        if not staged.wrote:
            self._record_unchanged(staged, group)
        if staged.exports:
            self._session = self._session or await context.lease(context.opening())
            error = await exports.Delivery(context, self._session, result, snapshot).run(staged.exports)
            if not self._session.is_usable:
                self._release()
            if error:
                self._progress.fail(staged.step, result, Fault(message=error, cause="its export failed"), [])
                return
        # The catalog marks the other steps as built when it hears of their commit.
        if staged.exports or not staged.wrote:
            result.state = runs.STEP_STATE_BUILT if staged.wrote else runs.STEP_STATE_UNCHANGED
            context.reporter.steps([result])
        self._walk.settle(staged.step, snapshot)

    async def _pause(self, staged: Staged, snapshot: int) -> None:
        """Puts back a step that has batches left. A backfill ends its attempt here if other runs are waiting."""
        context, done = self._context, staged.result.batches
        self._progress.note_batches(staged)
        span = range_in_words(done.start_time, done.next_time)
        context.reporter.log("info", f"committed {done.done:,} of {done.total:,} batches, {span}", staged.step.model)
        await context.reporter.flush()
        context.draining |= context.reporter.should_give_way
        self._walk.pause(staged.step, snapshot)

    def _record_unchanged(self, staged: Staged, group: Group) -> None:
        context = self._context
        # A run that only tests has proven nothing about what is built.
        if context.assignment.run.kind != runs.RUN_KIND_BUILD:
            return
        if not staged.records:
            # A skip moves the record forward, so that expiry forces no rebuild.
            targets = group.lake.targets_of(staged.step)
            context.reporter.verified(group.lake.snapshot, map(context.records.__getitem__, targets))
        elif staged.step.model not in group.staged:
            context.reporter.next.records.extend(staged.records)
            context.records.update((Table.of(record.target), record) for record in staged.records)

    async def _roll_back(self) -> list[Step]:
        """Abandons the open group, and returns the steps that have to run again."""
        if not self._open:
            return []
        transaction, group, _ = self._open
        await transaction.abandon()
        if not transaction.session.is_usable:
            self._release()
        steps = [staged.step for staged in group.staged.values()]
        self._context.reporter.steps(results.of_step(step, runs.STEP_STATE_PENDING, "rolled back") for step in steps)
        self._walk.put_back(steps)
        self._open, self._replaying = None, set(group.staged)
        return steps

    def _release(self) -> None:
        if self._session:
            self._session.release()
        self._session = None
