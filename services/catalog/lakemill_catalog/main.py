"""`lakemill-catalog`"""

import asyncio
from functools import partial

from lakemill.v1.access_pb2_grpc import add_AccessServiceServicer_to_server as add_access
from lakemill.v1.lake_pb2_grpc import add_LakeServiceServicer_to_server as add_lake
from lakemill.v1.models_pb2_grpc import add_ModelServiceServicer_to_server as add_models
from lakemill.v1.projects_pb2_grpc import add_ProjectServiceServicer_to_server as add_projects
from lakemill.v1.runs_pb2_grpc import add_RunServiceServicer_to_server as add_runs
from lakemill.v1.workers_pb2_grpc import add_WorkerServiceServicer_to_server as add_workers
from lakemill_catalog.access import Gate
from lakemill_catalog.applying import Applying
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Database, migrate
from lakemill_catalog.duties import lapsed_leases, upkeep, webhooks
from lakemill_catalog.duties.scheduler import Scheduler
from lakemill_catalog.duties.timing import every
from lakemill_catalog.planning import Planning
from lakemill_catalog.project_settings import SettingsCheck
from lakemill_catalog.queueing import Queue
from lakemill_catalog.run_planning import RunPlanning
from lakemill_catalog.runners import Lakes
from lakemill_catalog.servicers.access import AccessService
from lakemill_catalog.servicers.lake import LakeService
from lakemill_catalog.servicers.models import ModelService
from lakemill_catalog.servicers.projects import ProjectService
from lakemill_catalog.servicers.runs import RunService
from lakemill_catalog.servicers.workers import WorkerService
from lakemill_catalog.signals import Signals
from lakemill_common.serving import in_background, run_service, serve


def main() -> None:
    run_service("catalog", _serve)


async def _serve(stopping: asyncio.Event) -> None:
    settings = CatalogSettings()
    url = settings.database_url
    await migrate(url, stopping)
    # Runners have connections of their own, so that no crowd of users can hold up a heartbeat.
    async with Database.open(url, connections=8) as database, Database.open(url, connections=6) as for_runners:
        signals, gate = Signals(url), Gate(database, settings)
        planner, lakes = Planning(database, settings), Lakes(database, settings)
        check = SettingsCheck(database, lakes, settings)
        queue = Queue(database, RunPlanning(database, planner, check), settings)
        applying = Applying(database, planner, lakes, check, settings)
        services = {
            "ProjectService": partial(add_projects, ProjectService(database, planner, applying, check)),
            "ModelService": partial(add_models, ModelService(database, planner)),
            "RunService": partial(add_runs, RunService(database, queue, signals, settings)),
            "LakeService": partial(add_lake, LakeService(database, planner, lakes)),
            "AccessService": partial(add_access, AccessService(database, gate)),
            "WorkerService": partial(add_workers, WorkerService(for_runners, planner, signals, settings)),
        }
        tidy_seconds = min(60, settings.maintain_seconds, settings.environment_seconds, settings.run_retention_seconds)
        scheduler = Scheduler(database, queue, lakes)
        duties = in_background(
            signals.listen(),
            every(0.5, lapsed_leases.LeaseSweeper(for_runners, settings).sweep),
            every(1, scheduler.fire_crons),
            every(settings.change_poll_seconds, scheduler.fire_on_change),
            every(1, gate.end_revoked_calls),
            every(1, webhooks.post_failures, database),
            every(tidy_seconds, upkeep.forget_old_runs, database, settings),
            every(tidy_seconds, upkeep.expire_environments, database, queue, settings),
            every(tidy_seconds, upkeep.maintain_when_due, database, queue, settings),
        )
        async with (
            duties,
            serve(settings.network, {f"lakemill.v1.{name}": add for name, add in services.items()}, gate.authorize),
        ):
            await stopping.wait()
