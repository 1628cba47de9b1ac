"""Sends the tasks of one transaction to its session, with as little pause between them as is safe.

The session still gets one command at a time: the next goes out only once the first has ended as foreseen. That leaves
the runner's own work, a twelfth of a build of small models, to another core.
"""

import contextlib
import time
from collections import ChainMap
from collections.abc import Callable
from typing import Any

from lakemill.v1.session_pb2 import LeaseSessionRequest, LeaseSessionResponse
from lakemill.v1.step_pb2 import Step
from lakemill_runner.coordinator.context import Transaction
from lakemill_runner.coordinator.execution import foresight
from lakemill_runner.coordinator.execution.group import Group, Staged
from lakemill_runner.coordinator.execution.progress import Progress
from lakemill_runner.coordinator.execution.steps import carry_out
from lakemill_runner.coordinator.execution.table_cache import TableCache
from lakemill_runner.coordinator.execution.tasks import Task, task_for
from lakemill_runner.faults import FaultError


class Pipeline:
    """Carries out a group's tasks, and prepares the next while the session runs a small one."""

    def __init__(self, progress: Progress, transaction: Transaction, group: Group) -> None:
        self._progress = progress
        self._transaction = transaction
        self._group = group
        self._cache = TableCache(group.lake, progress.builder_of)

    async def run(self, task: Task, may_follow: Callable[[Step], bool]) -> tuple[Staged, Task | None]:
        """Returns the step as it is staged, and the next task if the session is already at work on that.

        `may_follow` tells whether a step can join this group on this session. Raises StepFailedError.
        """
        group, following = self._group, None
        if not task.sent_at:
            self._complete(task)
        with contextlib.ExitStack() as supposition, self._progress.running(task.step.model):
            # The rules for ending a group go by the steps that are staged, so its first step has no follower.
            if group.staged and foresight.is_foreseeable(task):
                await self._send(task)
                supposition.enter_context(foresight.as_if_built(task, group.lake))
                following = self._task_after(task.step, may_follow)

            async def go_on(response: LeaseSessionResponse) -> None:
                if following and foresight.came_true(response) and self._step_after(task.step) is following.step:
                    self._progress.walk.take(following.step)
                    self._complete(following)
                    await self._send(following)
                supposition.close()

            staged = await carry_out(task, self._transaction, group.lake, go_on)
        return staged, following if following and following.sent_at else None

    def _complete(self, task: Task) -> None:
        if task.request:
            self._cache.apply_to(task.request)
            self._progress.recall_tries(task, task.request)

    async def _send(self, task: Task) -> None:
        if not task.sent_at:
            task.sent_at = time.time_ns()
            await self._transaction.session.send(LeaseSessionRequest(run_step=task.request))

    def _step_after(self, running: Step) -> Step | None:
        staged = ChainMap[str, Any]({running.model: None}, self._group.staged)
        return None if self._progress.context.draining else self._progress.walk.peek(staged)

    def _task_after(self, running: Step, may_follow: Callable[[Step], bool]) -> Task | None:
        """Returns the task that can follow at once. The executor meets any refusal when it takes that step itself."""
        progress, step = self._progress, self._step_after(running)
        with contextlib.suppress(FaultError):
            if step and foresight.is_self_contained(step) and may_follow(step):
                task = task_for(step, self._group.lake, progress.context.assignment, progress.adopt)
                return task if foresight.is_foreseeable(task) else None
        return None
