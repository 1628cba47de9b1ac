"""This module gives each step that ran its span, and counts its time in a metric."""

from opentelemetry.trace import Span, StatusCode

from lakemill.jsonform import word
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import (
    StepOutcome,
)
from lakemill.v1.step_pb2 import Step
from lakemill_common.telemetry import meter, tracer
from lakemill_runner.coordinator.context import RunContext

_TRACED_SQL_CHARACTERS = 2000

_duration = meter.create_histogram(
    "lakemill.step.duration",
    "s",
    "Steps that ran, by outcome",
    explicit_bucket_boundaries_advisory=[0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600],
)


def trace_step(span: Span, step: Step, result: runs.StepResult, outcome: StepOutcome, context: RunContext) -> None:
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
