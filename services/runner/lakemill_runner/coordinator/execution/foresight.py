"""Foresees how a small step will end, so that the next can be prepared while it runs. Nothing here does any I/O."""

import contextlib

from lakemill.kinds import kind_of
from lakemill.step_sql import templates_of
from lakemill.v1.runs_pb2 import VERDICT_FAILED, StepResult
from lakemill.v1.session_pb2 import LeaseSessionResponse, StepOutcome
from lakemill.v1.step_pb2 import Step
from lakemill_runner.coordinator.execution import records
from lakemill_runner.coordinator.execution.group import SLOW_SECONDS
from lakemill_runner.coordinator.execution.lake_view import SMALL_ROWS, LakeView
from lakemill_runner.coordinator.execution.tasks import Task, has_short_cut


def is_self_contained(step: Step) -> bool:
    """Tells whether the step is a view or a table of known SQL, which touches nothing else and waits for no other."""
    kind, is_renamed = kind_of(step), any(output.HasField("renamed_from") for output in step.outputs)
    reaches_out = step.hooks or step.exports or step.commit_with or is_renamed or templates_of(step)
    return (kind.is_view or kind.is_refreshable) and not reaches_out


def is_foreseeable(task: Task) -> bool:
    """Tells whether the task will simply replace its table or view, in one quick exchange with the session."""
    request = task.request
    if not (request and request.build and request.reads_little and is_self_contained(task.step)):
        return False
    return not (has_short_cut(request) or any(record.due_exports for record in task.records if record))


def as_if_built(task: Task, lake: LakeView) -> contextlib.AbstractContextManager[None]:
    outcome = StepOutcome(wrote=True, full=True)
    return lake.supposing(task.step, records.after_step(task.step, task.logic_hash, StepResult(), outcome, lake, ()))


def came_true(response: LeaseSessionResponse) -> bool:
    outcome = response.outcome
    if response.HasField("fault") or any(test.verdict == VERDICT_FAILED for test in outcome.tests):
        return False
    is_quick = sum(statement.seconds for statement in outcome.statements) < SLOW_SECONDS
    return outcome.wrote and outcome.rows < SMALL_ROWS and is_quick
