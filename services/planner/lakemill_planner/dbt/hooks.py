"""Provides the names that dbt gives to hooks: the macros that write them, and the results of a run."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from lakemill.kinds import materialized_as
from lakemill.v1 import runs_pb2 as runs
from lakemill_planner.render.inquiry import READS_THE_RUN
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.render.sandbox import Lazy

# A model that had nothing to do is as good as built.
_SUCCEEDED = (runs.STEP_STATE_BUILT, runs.STEP_STATE_UNCHANGED)
_STATUSES = dict.fromkeys(_SUCCEEDED, "success") | {runs.STEP_STATE_FAILED: "error"}
_VERDICTS = {runs.VERDICT_PASSED: "pass", runs.VERDICT_WARNED: "warn", runs.VERDICT_FAILED: "fail"}


class _Record(dict[str, Any]):
    """Stands for one of dbt's result objects, which templates read by attribute or turn into a mapping."""

    def to_dict(self, **_options: Any) -> "_Record":
        return self


def names(renderer: Renderer) -> dict[str, Any]:
    def make_hook_config(sql: Any, inside_transaction: bool) -> str:
        return json.dumps({"sql": renderer.as_sql(sql), "transaction": inside_transaction})

    def set_sql_header(_config: Any, *, caller: Callable[[], str]) -> str:
        return renderer.config(sql_header=renderer.as_sql(caller()))

    return {
        "make_hook_config": make_hook_config,
        "in_transaction": lambda sql: make_hook_config(sql, True),
        **dict.fromkeys(("before_begin", "after_commit"), lambda sql: make_hook_config(sql, False)),
        "set_sql_header": set_sql_header,
    }


def run_end_names(renderer: Renderer) -> dict[str, Any]:
    def steps() -> list[runs.StepResult]:
        return [
            each
            for each in renderer.inquiry.run(READS_THE_RUN).results
            if not materialized_as(each.materialization).is_hook
        ]

    def schemas() -> list[str]:
        built = (
            each for each in steps() if each.state in _SUCCEEDED and materialized_as(each.materialization).owns_tables
        )
        return sorted({each.target.schema for each in built})

    def results() -> list[_Record]:
        ended = steps()
        nodes = {node["name"]: node for node in renderer.inquiry.graph()["nodes"].values()} if ended else {}
        return [result for step in ended for result in _results(step, nodes, renderer.project.name)]

    return {
        "results": Lazy(results),
        "schemas": Lazy(schemas),
        "database_schemas": Lazy(lambda: [(renderer.project.database, schema) for schema in schemas()]),
    }


def _results(step: runs.StepResult, nodes: dict[str, Any], project: str) -> Iterator[_Record]:
    def result(name: str, kind: str, **fields: Any) -> _Record:
        node = _Record(
            {"name": name, "resource_type": kind, "unique_id": f"{kind}.{project}.{name}"} | nodes.get(name, {})
        )
        usual: dict[str, Any] = {"execution_time": 0.0, "failures": None, "timing": [], "adapter_response": {}}
        return _Record(usual | fields, node=node, thread_id="Thread-1 (worker)")

    if not materialized_as(step.materialization).is_check:
        status = _STATUSES.get(step.state, "skipped")
        message = step.error or ("OK" if status == "success" else None)
        response = {"_message": message} | ({"rows_affected": step.rows} if step.HasField("rows") else {})
        yield result(
            step.model, "model", status=status, message=message, execution_time=step.seconds, adapter_response=response
        )
    for test in step.tests:
        status = "error" if test.error else _VERDICTS.get(test.verdict, "skipped")
        yield result(test.name, "test", status=status, message=test.error or None, failures=test.failing_rows)
