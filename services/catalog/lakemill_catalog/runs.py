"""This module reads runs, their steps and their logs."""

import json
from collections.abc import Sequence

from lakemill.errors import LakemillError, Reason
from lakemill.jsonform import number, word
from lakemill.v1 import runs_pb2
from lakemill.v1.runs_pb2 import ListRunsRequest, LogLine, Run, RunKind, RunState, StepCounts, StepResult, StepState
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import Assignment
from lakemill_catalog import paging, projects, run_plans, runners
from lakemill_catalog.access import caller
from lakemill_catalog.database import Connection, Row
from lakemill_catalog.redaction import Redactor

OPEN_STATES = ("queued", "running")
SUCCEEDED_STEP_STATES = (runs_pb2.STEP_STATE_BUILT, runs_pb2.STEP_STATE_UNCHANGED)
ENDED_STEP_STATES = ("built", "unchanged", "failed", "skipped", "cancelled")

_SELECT = f"""
    select runs.*, coalesce(projects.slug, '') as slug from runs left join projects on projects.id = project_id
    where (projects.id is null or {projects.VISIBLE})
"""


async def get(connection: Connection, run_id: str, lock: bool = False) -> Row:
    query = f"{_SELECT} and runs.id = $2" + (" for no key update of runs" if lock else "")
    if row := await connection.fetchrow(query, caller().sees_projects_as, run_id):
        return row
    raise LakemillError(Reason.NOT_FOUND, f"no run {run_id!r}: `lakemill runs PROJECT` lists those that are kept")


async def last_builds(connection: Connection, project_ids: list[str]) -> dict[str, Row]:
    rows = await connection.fetch(
        f"""
        {_SELECT} and position = any(array(
            select (select max(position) from runs where project_id = wanted and kind = 'build' and environment = '')
            from unnest($2::text[]) wanted
        ))
        """,
        *(None, project_ids),
    )
    return {row["project_id"]: row for row in rows}


async def search(connection: Connection, request: ListRunsRequest) -> list[Row]:
    arguments: list[object] = [caller().sees_projects_as]

    def given(value: object) -> str:
        arguments.append(value)
        return f"${len(arguments)}"

    conditions, state = ["true"], word(RunState, request.state)
    if request.project:
        conditions.append(f"project_id = {given((await projects.get(connection, request.project))['id'])}")
    if request.model:
        failed = "and state = 'failed'" if state == "failed" else ""
        conditions.append(
            f"exists (select from run_steps where run_position = position and model = {given(request.model)} {failed})"
        )
    if state and not (request.model and state == "failed"):
        conditions.append(f"state = {given(state)}")
    if request.kind:
        conditions.append(f"kind = {given(word(RunKind, request.kind))}")
    if request.HasField("environment"):
        conditions.append(f"environment = {given(request.environment.lower())}")
    for field, operator in (("since", ">="), ("until", "<")):
        if request.HasField(field):  # type: ignore[arg-type]
            conditions.append(
                f"runs.create_time {operator} to_timestamp({given(getattr(request, field).ToMicroseconds() / 1e6)})"
            )
    if after := paging.number_token(request):
        conditions.append(f"position < {given(after)}")
    query = f"{_SELECT} and {' and '.join(conditions)} order by position desc limit {paging.limit(request)}"
    return await connection.fetch(query, *arguments)


def message(row: Row) -> Run:
    """Returns the run's message, without its steps."""
    run = Assignment.FromString(row["assignment"]).run
    counted = json.loads(row["step_counts"])
    counts = StepCounts(**{state: counted.get(state, 0) for state in ENDED_STEP_STATES})
    ended = sum(counted.get(state, 0) for state in ENDED_STEP_STATES)
    counts.total = max(row["total_steps"], sum(counted.values()))
    counts.cancelled += 0 if row["state"] in OPEN_STATES else counts.total - ended
    plain = ("id", "attempt", "runner", "error", "create_time", "start_time", "end_time")
    run.MergeFrom(Run(**{name: row[name] for name in plain}, project=row["slug"], counts=counts))
    run.state = number(RunState, row["state"])
    return run


async def explained(connection: Connection, row: Row) -> Run:
    """Returns the run's message, which for a queued run says what it waits for."""
    run = message(row)
    if row["state"] != "queued":
        return run
    ahead = await connection.fetchval(
        "select id from runs where slot = $1 and state in ('queued', 'running') and turn < $2 order by turn limit 1",
        *(row["slot"], row["turn"]),
    )
    serving = [r for r in await runners.alive(connection) if any(p.name == row["profile"] for p in r.profiles)]
    if ahead:
        run.waiting_for = f"run {ahead}, which is ahead of it"
    elif not serving:
        run.waiting_for = f"a runner that serves the profile {row['profile']!r}"
    elif row["faults"]:
        run.waiting_for = f"another attempt, after: {row['error']}"
    elif all(runner.busy_sessions >= runner.max_sessions for runner in serving):
        run.waiting_for = "a free session"
    return run


async def reported_steps(
    connection: Connection, run: Row, model: str = "", after_revision: int = -1
) -> list[StepResult]:
    rows = await connection.fetch(
        "select result, state, lake_snapshot from run_steps where run_position = $1 and revision > $2"
        + (" and model = $3" if model else ""),
        *(run["position"], after_revision, *filter(None, [model])),
    )
    return [step_result(row, run["state"]) for row in rows]


def step_result(row: Row, run_state: str) -> StepResult:
    result = StepResult.FromString(row["result"])
    result.state = number(StepState, row["state"])
    if run_state not in OPEN_STATES and row["state"] not in ENDED_STEP_STATES:
        result.state, result.reason = runs_pb2.STEP_STATE_CANCELLED, "the run ended before it was committed"
        result.ClearField("rows")
    if row["lake_snapshot"] is not None:
        result.lake_snapshot = row["lake_snapshot"]
    return result


async def all_steps(
    connection: Connection, run: Row, model: str = "", with_statements: bool = False
) -> list[StepResult]:
    """Returns each step's result in the order of the run plan, redacted for the caller."""
    planned = [step for step in (await run_plans.of_run(connection, run)).steps if model in ("", step.model)]
    reported = {result.model: result for result in await reported_steps(connection, run, model)}
    if with_statements:
        query = "select statements from run_statements where run_position = $1 order by id"
        for row in await connection.fetch(query, run["position"]):
            for part in Run.FromString(row["statements"]).steps:
                if part.model in reported:
                    reported[part.model].statements.extend(part.statements)
    waiting = runs_pb2.STEP_STATE_PENDING if run["state"] in OPEN_STATES else runs_pb2.STEP_STATE_CANCELLED
    results = [reported.pop(step.model) if step.model in reported else _unreported(step, waiting) for step in planned]
    results += sorted(reported.values(), key=lambda result: result.start_time.ToNanoseconds())
    Redactor(planned).results(results)
    return results


async def logs(connection: Connection, run: Row, after: int, limit: int | None = None) -> list[Row]:
    return await connection.fetch(
        "select sequence, line from run_logs where run_position = $1 and sequence > $2 order by sequence limit $3",
        *(run["position"], after, limit),
    )


async def log_lines(connection: Connection, run: Row, rows: Sequence[Row]) -> list[LogLine]:
    lines = [LogLine.FromString(row["line"]) for row in rows]
    for line, row in zip(lines, rows, strict=True):
        line.sequence = row["sequence"]
    (await redactor(connection, run)).logs(lines)
    return lines


async def redactor(connection: Connection, run: Row) -> Redactor:
    return Redactor((await run_plans.of_run(connection, run)).steps if caller().scopes else ())


def _unreported(step: Step, state: StepState.ValueType) -> StepResult:
    target = step.outputs[0].target if step.outputs else None
    return StepResult(model=step.model, state=state, target=target, materialization=step.materialization)
