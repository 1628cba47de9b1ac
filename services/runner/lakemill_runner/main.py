"""`lakemill-runner`"""

import asyncio
import functools
import secrets
import socket

from lakemill.v1.lake_pb2_grpc import add_LakeServiceServicer_to_server
from lakemill.v1.session_pb2_grpc import add_SessionServiceServicer_to_server
from lakemill_common.serving import in_background, run_service, serve
from lakemill_runner.coordinator.config import RunnerSettings
from lakemill_runner.coordinator.services import LakeService, SessionService
from lakemill_runner.coordinator.sessions.pool import SessionPool
from lakemill_runner.coordinator.sessions.processes import own_scratch
from lakemill_runner.coordinator.worker import Worker


def main() -> None:
    run_service("runner", _serve)


async def _serve(stopping: asyncio.Event) -> None:
    settings = RunnerSettings()
    with own_scratch(settings.scratch) as scratch:
        pool = SessionPool(f"{socket.gethostname()[:40]}-{secrets.token_hex(3)}", settings, scratch)
        worker = Worker(pool, settings)
        services = {
            "lakemill.v1.LakeService": functools.partial(
                add_LakeServiceServicer_to_server, LakeService(pool, settings)
            ),
            "lakemill.v1.SessionService": functools.partial(add_SessionServiceServicer_to_server, SessionService(pool)),
        }
        network = settings.network
        async with (
            in_background(pool.tend()),
            serve(network, services, network.services_only),
            in_background(worker.beat()),
        ):
            async with in_background(worker.claim_runs()):
                await stopping.wait()
            await worker.drain()
