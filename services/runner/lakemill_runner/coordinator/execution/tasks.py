"""Turns the decision about a step into the request for a session. Nothing here does any I/O."""

from collections.abc import Collection
from dataclasses import dataclass, field

from lakemill.hooks import hook_tables
from lakemill.kinds import kind_of, materialized_as
from lakemill.tables import Table
from lakemill.v1.rendering_pb2 import Reads
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD
from lakemill.v1.session_pb2 import Move, RunStep
from lakemill.v1.step_pb2 import Step, Test
from lakemill.v1.workers_pb2 import Assignment, BuildRecord
from lakemill_common.changes import TEMPLATE_CAUSES, Action, Decision, Reason, decide, placed_hash
from lakemill_common.history import logic_hash, threat_to_history
from lakemill_common.renames import predecessor
from lakemill_runner.coordinator.execution import added_columns, promotion, refreshing, starting
from lakemill_runner.coordinator.execution.lake_view import LakeView, targets_of
from lakemill_runner.coordinator.execution.records import comments_hash
from lakemill_runner.coordinator.execution.slicing import Slicing, slice_for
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
    # Why a table whose inputs changed is not refreshed, if that is known before it runs.
    no_refresh: str = ""
    # It is present while a step that works in batches runs.
    slicing: Slicing | None = None
    # The record of the environment's table that the session is asked to copy.
    original: BuildRecord | None = None


def task_for(step: Step, lake: LakeView, assignment: Assignment, adopt: Collection[Table]) -> Task:
    """Raises FaultError for a step that may not run."""
    _refuse_targets(step, lake, assignment, adopt)
    _note_renames(step, lake, assignment)
    run, kind, records = assignment.run, kind_of(step), lake.records_of(step)
    for name in step.inputs:
        lake.history(Table.of(name))  # This lets `was_read` know of it, whatever is decided.
    builds = run.kind == RUN_KIND_BUILD
    decision = decide(step, records, lake, run.options) if builds else Decision(Action.TEST, None, step.tests)
    # In an environment a seed differs only by an edit, so there it counts as logic.
    task = Task(step, logic_hash(step, lake.logic_of, seeds_count=bool(run.environment)), decision.reason)
    comment = builds and kind.owns_tables and _needs_comments(step, lake)
    verify = run.options.verify_refresh and not builds and _can_verify(task, lake)
    if not (decision.reason or decision.tests or comment or verify or step.HasField("freshness")):
        return task
    task.request = request = RunStep(
        step=step,
        build=bool(decision.reason),
        full_refresh=decision.action is Action.REBUILD,
        comment=comment,
        existing=[lake.objects[table] for table in targets_of(step) if table in lake.objects],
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
        records = _plan_increment(task, request, lake, assignment)
    elif decision.reason and kind.is_refreshable:
        _plan_refresh(task, request, decision.action is Action.REFRESH, lake, assignment)
    elif builds and kind.is_view and not step.deferred and any(test.HasField("scan") for test in tests):
        # With no names to look at, this only asks whether the lake's history reaches back to the record.
        is_only_tested = not decision.reason and records[0] and not lake.change_since(step, records[0], [])
        _plan_refresh(task, request, bool(is_only_tested), lake, assignment)
    _plan_moves(step, request, lake)
    if asked := slice_for(step, decision, records, run.options, is_rebuilt=request.full_refresh):
        request.slice.CopyFrom(asked)
    if decision.reason and kind.stores_rows:
        added_columns.ask_for_check(request, decision.reason, lake, assignment)
        task.original = promotion.choose(request, lake, assignment)
    if decision.reason and step.sample:
        task.notes.append(f"only a sample: {step.sample}")
    return task


def _are_unit_tests(tests: Collection[Test]) -> bool:
    return bool(tests) and all(test.HasField("unit") for test in tests)


def _refuse_targets(step: Step, lake: LakeView, assignment: Assignment, adopt: Collection[Table]) -> None:
    run = assignment.run
    for target in targets_of(step) if kind_of(step).owns_tables and run.kind == RUN_KIND_BUILD else ():
        # Whoever gave --adopt did not agree to lose a table that was made afterwards.
        if lake.is_foreign(target) and (
            target not in adopt or lake.objects[target].created > assignment.adopt_snapshot
        ):
            raise refusal(
                f"{target} exists, and this project did not build it. Give the model another name or schema, "
                "or take the table over with --adopt"
            )
        # An environment has no history worth keeping, but may be asked what production would say.
        at_stake = [lake.records[target]] if not run.environment and lake.holds_history(target) else []
        at_stake += starting.production_records(step, lake, assignment) if run.options.check_deployment else []
        for record in at_stake:
            if threat := threat_to_history(step, record, run.options.full_refresh):
                raise refusal(threat)


def _note_renames(step: Step, lake: LakeView, assignment: Assignment) -> None:
    """Only a build in production takes a table over, and only one that is the slot's own."""
    run = assignment.run
    for output in step.outputs if run.kind == RUN_KIND_BUILD and not run.environment else ():
        own = (record for table, record in lake.records.items() if lake.owns(table))
        if Table.of(output.target) not in lake.objects and (record := predecessor(output, own)):
            old = Table.of(record.target)
            if lake.holds_history(old) and (threat := threat_to_history(step, record, run.options.full_refresh)):
                raise refusal(threat)
            lake.note_rename(old, Table.of(output.target))


def _plan_moves(step: Step, request: RunStep, lake: LakeView) -> None:
    for table in filter(lake.renamed.__contains__, targets_of(step)):
        source = lake.objects[lake.renamed[table]]
        keeps_rows = kind_of(step).holds_history and not (request.full_refresh or source.is_view)
        request.moves.append(Move(source=source, target=table.message, keeps_rows=keeps_rows))
        if not keeps_rows:
            request.existing.remove(lake.objects[table])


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


def _can_verify(task: Task, lake: LakeView) -> bool:
    step = task.step
    record = lake.records_of(step)[0] if kind_of(step).is_refreshable else None
    if not (record and record.refresh.signature):
        return False
    if reason := decide(step, [record], lake).reason:
        raise refusal(f"it cannot be compared with a rebuild, since {reason}: run `lakemill build` first")
    return True


def _plan_refresh(task: Task, request: RunStep, may_refresh: bool, lake: LakeView, assignment: Assignment) -> None:
    step, [record] = task.step, lake.records_of(task.step)
    # A refresh is worked out with DuckDB's usual types and operators, which a time zone leaves as they are.
    if others := sorted(assignment.snapshot.setup.settings.keys() - {"timezone"}):
        task.no_refresh = f"the project sets `{others[0]}`"
        return
    try:
        request.refresh.CopyFrom(refreshing.task(step, lake, may_refresh, assignment.snapshot.steps))
    except refreshing.NoRefreshError as error:
        task.no_refresh = str(error)
        return
    if record and request.refresh.HasField("record"):
        request.proven_tests.extend(record.passed_tests)
    else:
        task.no_refresh = "the table or an input was also written by others"


def _plan_increment(task: Task, request: RunStep, lake: LakeView, assignment: Assignment) -> list[BuildRecord | None]:
    """Returns the records of the tables whose rows the step goes on from."""
    step, run, records = task.step, assignment.run, lake.records_of(task.step)
    own = [lake.records[table] for table in targets_of(step) if lake.owns(table)]
    if starts_over := bool(run.environment) and starting.starts_over(step, task.logic_hash, lake, assignment):
        own = starting.production_records(step, lake, assignment)
        records = [*own] or records
    if starts_over and not own:
        request.full_refresh = bool(request.existing)
    elif kind_of(step).keeps_versions:
        _plan_versions(task, request, own, run.options.full_refresh)
    elif run.options.full_refresh:
        task.notes.append("not fully refreshed, because it sets `full_refresh: false`")
    if starts_over and own and not request.full_refresh:
        starting.ask_for_copies(request, assignment)
    # Tests that hold for an untouched table may need to look only at the new rows.
    if (first := records[0]) and all(records) and not (starts_over or run.options.force):
        is_untouched = not lake.change_since(step, first, [output.target for output in step.outputs])
        request.proven_tests.extend(first.passed_tests if is_untouched else ())
        request.is_intact = is_untouched and first.hash == placed_hash(step)
    return records


def _plan_versions(task: Task, request: RunStep, own: list[BuildRecord], full_refresh: bool) -> None:
    """Versions are never replaced. A table of another kind gives way, as far as its own rules allow."""
    request.full_refresh = bool(own) and all(
        not materialized_as(each.materialization).holds_history or (full_refresh and each.may_drop_history)
        for each in own
    )
    if own and full_refresh and not request.full_refresh:
        task.notes.append("not fully refreshed, because nothing could compute its history again")
