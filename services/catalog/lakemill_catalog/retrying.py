"""A retry carries the SQL of its origin, so it must not follow newer work on the same tables."""

from collections.abc import Sequence

from lakemill.errors import LakemillError, Reason
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill_catalog import run_plans, slots
from lakemill_catalog.database import Connection, Row


async def refuse_if_overtaken(connection: Connection, origin: Row, models: Sequence[str]) -> None:
    """The caller holds the slot's lock, so that no run is queued meanwhile."""
    later = "slot = $1 and position > $2 and kind = 'build'"
    if waiting := await connection.fetchval(
        f"select id from runs where {later} and state in ('queued', 'running') limit 1",
        *(origin["slot"], origin["position"]),
    ):
        raise LakemillError(Reason.BUSY, f"the later run {waiting} has not ended: wait for it, or cancel it")
    if newer := await connection.fetchrow(
        f"""
        select id, model from runs join run_steps on run_position = position
        where {later} and model = any($3) and run_steps.state in ('built', 'unchanged') order by position desc limit 1
        """,
        *(origin["slot"], origin["position"], await _builders(connection, origin, set(models))),
    ):
        raise LakemillError(
            Reason.NOTHING_TO_DO,
            f"cannot retry run {origin['id']}: the later run {newer['id']} has brought {newer['model']} up to date. "
            "Start a new run for what is left",
        )


async def _builders(connection: Connection, origin: Row, models: set[str]) -> list[str]:
    """Returns those of the models that write tables, and any model that has since taken over such a table."""
    builders = {
        Table.of(output.target): step.model
        for step in (await run_plans.of_run(connection, origin)).steps
        if step.model in models and kind_of(step).owns_tables
        for output in step.outputs
    }
    records = await slots.records(connection, origin["project_id"], origin["environment"])
    return [*builders.values(), *(record.model for record in records if Table.of(record.target) in builders)]
