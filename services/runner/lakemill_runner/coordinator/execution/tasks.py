"""Turns the decision about a step into the request for a session. Nothing here does any I/O."""

from collections.abc import Collection
from dataclasses import dataclass, field

from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.rendering_pb2 import Reads
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD
from lakemill.v1.session_pb2 import RunStep
from lakemill.v1.step_pb2 import Step, Test
from lakemill.v1.workers_pb2 import Assignment
from lakemill_common.changes import TEMPLATE_CAUSES, Action, Decision, Reason, decide
from lakemill_common.history import has_older_rows, logic_hash, threat_to_history
from lakemill_runner.coordinator.execution.lake_view import LakeView, targets_of
from lakemill_runner.coordinator.execution.records import comments_hash
from lakemill_runner.faults import refusal
from lakemill_runner.names import failures_prefix


@dataclass
class Task:
    """What is to be done for one step in one transaction."""

    step: Step
    logic_hash: str
    # Why it is built, if it is.
    reason: Reason | None = None
    # It is absent when the step needs no session.
    request: RunStep | None = None
    notes: list[str] = field(default_factory=list)


def task_for(step: Step, lake: LakeView, assignment: Assignment, adopt: Collection[Table]) -> Task:
    """Raises FaultError for a step that may not run."""
    run, kind, records = assignment.run, kind_of(step), lake.records_of(step)
    _refuse_targets(step, lake, assignment, adopt)
    for name in step.inputs:
        lake.history(Table.of(name))  # This lets `was_read` know of it, whatever is decided.
    builds = run.kind == RUN_KIND_BUILD
    decision = decide(step, records, lake, run.options) if builds else Decision(Action.TEST, None, step.tests)
    # In an environment a seed differs only by an edit, so there it counts as logic.
    task = Task(step, logic_hash(step, lake.logic_of, seeds_count=bool(run.environment)), decision.reason)
    comment = builds and kind.owns_tables and _needs_comments(step, lake)
    if not (decision.reason or decision.tests or comment or step.HasField("freshness")):
        return task
    task.request = request = RunStep(
        step=step,
        build=bool(decision.reason),
        full_refresh=decision.action is Action.REBUILD,
        comment=comment,
        existing=[lake.objects[table] for table in targets_of(step) if table in lake.objects],
        failures_prefix=failures_prefix(run.project, run.environment),
        reads_little=bool(decision.reason) and lake.reads_little(step),
        reads_only_lake=lake.reads_only_lake(step),
    )
    if len(tests := [test for test in decision.tests if _can_run(test, task, lake)]) < len(step.tests):
        request.step.ClearField("tests")
        request.step.tests.extend(tests)
    for test in request.step.tests if run.options.store_failures else ():
        test.store_failures = test.store_failures or not test.HasField("store_failures")
    if decision.reason and decision.reason.cause in TEMPLATE_CAUSES and records[0]:
        request.stored_sql_hash = records[0].reads.get(f"{step.model}/sql", Reads()).sql_hash
    if decision.action is Action.INCREMENT:
        _plan_increment(task, request, lake, assignment)
    return task


def _refuse_targets(step: Step, lake: LakeView, assignment: Assignment, adopt: Collection[Table]) -> None:
    run = assignment.run
    for target in targets_of(step) if kind_of(step).owns_tables else ():
        if run.kind != RUN_KIND_BUILD:
            if target not in lake.objects:
                raise refusal(f"{target} has not been built: run `lakemill build` first")
        # Whoever gave --adopt did not agree to lose a table that was made afterwards.
        elif lake.is_foreign(target) and (
            target not in adopt or lake.objects[target].created > assignment.adopt_snapshot
        ):
            raise refusal(
                f"{target} exists, and this project did not build it. Give the model another name or schema, "
                "or take the table over with --adopt"
            )
        # An environment has no history worth keeping.
        elif run.environment or not lake.holds_history(target):
            continue
        elif threat := threat_to_history(step, lake.records[target], run.options.full_refresh):
            raise refusal(threat)


def _needs_comments(step: Step, lake: LakeView) -> bool:
    """Whether the step's descriptions or its contract need a look."""
    known = [(output, record) for output, record in zip(step.outputs, lake.records_of(step), strict=True) if record]
    if not known or any(comments_hash(output) != record.comments_hash for output, record in known):
        return True
    # A view's columns follow its inputs.
    output, record = known[0]
    return kind_of(step).is_view and output.enforce_contract and bool(lake.change_since(step, record, step.inputs))


def _can_run(test: Test, task: Task, lake: LakeView) -> bool:
    """A model may be built by itself before a later model that its test reads ever was."""
    others = set(map(Table.of, test.inputs)).difference(targets_of(task.step)) if test.declared_by else ()
    if missing := [table for table in others if not lake.has(table)]:
        task.notes.append(f"the test {test.name} did not run, since {missing[0]} has not been built")
    return not missing


def _plan_increment(task: Task, request: RunStep, lake: LakeView, assignment: Assignment) -> None:
    step, run, records = task.step, assignment.run, lake.records_of(task.step)
    # An environment is there to show what the new logic gives.
    if run.environment and any(has_older_rows(step, task.logic_hash, record) for record in records):
        request.full_refresh = True
        task.notes.append("rebuilt in full, because its logic changed")
    elif run.options.full_refresh:
        task.notes.append("not fully refreshed, because it sets `full_refresh: false`")
    # Tests that hold for an untouched table may need to look only at the new rows.
    if (first := records[0]) and all(records) and not run.options.force:
        is_untouched = not lake.change_since(step, first, [output.target for output in step.outputs])
        request.proven_tests.extend(first.passed_tests if is_untouched else ())
