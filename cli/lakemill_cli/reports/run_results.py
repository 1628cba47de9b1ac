"""This module writes dbt's `run_results.json`, schema v6, for the catalogs and orchestrators that read it."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from lakemill.jsonform import word
from lakemill.kinds import kind_of, materialized_as
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as pb
from lakemill.v1.step_pb2 import Snapshot
from lakemill_cli.views.runs import seconds, why

_SCHEMA = "https://schemas.getdbt.com/dbt/run-results/v6.json"
# The release of dbt whose file this imitates. Readers pick their parser by it.
_DBT_VERSION = "1.11.0"
_STEP_STATUS = {pb.STEP_STATE_BUILT: "success", pb.STEP_STATE_UNCHANGED: "success", pb.STEP_STATE_FAILED: "error"}
_TEST_STATUS = {pb.VERDICT_PASSED: "pass", pb.VERDICT_WARNED: "warn", pb.VERDICT_FAILED: "fail"}


def render(run: pb.Run, run_plan: Snapshot) -> str:
    types = {step.model: kind_of(step).resource_type for step in run_plan.steps}
    packages = {step.model: step.package for step in run_plan.steps}
    document = {
        "metadata": {
            "dbt_schema_version": _SCHEMA,
            "dbt_version": _DBT_VERSION,
            "generated_at": _time(datetime.now(UTC)),
            "invocation_id": run.id,
            "invocation_started_at": run.create_time.ToJsonString(),
            "env": {},
        },
        "results": [
            result
            for step in run.steps
            for result in _results(run, step, types.get(step.model, "model"), packages.get(step.model, ""))
        ],
        "elapsed_time": seconds(run) or 0.0,
        "args": {"which": word(pb.RunKind, run.kind), "select": list(run.selection.select)},
    }
    return json.dumps(document)


def _results(run: pb.Run, step: pb.StepResult, resource_type: str, package: str) -> Iterator[dict[str, Any]]:
    name = step.model.removeprefix(f"{package}.") if package else step.model
    package, started = package or run.project.replace("-", "_"), step.start_time.ToDatetime(UTC)
    ended = started + timedelta(seconds=step.seconds)
    timing = {"name": "execute", "started_at": _time(started), "completed_at": _time(ended)}
    common = {
        "timing": [timing] if step.HasField("start_time") else [],
        "thread_id": step.session or "main",
        "compiled": None,
        "compiled_code": None,
    }
    kind = materialized_as(step.materialization)
    if run.kind != pb.RUN_KIND_TEST and not (kind.is_check or kind.is_inlined):
        yield {
            **common,
            "unique_id": f"{resource_type}.{package}.{name}",
            "status": _STEP_STATUS.get(step.state, "skipped"),
            "execution_time": step.seconds,
            "message": why(step),
            "failures": None,
            "adapter_response": {"rows_affected": step.rows} if step.HasField("rows") else {},
            "relation_name": Table.of(step.target).sql if step.HasField("target") else None,
        }
    for test in step.tests:
        yield {
            **common,
            "unique_id": f"unit_test.{package}.{step.model}.{test.name}"
            if test.is_unit
            else f"test.{package}.{test.name}",
            "status": "error" if test.error else _TEST_STATUS[test.verdict],
            "execution_time": 0.0,
            "message": test.error or (f"Got {test.failing_rows} results" if test.failing_rows else None),
            "failures": test.failing_rows,
            "adapter_response": {},
            "relation_name": None,
        }


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%S.%fZ}"
