"""This module serves the calls of runs.proto."""

from collections.abc import AsyncIterator
from datetime import timedelta

from lakemill.errors import LakemillError, Reason
from lakemill.v1 import runs_pb2 as pb
from lakemill.v1.runs_pb2_grpc import RunServiceServicer
from lakemill.v1.step_pb2 import Snapshot
from lakemill_catalog import paging, projects, run_leases, run_plans, runs, slots
from lakemill_catalog.access import caller
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Connection, Database, Row
from lakemill_catalog.queueing import Queue
from lakemill_catalog.redaction import hide_seeds
from lakemill_catalog.signals import Signals
from lakemill_common.requests import Context

# A watcher polls as well, in case a NOTIFY is lost, and to refresh `waiting_for`.
_POLL_SECONDS = 1.0


class RunService(RunServiceServicer):
    """This servicer answers clients' calls about runs and environments."""

    def __init__(self, database: Database, queue: Queue, changes: Signals, settings: CatalogSettings) -> None:
        self._database = database
        self._queue = queue
        self._signals = changes
        self._settings = settings

    async def CreateRun(self, request: pb.CreateRunRequest, context: Context) -> pb.CreateRunResponse:
        return await self._queue.create(request)

    async def GetRun(self, request: pb.GetRunRequest, context: Context) -> pb.GetRunResponse:
        async with self._database.connection() as connection:
            row = await runs.get(connection, request.run_id)
            response = pb.GetRunResponse(run=await runs.explained(connection, row))
            response.run.steps.extend(await runs.all_steps(connection, row, request.model, request.include_sql))
            if request.model and not response.run.steps:
                raise LakemillError(Reason.NOT_FOUND, f"run {request.run_id} has no step {request.model!r}")
            if request.include_sql:
                run_plan = await run_plans.of_run(connection, row)
                response.snapshot.MergeFrom(Snapshot(hash=run_plan.hash, folder=run_plan.folder))
                response.snapshot.steps.extend(step for step in run_plan.steps if request.model in ("", step.model))
                hide_seeds(response.snapshot.steps)
        return response

    async def ListRuns(self, request: pb.ListRunsRequest, context: Context) -> pb.ListRunsResponse:
        async with self._database.connection() as connection:
            rows, token = paging.split(await runs.search(connection, request), request, "position")
            response = pb.ListRunsResponse(next_page_token=token)
            for row in rows:
                response.runs.append(await runs.explained(connection, row))
                if request.model:
                    response.runs[-1].steps.extend(await runs.reported_steps(connection, row, request.model))
                    (await runs.redactor(connection, row)).results(response.runs[-1].steps)
        return response

    async def WatchRun(self, request: pb.WatchRunRequest, context: Context) -> AsyncIterator[pb.WatchRunResponse]:
        seen: tuple[int, str | None] | None = None
        if request.HasField("after_revision"):
            seen = (request.after_revision, None)
        sequence = request.after_sequence
        with self._signals.watch(request.run_id) as waiter:
            while True:
                async with self._database.connection() as connection:
                    row = await runs.get(connection, request.run_id)
                    update = pb.WatchRunResponse(run=await runs.explained(connection, row), revision=row["revision"])
                    if is_news := seen != (now := (row["revision"], update.run.waiting_for)):
                        update.run.steps.extend(await _steps_since(connection, row, seen and seen[0]))
                    if is_news and request.include_logs:
                        lines = await runs.logs(connection, row, sequence)
                        update.logs.extend(await runs.log_lines(connection, row, lines))
                        sequence = lines[-1]["sequence"] if lines else sequence
                seen = now
                if is_news:
                    yield update
                if request.once or row["state"] not in runs.OPEN_STATES:
                    return
                await waiter.pause(_POLL_SECONDS)

    async def ListLogs(self, request: pb.ListLogsRequest, context: Context) -> pb.ListLogsResponse:
        async with self._database.connection() as connection:
            run = await runs.get(connection, request.run_id)
            found = await runs.logs(connection, run, paging.number_token(request) or 0, paging.limit(request))
            rows, token = paging.split(found, request, "sequence")
            return pb.ListLogsResponse(logs=await runs.log_lines(connection, run, rows), next_page_token=token)

    async def CancelRun(self, request: pb.CancelRunRequest, context: Context) -> pb.CancelRunResponse:
        async with self._database.transaction() as connection:
            await run_leases.cancel(connection, request.run_id)
            return pb.CancelRunResponse(run=runs.message(await runs.get(connection, request.run_id)))

    async def RetryRun(self, request: pb.RetryRunRequest, context: Context) -> pb.RetryRunResponse:
        return pb.RetryRunResponse(run=await self._queue.retry(request.run_id, request.request_id))

    async def RollbackRun(self, request: pb.RollbackRunRequest, context: Context) -> pb.RollbackRunResponse:
        return pb.RollbackRunResponse(run=await self._queue.roll_back(request.run_id, request.request_id))

    async def Maintain(self, request: pb.MaintainRequest, context: Context) -> pb.MaintainResponse:
        if not request.older_than_seconds >= 0:
            raise LakemillError(Reason.INVALID_ARGUMENT, "older_than_seconds must be 0 or more")
        age = request.older_than_seconds if request.HasField("older_than_seconds") else None
        return pb.MaintainResponse(runs=await self._queue.maintain(request.request_id, older_than_seconds=age))

    async def ListEnvironments(
        self, request: pb.ListEnvironmentsRequest, context: Context
    ) -> pb.ListEnvironmentsResponse:
        async with self._database.connection() as connection:
            only = (await projects.get(connection, request.project))["id"] if request.project else None
            found = await connection.fetch(
                f"""
                select slots.*, slug, slug || '/' || environment as place
                from slots join projects on projects.id = project_id
                where {projects.VISIBLE} and environment <> '' and project_id = coalesce($2, project_id)
                and slug || '/' || environment > $3 order by place limit $4
                """,
                *(caller().sees_projects_as, only, request.page_token, paging.limit(request)),
            )
            rows, token = paging.split(found, request, "place")
            listed = [await self._environment(connection, row) for row in rows]
        return pb.ListEnvironmentsResponse(environments=listed, next_page_token=token)

    async def DropEnvironment(self, request: pb.DropEnvironmentRequest, context: Context) -> pb.DropEnvironmentResponse:
        run = await self._queue.drop_environment(request.project, request.environment, request.request_id)
        return pb.DropEnvironmentResponse(run=run)

    async def _environment(self, connection: Connection, slot: Row) -> pb.Environment:
        records = await slots.owned_records(connection, slot["project_id"], slot["environment"])
        return pb.Environment(
            project=slot["slug"],
            name=slot["environment"],
            schema_prefix=slot["schema_prefix"],
            tables=[record.target for record in records],
            sampled_tables=[record.target for record in records if record.sample],
            sample=", ".join(sorted({record.sample for record in records if record.sample})),
            update_time=slot["update_time"],
            expire_time=slot["update_time"] + timedelta(seconds=self._settings.environment_seconds),
        )


async def _steps_since(connection: Connection, run: Row, revision: int | None) -> list[pb.StepResult]:
    if revision is None or run["state"] not in runs.OPEN_STATES:
        return await runs.all_steps(connection, run)
    changed = await runs.reported_steps(connection, run, after_revision=revision)
    (await runs.redactor(connection, run)).results(changed)
    return changed
