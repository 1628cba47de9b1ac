"""Carries out one step's task in a transaction, and makes its result and its build records."""

import asyncio
import copy
from collections.abc import Awaitable, Callable

from lakemill.attachments import named_by
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.batches_pb2 import BatchProgress
from lakemill.v1.refresh_pb2 import REFRESH_WAY_REBUILD, RefreshQuestion, RefreshReport
from lakemill.v1.session_pb2 import (
    FAULT_KIND_USER,
    Fault,
    LeaseSessionRequest,
    LeaseSessionResponse,
    StepOutcome,
)
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.changes import Cause
from lakemill_common.history import has_older_rows
from lakemill_common.telemetry import tracer
from lakemill_runner.coordinator import results
from lakemill_runner.coordinator.context import RunContext, Transaction
from lakemill_runner.coordinator.execution import promotion, records
from lakemill_runner.coordinator.execution.asking import StepExchange
from lakemill_runner.coordinator.execution.due_exports import StepExports
from lakemill_runner.coordinator.execution.group import Staged
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.coordinator.execution.slicing import is_partial, note_progress
from lakemill_runner.coordinator.execution.tasks import Task
from lakemill_runner.coordinator.execution.tracing import trace_step
from lakemill_runner.faults import FaultError

# It is called with the session's answer, before anything else is done with that.
OnAnswer = Callable[[LeaseSessionResponse], Awaitable[None]]

_OLDER_ROWS = (
    "older rows came from an earlier version of this model or of one upstream, until a run with --full-refresh"
)


class StepFailedError(FaultError):
    """The fault of a step that a session has run, with the step's result so far."""

    def __init__(self, fault: Fault, result: runs.StepResult, spoils_group: bool) -> None:
        super().__init__(fault)
        self.result = result
        # The transaction holds part of the step's work, or has been aborted.
        self.spoils_group = spoils_group


async def carry_out(task: Task, transaction: Transaction, lake: LakeView, on_answer: OnAnswer) -> Staged:
    """Raises StepFailedError."""
    step, context = task.step, transaction.context
    exports = StepExports.before_step(task, lake, context.assignment.run)
    if not task.request:
        reason = "inlined" if kind_of(step).is_inlined else "nothing changed"
        result = results.of_step(step, runs.STEP_STATE_STAGED, reason)
        made = _record(task, result, StepOutcome() if exports.is_stale else None, context, lake)
        return exports.add_to(Staged(step, result, made))
    result, outcome = await _execute(task, transaction, on_answer)
    for name in (name for reads in outcome.reads.values() for name in (*reads.asked, *reads.missing, *reads.inputs)):
        if Table.of(name) not in lake.targets_of(step):
            lake.history(Table.of(name))  # This lets `was_read` know of it.
    made = _record(task, result, outcome, context, lake)
    wrote = outcome.wrote or outcome.slice.progress.wrote
    _report(task, result, outcome, wrote, context)
    if task.request.build:
        exports.of_hooks = list(outcome.exports)
    needs_commit = wrote or outcome.annotated or is_partial(result)
    return exports.add_to(Staged(step, result, made, wrote, needs_commit, outcome.metadata_bytes))


async def _execute(task: Task, transaction: Transaction, on_answer: OnAnswer) -> tuple[runs.StepResult, StepOutcome]:
    """Has the session run the step and its tests. Raises StepFailedError."""
    assert task.request
    step, context = task.step, transaction.context
    result = results.of_step(step, runs.STEP_STATE_RUNNING, str(task.reason or "checked"))
    results.start(result, transaction.session, task.sent_at).notes.extend(task.notes)
    if task.slicing and task.reason:
        task.slicing.resume(task.request.slice, task.reason.cause, result)
    context.reporter.steps([copy.deepcopy(result)])
    with tracer.start_as_current_span("step", start_time=task.sent_at or None, record_exception=False) as span:
        await on_answer(response := await _run(task, result, transaction))
        if _is_rebuilt_for_its_inputs(task, response.outcome):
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
        trace_step(span, step, result, outcome, context)
    if response.HasField("fault"):
        raise StepFailedError(response.fault, result, spoils_group)
    return result, outcome


def _is_rebuilt_for_its_inputs(task: Task, outcome: StepOutcome) -> bool:
    """Whether a refresh would have been enough, had one been possible."""
    is_reused = outcome.promoted or outcome.is_unaffected
    return bool(task.no_refresh and task.reason and task.reason.cause is Cause.INPUT_CHANGED and not is_reused)


def _report(task: Task, result: runs.StepResult, outcome: StepOutcome, wrote: bool, context: RunContext) -> None:
    """Completes the result of a step that has succeeded, and sends it to the catalog."""
    step, run = task.step, context.assignment.run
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


def _record(
    task: Task, result: runs.StepResult, outcome: StepOutcome | None, context: RunContext, lake: LakeView
) -> list[BuildRecord]:
    """Returns the step's new build records, which a step that did nothing seldom needs."""
    step, logic, made = task.step, task.logic_hash, []
    attachments = named_by(step, context.assignment.snapshot.attachments) if kind_of(step).is_view else []
    if outcome is not None or not records.are_current(step, logic, task.records, attachments):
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
    context, exchange = transaction.context, StepExchange(transaction, bool(task.sent_at))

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
