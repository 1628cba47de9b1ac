"""This module tracks the runners that are alive, and the profiles that they serve."""

import asyncio
import functools
import random
import time
from typing import TYPE_CHECKING

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from lakemill.errors import LakemillError, Reason
from lakemill.v1.lake_pb2_grpc import LakeServiceStub
from lakemill.v1.workers_pb2 import Runner
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Connection, Database

if TYPE_CHECKING:
    from lakemill.v1.lake_pb2_grpc import LakeServiceAsyncStub

DEFAULT_PROFILE = "default"

# A runner counts as alive for the time of a few idle heartbeats.
_ALIVE = "seen_time > now() - interval '8 seconds'"
# Long enough for a stack that has only just started.
_PATIENCE_SECONDS = 10


async def announce(connection: Connection, runner: Runner) -> None:
    await connection.execute(
        """
        with known as (insert into profiles select unnest($3::text[]) on conflict do nothing)
        insert into runners values ($1, $2) on conflict (id) do update set runner = $2, seen_time = now()
        """,
        runner.id,
        runner.SerializeToString(),
        sorted(profile.name for profile in runner.profiles),
    )


async def alive(connection: Connection) -> list[Runner]:
    rows = await connection.fetch(f"select runner from runners where {_ALIVE} order by seen_time")
    # A runner that restarts has a new id and the old address.
    newest = {runner.address: runner for runner in (Runner.FromString(row["runner"]) for row in rows)}
    return [runner for runner in newest.values() if not runner.draining]


async def known_profiles(connection: Connection, settings: CatalogSettings) -> set[str]:
    announced = await connection.fetch("select name from profiles")
    return {DEFAULT_PROFILE, *settings.known_profiles, *(row["name"] for row in announced)}


class Lakes:
    """This gives the catalog a way to the lake, through whichever runner is at hand."""

    def __init__(self, database: Database, settings: CatalogSettings) -> None:
        self._database = database
        self._channel = functools.lru_cache(maxsize=256)(settings.network.peer)

    async def pick(self) -> "LakeServiceAsyncStub":
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            async with self._database.connection() as connection:
                runners = await alive(connection)
            for runner in sorted(runners, key=_preference):
                if await _answers(channel := self._channel(runner.address)):
                    return LakeServiceStub(channel)
            await asyncio.sleep(0.05)
        raise LakemillError(
            Reason.UNAVAILABLE, "no runner is up to reach the lake: start one, or check `lakemill status`"
        )


def _preference(runner: Runner) -> tuple[bool, float, float]:
    special = all(profile.name != DEFAULT_PROFILE for profile in runner.profiles)
    return special, runner.busy_sessions / runner.max_sessions, random.random()


async def _answers(channel: grpc.aio.Channel) -> bool:
    """Checks that the runner answers, since one that died a moment ago is still listed."""
    try:
        await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=2)  # type: ignore[attr-defined]
    except grpc.RpcError:
        return False
    return True
