"""Turns the decision about a step into the request for a session. Nothing here does any I/O."""

from collections.abc import Collection
from dataclasses import dataclass, field

from lakemill.hooks import hook_tables
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.rendering_pb2 import Reads
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD
from lakemill.v1.session_pb2 import RunStep
from lakemill.v1.step_pb2 import Step, Test
from lakemill.v1.workers_pb2 import Assignment, BuildRecord
from lakemill_common.changes import TEMPLATE_CAUSES, Action, Decision, Reason, decide
from lakemill_common.history import logic_hash
from lakemill_runner.coordinator.execution import added_columns, increments, promotion, refreshing, targets
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.coordinator.execution.records import comments_hash
from lakemill_runner.coordinator.execution.slicing import Slicing, slice_for
from lakemill_runner.faults import refusal
from lakemill_runner.names import failures_prefix


@dataclass
class Task:
    """What is to be done for one step in one transaction."""

    step: Step
    logic_hash: str
    # For each output, as they were before the step.
    records: list[BuildRecord | None]
    # Why it is built, if it is.
    reason: Reason | None = None
    # It is absent when the step needs no session.
    request: RunStep | None = None
    notes: list[str] = field(default_factory=list)
    # Why a table whose inputs changed is not refreshed, if that is known before it runs.
    no_refresh: str = ""
    # It is present while a step that works in batches runs.
    slicing: Slicing | None = None
    # The record of the environment's table that the session is asked to copy.
    original: BuildRecord | None = None
    # When its request went to the session, in nanoseconds, if that was before the task was carried out.
    sent_at: int = 0


def task_for(step: Step, lake: LakeView, assignment: Assignment, adopt: Collection[Table]) -> Task:
    """Raises FaultError for a step that may not run."""
    targets.refuse_if_unsafe(step, lake, assignment, adopt)
    targets.note_renames(step, lake, assignment)
    run, kind, records = assignment.run, kind_of(step), lake.records_of(step)
    for name in step.inputs:
        lake.history(Table.of(name))  # This lets `was_read` know of it, whatever is decided.
    builds = run.kind == RUN_KIND_BUILD
    decision = decide(step, records, lake, run.options) if builds else Decision(Action.TEST, None, step.tests)
    # In an environment a seed differs only by an edit, so there it counts as logic.
    task = Task(step, logic_hash(step, lake.logic_of, seeds_count=bool(run.environment)), records, decision.reason)
    comment = builds and kind.owns_tables and _needs_comments(task, lake)
    verify = run.options.verify_refresh and not builds and _can_verify(task, lake)
    if not (decision.reason or decision.tests or comment or verify or step.HasField("freshness")):
        return task
    task.request = request = RunStep(
        step=step,
        build=bool(decision.reason),
        full_refresh=decision.action is Action.REBUILD,
        comment=comment,
        existing=[lake.objects[table] for table in lake.targets_of(step) if table in lake.objects],
        failures_prefix=failures_prefix(run.project, run.environment),
        reads_little=lake.reads_little(step) if decision.reason else not verify and _are_unit_tests(decision.tests),
        reads_only_lake=lake.reads_only_lake(step),
        states=refreshing.stored_states(step, lake),
        verify_refresh=verify,
    )
    if len(tests := [test for test in decision.tests if _can_run(test, task, lake)]) < len(step.tests):
        request.step.ClearField("tests")
        request.step.tests.extend(tests)
    for test in request.step.tests if run.options.store_failures else ():
        test.store_failures = test.store_failures or not test.HasField("store_failures")
    if decision.reason and decision.reason.cause in TEMPLATE_CAUSES and records[0]:
        request.stored_sql_hash = records[0].reads.get(f"{step.model}/sql", Reads()).sql_hash
    if step.hooks and request.build:
        adopted = (table for table in hook_tables([step]) if table in adopt and table in lake.objects)
        allowed = (table for table in adopted if lake.objects[table].created <= assignment.adopt_snapshot)
        request.hook_tables.extend(table.message for table in lake.hook_tables.union(allowed))
    if decision.action in (Action.INCREMENT, Action.BATCH):
        records = increments.ask_for_increment(step, task.logic_hash, request, task.notes, lake, assignment)
    elif decision.reason and kind.is_refreshable:
        task.no_refresh = refreshing.ask_for_refresh(step, request, decision.action is Action.REFRESH, lake, assignment)
    elif builds and kind.is_view and not step.deferred and any(test.HasField("scan") for test in tests):
        # With no names to look at, this only asks whether the lake's history reaches back to the record.
        is_only_tested = not decision.reason and records[0] and not lake.change_since(step, records[0], [])
        task.no_refresh = refreshing.ask_for_refresh(step, request, bool(is_only_tested), lake, assignment)
    targets.ask_for_moves(step, request, lake)
    if asked := slice_for(step, decision, records, run.options, is_rebuilt=request.full_refresh):
        request.slice.CopyFrom(asked)
    if decision.reason and kind.stores_rows:
        added_columns.ask_for_check(request, decision.reason, lake, assignment)
        task.original = promotion.choose(request, lake, assignment)
    if decision.reason and step.sample:
        task.notes.append(f"only a sample: {step.sample}")
    return task


def has_short_cut(request: RunStep) -> bool:
    """Tells whether the session will look into the step's SQL for a way to spare itself a full build."""
    return request.HasField("refresh") or request.HasField("promotion") or request.HasField("added_columns")


def _are_unit_tests(tests: Collection[Test]) -> bool:
    return bool(tests) and all(test.HasField("unit") for test in tests)


def _needs_comments(task: Task, lake: LakeView) -> bool:
    """Whether the step's descriptions or its contract need a look."""
    step = task.step
    for output, record in zip(step.outputs[:], task.records, strict=True):
        if record and comments_hash(output) != record.comments_hash:
            return True
        # A view's columns follow its inputs.
        if record and output.enforce_contract and kind_of(step).is_view:
            return bool(lake.change_since(step, record, step.inputs))
    return not any(task.records)


def _can_run(test: Test, task: Task, lake: LakeView) -> bool:
    """A model may be built by itself before a later model that its test reads ever was."""
    others = set(map(Table.of, test.inputs)).difference(lake.targets_of(task.step)) if test.declared_by else ()
    if missing := [table for table in others if not lake.has(table)]:
        task.notes.append(f"the test {test.name} did not run, since {missing[0]} has not been built")
    return not missing


def _can_verify(task: Task, lake: LakeView) -> bool:
    step = task.step
    record = task.records[0] if kind_of(step).is_refreshable else None
    if not (record and record.refresh.signature):
        return False
    if reason := decide(step, [record], lake).reason:
        raise refusal(f"it cannot be compared with a rebuild, since {reason}: run `lakemill build` first")
    return True
