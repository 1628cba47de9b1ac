"""Runs one step in a group's transaction, and traces it."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence

from opentelemetry.trace import Span, StatusCode

from lakemill.attachments import named_by
from lakemill.jsonform import word
from lakemill.logic import logic_hash
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import FAULT_KIND_USER, Fault, RunStep, StepOutcome
from lakemill.v1.step_pb2 import MATERIALIZATION_EPHEMERAL, Step
from lakemill_common.telemetry import meter, tracer
from lakemill_runner import results
from lakemill_runner.build import records
from lakemill_runner.build.group import Group, Staged
from lakemill_runner.build.staleness import Decision, in_the_way
from lakemill_runner.faults import FaultError
from lakemill_runner.names import failures_prefix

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


class StepFailedError(Exception):
    def __init__(self, result: runs.StepResult, fault: Fault, spoils_group: bool) -> None:
        self.result = result
        self.fault = fault
        # The transaction holds part of the step's work, or has been aborted.
        self.spoils_group = spoils_group

    @classmethod
    def refused(cls, step: Step, message: str) -> "StepFailedError":
        result = results.of_step(step, runs.STEP_STATE_FAILED, "")
        return cls(result, Fault(kind=FAULT_KIND_USER, message=message), spoils_group=False)

    def declarer(self, step: Step, staged: Mapping[str, Staged]) -> Staged | None:
        """Returns the earlier step to blame, with the failed tests added to its result, if they are all its own."""
        declarers = {test.name: test.declared_by for test in step.tests}
        failed = [test for test in self.result.tests if test.verdict == runs.VERDICT_FAILED]
        names = [declarers[test.name] for test in failed]
        if not (names and all(name in staged and staged[name].wrote for name in names)):
            return None
        staged[names[0]].result.tests.extend(failed)
        return staged[names[0]]


def leave_alone(step: Step, group: Group) -> Staged:
    """For a step that needs no session."""
    is_ephemeral = step.materialization == MATERIALIZATION_EPHEMERAL
    result = results.of_step(step, runs.STEP_STATE_STAGED, "inlined" if is_ephemeral else "nothing changed")
    known, logic = group.lake.records_of(step), _logic(step, group)
    if known and records.has_older_rows(step, logic, known[0]):
        result.notes.append(_OLDER_ROWS)
    attachments = named_by(step, group.transaction.job.assignment.snapshot.attachments)
    if records.are_current(step, logic, known, attachments):
        return Staged(step, result)
    made = records.after_step(step, logic, result, StepOutcome(), group.lake, attachments)
    group.lake.note_records(made)
    return Staged(step, result, made)


async def execute(step: Step, decision: Decision, group: Group, max_threads: int, notes: Sequence[str]) -> Staged:
    """Raises StepFailedError."""
    job, session = group.transaction.job, group.transaction.session
    if decision.build:
        _refuse_late_arrivals(step, group)
    result = results.start(results.of_step(step, runs.STEP_STATE_RUNNING, decision.build or "checked"), session)
    result.notes.extend(notes)
    logic, request = _logic(step, group), _request(step, decision, group, max_threads)
    result.notes.extend(_leave_out_unready_tests(request.step, group))
    if decision.build and _starts_over(step, logic, group):
        # An environment is there to show what the new logic gives, and has no history worth keeping.
        request.full_refresh, request.step.incremental.keep_history = True, False
        result.notes.append("rebuilt in full, because its logic changed")
    job.reporter.steps([_copy(result)])
    with tracer.start_as_current_span("step", record_exception=False) as span:
        outcome, fault = await _call(request, group)
        results.fill_in(result, outcome)
        if decision.freshness and not fault:
            result.freshness.CopyFrom(results.freshness(step.freshness, outcome))
        for line in outcome.printed.splitlines():
            job.reporter.log("info", line, step.model)
        objections = [] if fault else results.objections(result, runs.VERDICT_FAILED)
        result.state = runs.STEP_STATE_FAILED if fault or objections else runs.STEP_STATE_STAGED
        _trace(span, step, result, outcome, group)
    if fault or objections:
        spoils_group = bool(fault or decision.build or decision.comment)
        raise StepFailedError(result, fault or Fault(kind=FAULT_KIND_USER, message="; ".join(objections)), spoils_group)
    made = records.after_step(
        step, logic, result, outcome, group.lake, named_by(step, job.assignment.snapshot.attachments)
    )
    group.lake.note_records(made)
    if made and records.has_older_rows(step, logic, made[0]):
        result.notes.append(_OLDER_ROWS)
    if decision.build and not outcome.wrote:
        result.reason += ", but no row did" if result.reason.endswith("changed") else ", but no row changed"
    for warning in results.objections(result, runs.VERDICT_WARNED):
        job.reporter.log("warning", warning, step.model)
    job.reporter.steps([_copy(result)])
    result.ClearField("statements")  # The catalog adds statements up, and must get each once.
    return Staged(step, result, made, outcome.wrote, outcome.wrote or outcome.annotated, outcome.metadata_bytes)


def _refuse_late_arrivals(step: Step, group: Group) -> None:
    """Whoever gave --adopt did not agree to lose a table that was made afterwards."""
    agreed_at = group.transaction.job.assignment.adopt_snapshot
    for target in (Table.of(output.target) for output in step.outputs):
        if group.lake.is_foreign(target) and group.lake.objects[target].created > agreed_at:
            raise StepFailedError.refused(step, in_the_way(target))


def _leave_out_unready_tests(step: Step, group: Group) -> Iterator[str]:
    """Yields a note for each. A model may be built by itself before a later model that its test reads ever was."""
    own = {Table.of(output.target) for output in step.outputs}
    for test in [test for test in step.tests if test.declared_by]:
        if missing := [table for table in map(Table.of, test.inputs) if not (table in own or group.lake.has(table))]:
            step.tests.remove(test)
            yield f"the test {test.name} did not run, since {missing[0]} has not been built"


def _logic(step: Step, group: Group) -> str:
    """In an environment, a seed differs only by an edit."""
    return logic_hash(step, group.lake.logic_of, seeds_count=bool(group.transaction.job.assignment.run.environment))


def _starts_over(step: Step, logic: str, group: Group) -> bool:
    is_environment = bool(group.transaction.job.assignment.run.environment)
    return is_environment and any(records.has_older_rows(step, logic, record) for record in group.lake.records_of(step))


def _request(step: Step, decision: Decision, group: Group, max_threads: int) -> RunStep:
    run = group.transaction.job.assignment.run
    found = (group.lake.objects.get(Table.of(output.target)) for output in step.outputs)
    request = RunStep(
        step=step,
        build=bool(decision.build),
        full_refresh=run.options.full_refresh,
        comment=decision.comment,
        existing=[each for each in found if each],
        proven_tests=decision.proven_tests,
        failures_prefix=failures_prefix(run.project, run.environment) if run.options.store_failures else "",
        max_threads=max_threads,
        reads_little=bool(decision.build) and group.lake.reads_little(step),
        reads_only_lake=group.lake.reads_only_lake(step),
    )
    if len(decision.tests) < len(step.tests):
        request.step.ClearField("tests")
        request.step.tests.extend(decision.tests)
    return request


async def _call(request: RunStep, group: Group) -> tuple[StepOutcome, Fault | None]:
    transaction = group.transaction
    limit = min(transaction.job.assignment.run.options.step_timeout_seconds or float("inf"), transaction.seconds_left)
    try:
        async with asyncio.timeout(limit):
            return (await transaction.session.call(run_step=request)).outcome, None
    except FaultError as error:
        return error.outcome, error.fault
    except TimeoutError:
        return StepOutcome(), Fault(kind=FAULT_KIND_USER, message=f"ran past its time limit of {limit:g} s")


def _trace(span: Span, step: Step, result: runs.StepResult, outcome: StepOutcome, group: Group) -> None:
    job = group.transaction.job
    failed = result.state == runs.STEP_STATE_FAILED
    state = result.state if failed else runs.STEP_STATE_BUILT if outcome.wrote else runs.STEP_STATE_UNCHANGED
    labels = {"lakemill.project": job.assignment.run.project, "lakemill.outcome": word(runs.StepState, state)}
    _duration.record(result.seconds, labels)
    if not span.is_recording():
        return
    span.set_attributes({**job.span_attributes(), **labels, "lakemill.model": step.model, "lakemill.rows": result.rows})
    span.set_attribute("lakemill.profile", job.opening(step.compute_profile).profile)
    span.set_attributes({"lakemill.runner": result.runner, "lakemill.session": result.session})
    span.set_status(StatusCode.ERROR if failed else StatusCode.OK)
    for statement in outcome.statements:
        began, text = statement.start_time.ToNanoseconds(), statement.sql[:_TRACED_SQL_CHARACTERS]
        child = tracer.start_span("statement", attributes={"db.query.text": text}, start_time=began)
        child.end(began + int(statement.seconds * 1e9))


def _copy(result: runs.StepResult) -> runs.StepResult:
    copy = runs.StepResult()
    copy.CopyFrom(result)
    return copy
