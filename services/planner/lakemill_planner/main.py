"""Starts the planner and serves its RPCs."""

import asyncio
import contextlib
import functools
from types import SimpleNamespace
from typing import Any

from lakemill.errors import LakemillError
from lakemill.v1 import planner_pb2, planner_pb2_grpc
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.requests import Context
from lakemill_common.serving import Network, in_background, run_service, serve
from lakemill_planner.hosts import Host
from lakemill_planner.package_cache import PackageCache

_SERVICE = planner_pb2.DESCRIPTOR.services_by_name["PlannerService"]
_WARM_UP_PAUSES = (0.1, 0.1, 0.2, 0.2, 0.5, 1, 2, 5, 10, 30)


def main() -> None:
    run_service("planner", _run)


async def _run(stopping: asyncio.Event) -> None:
    network, host = Network(), Host(LakeSettings.from_env())
    packages = PackageCache()
    handlers = {name: functools.partial(_answer, host, packages, name) for name in _SERVICE.methods_by_name}
    servicer: Any = SimpleNamespace(**handlers)
    add = functools.partial(planner_pb2_grpc.add_PlannerServiceServicer_to_server, servicer)
    listening = serve(network, {_SERVICE.full_name: add}, network.services_only, balanced=True)
    async with listening, in_background(_warm_up(host)):
        await stopping.wait()


async def _answer(host: Host, packages: PackageCache, method: str, request: Any, _context: Context) -> Any:
    if isinstance(plan := getattr(request, "plan", request), planner_pb2.PlanRequest):
        packages.complete(plan.source)
    return await host.call(method, request)


async def _warm_up(host: Host) -> None:
    """Opens the lake before the first plan needs it. Postgres, or the lake, may come later than the planner."""
    for pause in _WARM_UP_PAUSES:
        with contextlib.suppress(LakemillError):
            if await host.call("warm_up"):
                return
        await asyncio.sleep(pause)
