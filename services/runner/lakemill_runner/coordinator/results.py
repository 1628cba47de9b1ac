"""Turns what a session did into what users read."""

import time
from typing import Any

from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import FAULT_KIND_KILLED, FAULT_KIND_MEMORY, FAULT_KIND_SPILL, Fault, StepOutcome
from lakemill.v1.step_pb2 import Freshness, Step
from lakemill_runner.coordinator.config import setting_name
from lakemill_runner.coordinator.context import RunContext
from lakemill_runner.coordinator.sessions.handles import Session

_BEYOND_ONE_MACHINE = "A model that no machine can hold can run on a cluster, with `engine: spark`. "


def of_step(step: Step, state: runs.StepState.ValueType, reason: str) -> runs.StepResult:
    target = outputs[0].target if (outputs := step.outputs) else None
    return runs.StepResult(
        model=step.model, state=state, target=target, materialization=step.materialization, reason=reason
    )


def started(model: str, session: Session, target: Table | None = None) -> runs.StepResult:
    return start(runs.StepResult(model=model, target=target.message if target else None), session)


def start(result: runs.StepResult, session: Session, nanoseconds: int = 0) -> runs.StepResult:
    result.runner, result.session = session.runner, session.name
    result.start_time.FromNanoseconds(nanoseconds or time.time_ns())
    return result


def fill_in(result: runs.StepResult, outcome: StepOutcome) -> None:
    result.seconds = (time.time_ns() - result.start_time.ToNanoseconds()) / 1e9
    result.notes.extend(outcome.notes)
    result.tests.extend(outcome.tests)
    result.statements.extend(outcome.statements)
    if outcome.HasField("refresh"):
        result.refresh.CopyFrom(outcome.refresh)
    if outcome.HasField("rows"):
        result.rows = outcome.rows


async def stage(context: RunContext, session: Session, result: runs.StepResult, reason: str, **command: Any) -> bool:
    """Has the session carry out a command as a step of its own, and says whether it wrote."""
    outcome = (await session.call(**command)).outcome
    fill_in(result, outcome)
    result.state, result.reason = runs.STEP_STATE_STAGED, reason
    context.reporter.steps([result])
    return outcome.wrote


def freshness(limits: Freshness, outcome: StepOutcome) -> runs.FreshnessResult:
    """A source with no rows is older than any limit."""
    result = runs.FreshnessResult(verdict=runs.VERDICT_PASSED)
    if loaded := outcome.HasField("loaded_time"):
        result.loaded_time.CopyFrom(outcome.loaded_time)
        result.age_seconds = time.time() - outcome.loaded_time.ToMilliseconds() / 1000
    if limits.HasField("warn_after_seconds") and (not loaded or result.age_seconds > limits.warn_after_seconds):
        result.verdict = runs.VERDICT_WARNED
    if limits.HasField("error_after_seconds") and (not loaded or result.age_seconds > limits.error_after_seconds):
        result.verdict = runs.VERDICT_FAILED
    return result


def objections(result: runs.StepResult, verdict: runs.Verdict.ValueType) -> list[str]:
    """What the step's checks found, at one level of severity."""
    found = [_objection(test) for test in result.tests if test.verdict == verdict]
    if result.freshness.verdict == verdict:
        age = f"it was last loaded {result.freshness.age_seconds / 3600:.1f} hours ago"
        found.append(f"the source is stale: {age if result.freshness.HasField('loaded_time') else 'it has no rows'}")
    return found


def _objection(test: runs.TestResult) -> str:
    if test.is_unit:
        return f"unit test {test.name} failed"
    return f"test {test.name} found {test.failing_rows:,} offending {'row' if test.failing_rows == 1 else 'rows'}"


def explain(fault: Fault) -> str:
    """Says which resource ran out, and which setting to raise."""
    limits, cause = fault.limits, fault.message.partition("\n")[0]
    if fault.kind == FAULT_KIND_SPILL:
        return (
            f"ran out of spill space ({limits.spill_bytes / 2**20:,.0f} MiB): raise "
            f"{setting_name(limits.name, 'SPILL')}, or give the runner a larger scratch volume. "
            f"{_BEYOND_ONE_MACHINE}{cause}"
        )
    if fault.kind == FAULT_KIND_MEMORY:
        return (
            f"ran out of memory ({limits.memory_bytes / 2**20:,.0f} MiB): raise "
            f"{setting_name(limits.name, 'MEMORY')}, or give the model a larger compute_profile. "
            f"{_BEYOND_ONE_MACHINE}{cause}"
        )
    if fault.kind == FAULT_KIND_KILLED:
        return f"{cause}: give the runner more memory, or lower {setting_name(limits.name, 'MEMORY')} so that it spills"
    return fault.message
