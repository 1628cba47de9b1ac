"""Queues the runs of cron and on-change schedules.

A request id made from the occasion lets every replica try, and only one run result.
"""

from datetime import UTC, datetime

import structlog

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table
from lakemill.v1.lake_pb2 import ListChangesRequest
from lakemill.v1.runs_pb2 import CreateRunRequest, RunOptions
from lakemill_catalog import schedules, versions
from lakemill_catalog.database import Database, Row
from lakemill_catalog.queueing import Queue
from lakemill_catalog.runners import Lakes
from lakemill_common.telemetry import tracer

log = structlog.get_logger()


async def fire_crons(database: Database, queue: Queue) -> None:
    for cron, column in schedules.CRONS.items():
        async with database.connection() as connection:
            due = await connection.fetch(f"select * from projects where {column} <= now() and current_version > 0")
        for project in due:
            await _queue(queue, project, "schedule", f"{cron}:{project[column]}", cron == "full_refresh_cron")
            # From now, and not from the time that was due: what a downtime missed makes one run.
            following = schedules.next_time(
                project[cron], project["cron_timezone"], max(datetime.now(UTC), project[column])
            )
            async with database.connection() as connection:
                query = f"update projects set {column} = $3 where id = $1 and {column} = $2"
                await connection.execute(query, project["id"], project[column], following)


async def fire_on_change(database: Database, queue: Queue, lakes: Lakes) -> None:
    async with database.connection() as connection:
        marks = await connection.fetch("select distinct seen_snapshot from projects where on_change and enabled")
    for (seen,) in marks:
        changes = await (await lakes.pick()).ListChanges(ListChangesRequest(after_snapshot=seen))
        if changes.snapshot == seen:
            continue
        async with database.connection() as connection:
            watching = await connection.fetch(
                """
                select *, exists (
                    select from project_tables where project_id = id and not is_output and key = any($2)
                ) as is_affected
                from projects where on_change and enabled and seen_snapshot = $1
                """,
                *(seen, versions.keys(map(Table.of, changes.tables))),
            )
        for project in watching:
            if project["is_affected"]:
                await _queue(queue, project, "change", f"change:{changes.snapshot}", full_refresh=False)
        async with database.connection() as connection:
            await connection.execute(
                "update projects set seen_snapshot = $3 where id = any($1) and seen_snapshot = $2",
                *([project["id"] for project in watching], seen, changes.snapshot),
            )


async def _queue(queue: Queue, project: Row, trigger: str, occasion: str, full_refresh: bool) -> None:
    options = RunOptions(full_refresh=full_refresh)
    request = CreateRunRequest(project=project["id"], options=options, request_id=f"{project['id']}:{occasion}")
    with tracer.start_as_current_span(trigger, attributes={"lakemill.project": project["slug"]}):
        try:
            await queue.create(request, trigger)
        except LakemillError as error:
            # One project's trouble must not hold up the others' schedules.
            if error.reason in (Reason.UNAVAILABLE, Reason.LIMIT_EXCEEDED):
                raise
            log.error("cannot queue a scheduled run", project=project["slug"], error=str(error))
