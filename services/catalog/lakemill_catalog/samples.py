"""The catalog's part in a sampled build: checking its window, and saying when that narrows nothing."""

from lakemill.errors import LakemillError, Reason
from lakemill.v1.manifest_pb2 import Diagnostic
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD, Run
from lakemill.v1.step_pb2 import SEVERITY_WARN, Snapshot
from lakemill_common.batching import moment


def check(run: Run) -> None:
    if run.options.HasField("sample") and (problem := _fault(run)):
        raise LakemillError(Reason.INVALID_ARGUMENT, problem)


def warnings(run: Run, run_plan: Snapshot | None) -> list[Diagnostic]:
    if not (run.options.HasField("sample") and run_plan and run_plan.steps) or any(x.sample for x in run_plan.steps):
        return []
    message = "nothing is sampled, since no model of this build reads a table of the lake that has an `event_time`"
    hint = "set `event_time` on the large sources and models that it reads"
    return [Diagnostic(severity=SEVERITY_WARN, code="nothing_sampled", message=message, hint=hint)]


def _fault(run: Run) -> str:
    window = run.options.sample
    if run.kind != RUN_KIND_BUILD or not run.environment:
        return "--sample goes with `build --env`, since production is never built from a sample"
    try:
        is_empty = window.HasField("end_time") and moment(window.start_time) >= moment(window.end_time)
        moment(window.start_time)
    except (ValueError, OverflowError):
        return "a sample's window must lie within the years 1 to 9999"
    return "the sample's window is empty: give a later end" if is_empty else ""
