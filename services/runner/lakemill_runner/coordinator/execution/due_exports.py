"""This module works out which exports a step's commit makes due. Nothing here does any I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.exports_pb2 import Export
from lakemill_runner.coordinator.execution import exports
from lakemill_runner.coordinator.execution.group import Staged
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.coordinator.execution.tasks import Task


@dataclass(slots=True)
class StepExports:
    """These are the exports that a step has in one run."""

    of_hooks: list[Export]
    declared: Sequence[Export]
    # The targets of the declared ones may lack rows that the step has.
    is_stale: bool

    @classmethod
    def before_step(cls, task: Task, lake: LakeView, run: runs.Run) -> "StepExports":
        if run.kind != runs.RUN_KIND_BUILD:
            return cls([], (), is_stale=False)
        # An earlier run may have committed the step, and not got to the end of its hooks' exports.
        left = [each for record in task.records if record for each in record.due_exports if not each.hash]
        declared = () if run.environment else task.step.exports
        return cls(left, declared, bool(declared) and exports.may_be_stale(task.step, lake))

    def add_to(self, staged: Staged) -> Staged:
        """The commit records the exports as due, so that no crash can lose them."""
        if self.of_hooks or self.declared:
            due = [*self.of_hooks, *(self.declared if self.is_stale or staged.wrote else ())]
            staged.exports, staged.needs_commit = [*self.of_hooks, *self.declared], staged.needs_commit or bool(due)
            if staged.records:
                staged.records[0].due_exports.extend(due)
        return staged
