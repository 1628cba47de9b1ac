"""Carries out one step's task in a transaction, and traces it."""

import asyncio
import copy
from collections.abc import Sequence

from opentelemetry.trace import Span, StatusCode

from lakemill.attachments import named_by
from lakemill.jsonform import word
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.batches_pb2 import BatchProgress
from lakemill.v1.exports_pb2 import Export
from lakemill.v1.refresh_pb2 import REFRESH_WAY_REBUILD, RefreshQuestion, RefreshReport
from lakemill.v1.session_pb2 import (
    FAULT_KIND_USER,
    Fault,
    LeaseSessionRequest,
    LeaseSessionResponse,
    StepOutcome,
)
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.changes import Cause
from lakemill_common.history import has_older_rows
from lakemill_common.telemetry import meter, tracer
from lakemill_runner.coordinator import results
from lakemill_runner.coordinator.context import RunContext, Transaction
from lakemill_runner.coordinator.execution import exports, promotion, records
from lakemill_runner.coordinator.execution.asking import StepExchange
from lakemill_runner.coordinator.execution.group import Staged
from lakemill_runner.coordinator.execution.lake_view import LakeView, targets_of
from lakemill_runner.coordinator.execution.slicing import is_partial, note_progress
from lakemill_runner.coordinator.execution.tasks import Task
from lakemill_runner.faults import FaultError

_OLDER_ROWS = (
    "older rows came from an earlier version of this model or of one upstream, until a run with --full-refresh"
)
_TRACED_SQL_CHARACTERS = 2000

_duration = meter.create_histogram(
    "lakemill.step.duration",
    "s",
    "Steps that ran, by outcome",
    explicit_bucket_boundaries_advisory=[0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600],
)


class StepFailedError(FaultError):
    """The fault of a step that a session has run, with the step's result so far."""

    def __init__(self, fault: Fault, result: runs.StepResult, spoils_group: bool) -> None:
        super().__init__(fault)
        self.result = result
        # The transaction holds part of the step's work, or has been aborted.
        self.spoils_group = spoils_group


async def carry_out(task: Task, transaction: Transaction, lake: LakeView) -> Staged:
    """Raises StepFailedError."""
    step, context, run = task.step, transaction.context, transaction.context.assignment.run
    # An earlier run may have committed the step, and not got to the end of its hooks' exports.
    known = filter(None, lake.records_of(step)) if run.kind == runs.RUN_KIND_BUILD else ()
    due = [export for record in known for export in record.due_exports if not export.hash]
    declared = step.exports if run.kind == runs.RUN_KIND_BUILD and not run.environment else ()
    is_stale = bool(declared) and exports.may_be_stale(step, lake)
    if not task.request:
        reason = "inlined" if kind_of(step).is_inlined else "nothing changed"
        result = results.of_step(step, runs.STEP_STATE_STAGED, reason)
        made = _record(task, result, StepOutcome() if is_stale else None, context, lake)
        return _exporting(Staged(step, result, made), due, declared, is_stale)
    result = results.of_step(step, runs.STEP_STATE_RUNNING, str(task.reason or "checked"))
    results.start(result, transaction.session).notes.extend(task.notes)
    if task.slicing and task.reason:
        task.slicing.resume(task.request.slice, task.reason.cause, result)
    context.reporter.steps([copy.deepcopy(result)])
    with tracer.start_as_current_span("step", record_exception=False) as span:
        response = await _run(task, result, transaction)
        if (
            task.no_refresh
            and task.reason
            and task.reason.cause is Cause.INPUT_CHANGED
            and not _is_reused(response.outcome)
        ):
            result.refresh.CopyFrom(RefreshReport(way=REFRESH_WAY_REBUILD, detail=task.no_refresh))
        results.fill_in(result, outcome := response.outcome)
        spoils_group = response.HasField("fault") or task.request.build or task.request.comment
        if step.HasField("freshness") and not response.HasField("fault"):
            result.freshness.CopyFrom(results.freshness(step.freshness, outcome))
        if not response.HasField("fault") and (objections := results.objections(result, runs.VERDICT_FAILED)):
            found = "; ".join(objections)
            response.fault.CopyFrom(Fault(kind=FAULT_KIND_USER, message=found, cause=found))
        for line in outcome.printed.splitlines():
            context.reporter.log("info", line, step.model)
        result.state = runs.STEP_STATE_FAILED if response.HasField("fault") else runs.STEP_STATE_STAGED
        _trace(span, step, result, outcome, context)
    if response.HasField("fault"):
        raise StepFailedError(response.fault, result, spoils_group)
    for name in (name for reads in outcome.reads.values() for name in (*reads.asked, *reads.missing, *reads.inputs)):
        if Table.of(name) not in targets_of(step):
            lake.history(Table.of(name))  # This lets `was_read` know of it.
    made = _record(task, result, outcome, context, lake)
    wrote = outcome.wrote or outcome.slice.progress.wrote
    if outcome.HasField("slice"):
        note_progress(result, outcome.slice.progress)
    if step.exports and run.environment and wrote:
        result.notes.append("nothing is exported, since this is an environment")
    if task.reason and not wrote and not is_partial(result):
        result.reason = task.reason.in_vain()
    elif outcome.promoted and task.original:
        result.reason = f"{task.reason}: copied from the environment {task.original.provenance.environment}"
    for warning in results.objections(result, runs.VERDICT_WARNED):
        context.reporter.log("warning", warning, step.model)
    context.reporter.steps([copy.deepcopy(result)])
    result.ClearField("statements")  # The catalog adds statements up, and must get each once.
    staged = Staged(step, result, made, wrote, wrote or outcome.annotated or is_partial(result), outcome.metadata_bytes)
    due = list(outcome.exports) if task.request.build else due
    return _exporting(staged, due, declared, is_stale or wrote)


def _exporting(staged: Staged, of_hooks: list[Export], declared: Sequence[Export], is_stale: bool) -> Staged:
    """The commit records the exports as due, so that no crash can lose them."""
    due = [*of_hooks, *(declared if is_stale else ())]
    staged.exports, staged.needs_commit = [*of_hooks, *declared], staged.needs_commit or bool(due)
    if staged.records:
        staged.records[0].due_exports.extend(due)
    return staged


def _record(
    task: Task, result: runs.StepResult, outcome: StepOutcome | None, context: RunContext, lake: LakeView
) -> list[BuildRecord]:
    """Returns the step's new build records, which a step that did nothing seldom needs."""
    step, logic, made = task.step, task.logic_hash, []
    attachments = named_by(step, context.assignment.snapshot.attachments) if kind_of(step).is_view else []
    if outcome is not None or not records.are_current(step, logic, lake.records_of(step), attachments):
        made = records.after_step(step, logic, result, outcome or StepOutcome(), lake, attachments)
        for record in made:
            _note_origin(record, task, outcome or StepOutcome(), context, lake)
        lake.note_records(made)
    if outcome and outcome.hook_writes:
        made += records.of_hook_tables(step, outcome, lake)
        lake.note_hook_writes(map(Table.of, outcome.hook_writes))
    for record in made:
        records.note_setup(record, context.assignment.snapshot.setup)
    if kind_of(step).holds_history and has_older_rows(step, logic, lake.records_of(step)[0]):
        result.notes.append(_OLDER_ROWS)
    return made


def _is_reused(outcome: StepOutcome) -> bool:
    return outcome.promoted or outcome.is_unaffected


def _note_origin(record: BuildRecord, task: Task, outcome: StepOutcome, context: RunContext, lake: LakeView) -> None:
    if outcome.promoted and task.original:
        promotion.note_copy(record, task.original)
    elif not outcome.wrote:
        promotion.keep_identity(record, task.step, lake)
    elif task.request and context.assignment.run.environment:
        promotion.note_provenance(record, task.request, outcome, lake, context.assignment)


async def _answer(task: Task, question: RefreshQuestion, context: RunContext) -> None:
    assert task.request
    if recipe := await context.reporter.refresh_recipe(question):
        task.request.refresh.recipe.CopyFrom(recipe)
    else:
        task.request.ClearField("refresh")
        task.no_refresh = "the planner did not answer"


async def _run(task: Task, result: runs.StepResult, transaction: Transaction) -> LeaseSessionResponse:
    assert task.request
    context, exchange = transaction.context, StepExchange(transaction)

    def show(progress: BatchProgress) -> None:
        note_progress(shown := copy.deepcopy(result), progress)
        context.reporter.steps([shown])

    try:
        if task.slicing:
            response = await task.slicing.run(task.request, exchange.ask, show)
        else:
            response = await exchange.ask(LeaseSessionRequest(run_step=task.request))
        if response.outcome.HasField("refresh_question"):
            await _answer(task, response.outcome.refresh_question, context)
            response = await exchange.ask(LeaseSessionRequest(run_step=task.request))
    except asyncio.CancelledError:
        results.fill_in(result, StepOutcome(statements=exchange.cut_short()))
        context.reporter.steps([result])
        raise
    return response


def _trace(span: Span, step: Step, result: runs.StepResult, outcome: StepOutcome, context: RunContext) -> None:
    failed = result.state == runs.STEP_STATE_FAILED
    state = result.state if failed else runs.STEP_STATE_BUILT if outcome.wrote else runs.STEP_STATE_UNCHANGED
    labels = {"lakemill.project": context.assignment.run.project, "lakemill.outcome": word(runs.StepState, state)}
    _duration.record(result.seconds, labels)
    if not span.is_recording():
        return
    span.set_attributes(
        {**context.span_attributes(), **labels, "lakemill.model": step.model, "lakemill.rows": result.rows}
    )
    span.set_attribute("lakemill.profile", context.opening(step.compute_profile).profile)
    span.set_attributes({"lakemill.runner": result.runner, "lakemill.session": result.session})
    span.set_status(StatusCode.ERROR if failed else StatusCode.OK)
    for statement in outcome.statements:
        began, text = statement.start_time.ToNanoseconds(), statement.sql[:_TRACED_SQL_CHARACTERS]
        child = tracer.start_span("statement", attributes={"db.query.text": text}, start_time=began)
        child.end(began + int(statement.seconds * 1e9))
