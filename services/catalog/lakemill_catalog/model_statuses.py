"""This module compares a version's models with what production has built and tested."""

from collections.abc import Sequence

from lakemill.tables import Table
from lakemill.v1 import runs_pb2
from lakemill.v1.manifest_pb2 import Manifest, Model
from lakemill.v1.models_pb2 import ModelStatus, TestStatus
from lakemill.v1.runs_pb2 import StepResult, TestResult, Verdict
from lakemill.v1.step_pb2 import Step, Test
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_catalog import last_results, model_views, run_plans, slots, verdicts
from lakemill_catalog.database import Connection, Row
from lakemill_catalog.redaction import Redactor, hide_seeds
from lakemill_catalog.runs import SUCCEEDED_STEP_STATES
from lakemill_common.changes import decide


async def of_models(
    connection: Connection, project_id: str, manifest: Manifest, models: Sequence[Model], in_detail: bool
) -> list[ModelStatus]:
    records = {Table.of(record.target): record for record in await slots.records(connection, project_id)}

    def records_of(step: Step) -> list[BuildRecord | None]:
        return [records.get(Table.of(output.target)) for output in step.outputs]

    last = await last_results.of_models(connection, project_id, [model.name for model in models])
    unfinished = [each for each in last.values() if each.result.state not in SUCCEEDED_STEP_STATES]
    tried = await _tried_hashes(connection, unfinished)
    declared = model_views.declared_tests(manifest)
    hashes = [test.hash for model in models for _, test in declared[model.name]]
    judged = await verdicts.latest(connection, project_id, hashes)
    statuses = []
    for model in models:
        known = records_of(model.step)
        reason = decide(model.step, known).reason
        status = ModelStatus(model=model.name, is_built=bool(known) and all(known), outdated=str(reason or ""))
        # A step that did not succeed left no record, so its run plan says which definition it had.
        differs = model.name in tried and decide(model.step, [BuildRecord(hash=tried[model.name])]).reason
        status.last_result_applies = model.name in last and not (differs if model.name in tried else reason)
        for step, test in declared[model.name]:
            row = judged.get((test.name, test.hash))
            verdict = TestResult.FromString(row["result"]).verdict if row else _recorded(test, records_of(step))
            tested = status.tests.add(name=test.name, verdict=verdict)
            if in_detail:
                _add_detail(tested, step, test, row)
        statuses.append(status)
    return statuses


async def _tried_hashes(connection: Connection, results: list[last_results.LastResult]) -> dict[str, str]:
    """Returns, by model, the hash that its step had in the run of its result."""
    hashes: dict[str, str] = {}
    for position, run in {each.run["position"]: each.run for each in results}.items():
        models = {each.result.model for each in results if each.run["position"] == position}
        steps = (await run_plans.of_run(connection, run)).steps
        hashes |= {step.model: step.hash for step in steps if step.model in models}
    return hashes


def _recorded(test: Test, records: list[BuildRecord | None]) -> Verdict.ValueType:
    """A build record still knows a verdict whose run has been forgotten."""
    record = next(filter(None, records), BuildRecord())
    if test.hash in record.passed_tests:
        return runs_pb2.VERDICT_PASSED
    return runs_pb2.VERDICT_WARNED if test.hash in record.warned_tests else runs_pb2.VERDICT_UNSPECIFIED


def _add_detail(status: TestStatus, step: Step, test: Test, verdict: Row | None) -> None:
    hide_seeds([shown := Step(tests=[test])])
    status.test.CopyFrom(shown.tests[0])
    if verdict:
        ran = StepResult(model=step.model, tests=[TestResult.FromString(verdict["result"])])
        Redactor([step]).results([ran])
        status.MergeFrom(TestStatus(result=ran.tests[0], time=verdict["time"], run_id=verdict["run_id"]))
