"""This module writes dbt's `run_results.json` and `sources.json`, for the catalogs and orchestrators that read them."""

from collections.abc import Iterator, Mapping
from datetime import UTC, timedelta
from typing import Any

from lakemill import dbt_artifacts
from lakemill.dbt_artifacts import time_text
from lakemill.jsonform import word
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as pb
from lakemill.v1.step_pb2 import Snapshot, Step, Test
from lakemill_cli.views.runs import seconds, why

Document = dict[str, Any]

_STEP_STATUS = {pb.STEP_STATE_BUILT: "success", pb.STEP_STATE_UNCHANGED: "success", pb.STEP_STATE_FAILED: "error"}
_TEST_STATUS = {pb.VERDICT_PASSED: "pass", pb.VERDICT_WARNED: "warn", pb.VERDICT_FAILED: "fail"}
_FRESHNESS_STATUS = {pb.VERDICT_PASSED: "pass", pb.VERDICT_WARNED: "warn", pb.VERDICT_FAILED: "error"}


def run_results(run: pb.Run, run_plan: Snapshot, project: str) -> Document:
    """`project` is the project's name, and not its slug."""
    steps = {step.model: step for step in run_plan.steps}
    results = (
        each
        for result in run.steps
        # A prune or a rollback has no run plan.
        for each in _results(run, steps.get(result.model) or Step(model=result.model), result, project)
    )
    arguments = {"which": word(pb.RunKind, run.kind), "select": list(run.selection.select)}
    return _heading("run-results", run) | {"results": list(results), "args": arguments}


def source_freshness(run: pb.Run, sources: Mapping[str, Document]) -> Document:
    """`sources` are those of the manifest."""
    checks = {Table.of(step.target): step for step in run.steps if step.HasField("target")}
    by_name = {step.model: step for step in run.steps}
    results = []
    for unique_id, source in sources.items():
        table, rules = Table(source["schema"], source["identifier"]), source.get("freshness") or {}
        step = checks.get(table) or by_name.get(f"source:{table}")
        if step and step.freshness.HasField("loaded_time"):
            results.append(_freshness(step) | {"unique_id": unique_id, "criteria": rules})
        elif step and (step.HasField("freshness") or (step.error and run.kind == pb.RUN_KIND_FRESHNESS)):
            results.append({"unique_id": unique_id, "status": "runtime error", "error": step.error or "never loaded"})
    return _heading("sources", run) | {"results": results}


def _heading(artifact: str, run: pb.Run) -> Document:
    started = {"invocation_started_at": run.create_time.ToJsonString()} if run.id else {}
    return {"metadata": dbt_artifacts.metadata(artifact, run.id) | started, "elapsed_time": seconds(run) or 0.0}


def _results(run: pb.Run, step: Step, result: pb.StepResult, project: str) -> Iterator[Document]:
    common = _execution(result) | {"compiled": None, "compiled_code": None, "relation_name": None, "failures": None}
    kind, status = kind_of(step), _STEP_STATUS.get(result.state, "skipped")
    if run.kind != pb.RUN_KIND_TEST and not (kind.is_check or kind.is_inlined):
        yield common | {
            "unique_id": dbt_artifacts.step_id(step, project),
            "status": status,
            "message": why(result),
            "adapter_response": {"rows_affected": result.rows} if result.HasField("rows") else {},
            "relation_name": Table.of(result.target).sql if result.HasField("target") else None,
        }
    ran = {each.name: each for each in result.tests}
    for test in ({name: Test(name=name) for name in ran} | {each.name: each for each in step.tests}).values():
        outcome = _verdict(ran.get(test.name), is_proven=status == "success" and run.kind == pb.RUN_KIND_BUILD)
        yield common | outcome | {"unique_id": dbt_artifacts.id_of_test(test, project), "execution_time": 0.0}


def _verdict(test: pb.TestResult | None, is_proven: bool) -> Document:
    """A build does not run a test again while all that it reads is as it was when it passed."""
    if not test:
        passed = {"status": "pass", "failures": 0, "message": "passed earlier, and nothing has changed"}
        return passed if is_proven else {"status": "skipped", "message": None}
    return {
        "status": "error" if test.error else _TEST_STATUS[test.verdict],
        "message": test.error or (f"Got {test.failing_rows} results" if test.failing_rows else None),
        "failures": test.failing_rows,
    }


def _freshness(step: pb.StepResult) -> Document:
    loaded, age = step.freshness.loaded_time.ToDatetime(UTC), step.freshness.age_seconds
    return _execution(step) | {
        "status": _FRESHNESS_STATUS[step.freshness.verdict],
        "max_loaded_at": loaded.isoformat(),
        "snapshotted_at": (loaded + timedelta(seconds=age)).isoformat(),
        "max_loaded_at_time_ago_in_s": age,
    }


def _execution(step: pb.StepResult) -> Document:
    started = step.start_time.ToDatetime(UTC)
    ended = started + timedelta(seconds=step.seconds)
    timing = {"name": "execute", "started_at": time_text(started), "completed_at": time_text(ended)}
    return {
        "timing": [timing] if step.HasField("start_time") else [],
        "thread_id": step.session or "main",
        "execution_time": step.seconds,
        "adapter_response": {},
    }
