"""Queues the runs of cron and on-change schedules.

A request id made from the occasion lets every replica try, and only one run result.
"""

import grpc
import structlog

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table
from lakemill.v1.lake_pb2 import ListChangesRequest
from lakemill.v1.manifest_pb2 import NamedSchedule
from lakemill.v1.runs_pb2 import CreateRunRequest, RunOptions
from lakemill_catalog import schedules, versions, views
from lakemill_catalog.database import Connection, Database, Row
from lakemill_catalog.duties.timing import ProjectTasks
from lakemill_catalog.queueing import Queue
from lakemill_catalog.runners import Lakes
from lakemill_common.telemetry import tracer

log = structlog.get_logger()

# After one of these the run stays due. Any other error would only come again, so its occasion is given up.
_TRANSIENT = (Reason.UNAVAILABLE, Reason.LIMIT_EXCEEDED, Reason.DEADLINE_EXCEEDED, Reason.INTERNAL)


class Scheduler:
    """Finds the projects that are due, and queues the run of each apart from the others."""

    def __init__(self, database: Database, queue: Queue, lakes: Lakes) -> None:
        self._database = database
        self._queue = queue
        self._lakes = lakes
        self._tasks = ProjectTasks()

    async def fire_crons(self) -> None:
        async with self._database.connection() as connection:
            query = f"select id, slug from projects where {schedules.IS_DUE} and current_version > 0"
            due = await connection.fetch(query)
        for project_id, slug in due:
            self._tasks.start(slug, self._fire_crons_of, project_id)

    async def fire_on_change(self) -> None:
        async with self._database.connection() as connection:
            marks = await connection.fetch("select distinct seen_snapshot from projects where on_change and enabled")
        for (seen,) in marks:
            changes = await (await self._lakes.pick()).ListChanges(ListChangesRequest(after_snapshot=seen))
            if changes.snapshot != seen:
                await self._fire_watchers(seen, changes.snapshot, set(versions.keys(map(Table.of, changes.tables))))

    async def _fire_crons_of(self, project_id: str) -> None:
        # The project is read each time, since it may have been paused or applied while this task waited.
        while True:
            async with self._database.connection() as connection:
                query = f"select *, now() from projects where id = $1 and {schedules.IS_DUE}"
                if not (project := await connection.fetchrow(query, project_id)):
                    return
            timer = min(schedules.timers(project), key=lambda each: each.time)
            await self._queue_run(project, "schedule", f"{timer.key}:{timer.time}", timer.schedule)
            # From now, and not from the time that was due: what a downtime missed makes one run.
            following = schedules.next_time(timer.schedule, project, project["now"])
            async with self._database.connection() as connection:
                query = f"update projects set {timer.column} = $3 where id = $1 and {timer.column} = $2"
                await connection.execute(query, project_id, timer.time, following)

    async def _fire_watchers(self, seen: int, snapshot: int, changed: set[str]) -> None:
        async with self._database.connection() as connection:
            unaffected = []
            query = "select id, slug from projects where on_change and enabled and seen_snapshot = $1"
            for project in await connection.fetch(query, seen):
                if changed & await _watched_keys(connection, project["id"]):
                    self._tasks.start(project["slug"], self._fire_change_of, project, seen, snapshot)
                else:
                    unaffected.append(project["id"])
            await _mark_seen(connection, unaffected, seen, snapshot)

    async def _fire_change_of(self, project: Row, seen: int, snapshot: int) -> None:
        async with self._database.connection() as connection:
            # A later round, or another replica, may have found the same change.
            query = "select true from projects where id = $1 and on_change and enabled and seen_snapshot = $2"
            if not await connection.fetchval(query, project["id"], seen):
                return
        await self._queue_run(project, "change", f"change:{snapshot}", NamedSchedule())
        async with self._database.connection() as connection:
            await _mark_seen(connection, [project["id"]], seen, snapshot)

    async def _queue_run(self, project: Row, trigger: str, occasion: str, schedule: NamedSchedule) -> None:
        request = CreateRunRequest(
            project=project["id"],
            selection=schedule.selection,
            options=RunOptions(full_refresh=schedule.full_refresh),
            request_id=f"{project['id']}:{occasion}",
        )
        with tracer.start_as_current_span(trigger, attributes={"lakemill.project": project["slug"]}):
            try:
                await self._queue.create(request, trigger, schedule.name)
            except (LakemillError, grpc.RpcError) as error:
                failure = error if isinstance(error, LakemillError) else LakemillError.from_rpc(error)
                if failure.reason in _TRANSIENT:
                    raise
                log.error("cannot queue a scheduled run", project=project["slug"], error=str(failure))


async def _watched_keys(connection: Connection, project_id: str) -> set[str]:
    """Returns the project's sources, and all that the views among them read."""
    rows = await connection.fetch("select key, is_output from project_tables where project_id = $1", project_id)
    sources = {key for key, is_output in rows if not is_output}
    # A view of another project may lead back to this one, whose every run would then start the next.
    outputs = {key for key, is_output in rows if is_output}
    return sources | (views.input_keys(await views.behind_keys(connection, sources)) - outputs)


async def _mark_seen(connection: Connection, project_ids: list[str], seen: int, snapshot: int) -> None:
    query = "update projects set seen_snapshot = $3 where id = any($1) and seen_snapshot = $2"
    await connection.execute(query, project_ids, seen, snapshot)
