"""The planner's program."""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

from lakemill.v1 import planner_pb2, planner_pb2_grpc
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.requests import Context
from lakemill_common.serving import Network, in_background, run_service, serve
from lakemill_planner.planner import Planner, tune_interpreter

_SERVICE = planner_pb2.DESCRIPTOR.services_by_name["PlannerService"]
# For the deepest query that the limits allow. Only what is touched takes memory.
_STACK_BYTES = 64 * 2**20


def main() -> None:
    run_service("planner", _run)


async def _run(stopping: asyncio.Event) -> None:
    network, planner = Network.from_env(), Planner(LakeSettings.from_env())
    tune_interpreter()
    threading.stack_size(_STACK_BYTES)

    def handler(method: str) -> Callable[[Any, Context], Awaitable[Any]]:
        return lambda request, _context: asyncio.to_thread(getattr(planner, method), request)

    servicer: Any = SimpleNamespace(**{name: handler(name) for name in _SERVICE.methods_by_name})
    add = functools.partial(planner_pb2_grpc.add_PlannerServiceServicer_to_server, servicer)
    async with serve(network, {_SERVICE.full_name: add}, network.services_only), in_background(_warm_up(planner)):
        await stopping.wait()


async def _warm_up(planner: Planner) -> None:
    """Opens the lake before the first plan needs it. Postgres, or the lake, may come later than the planner."""
    pause = 0.1
    while not await asyncio.to_thread(planner.warm_up):
        await asyncio.sleep(pause)
        pause = min(pause * 2, 30)
