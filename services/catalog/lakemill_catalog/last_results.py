"""This module finds what production's builds last said of each model."""

from typing import NamedTuple

from lakemill.v1.runs_pb2 import StepResult
from lakemill_catalog import runs
from lakemill_catalog.database import Connection, Row

# Newest first. A build that reported on its whole run plan hides all earlier builds of that plan, so a year of
# scheduled runs leaves about one for each edit.
_BUILDS = """
    select position, state, definition_hash, only_models from (
        select position, state, definition_hash, only_models, max(position) filter (
            where only_models is null
            and total_steps <= (select sum(value::integer) from jsonb_each_text(step_counts))
        ) over (partition by definition_hash) as last_whole
        from runs where project_id = $1 and kind = 'build' and environment = ''
    ) builds where position >= coalesce(last_whole, 0) order by position desc
"""


class LastResult(NamedTuple):
    """A model's latest result, with enough of its run to find the run plan."""

    result: StepResult
    run: Row


async def of_models(connection: Connection, project_id: str, models: list[str]) -> dict[str, LastResult]:
    """Keeps the order of `models`, and leaves out those that no kept build has reported on."""
    found: dict[str, LastResult] = {}
    missing = models
    for run in await connection.fetch(_BUILDS, project_id):
        query = "select * from run_steps where run_position = $1 and model = any($2)"
        rows = await connection.fetch(query, run["position"], missing)
        found |= {row["model"]: LastResult(runs.step_result(row, run["state"]), run) for row in rows}
        if not (missing := [model for model in missing if model not in found]):
            break
    return {model: found[model] for model in models if model in found}
