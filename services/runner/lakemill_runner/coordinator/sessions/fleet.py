"""Finds a session for a run, on this runner or on another."""

import asyncio
import functools
from collections.abc import Callable

from lakemill.v1.session_pb2 import FAULT_KIND_KILLED, OpenSession
from lakemill.v1.workers_pb2 import Runner
from lakemill_common.serving import Network
from lakemill_common.telemetry import meter
from lakemill_runner.coordinator.sessions.handles import RemoteSession, Session
from lakemill_runner.coordinator.sessions.pool import SessionPool
from lakemill_runner.faults import FaultError

_POLL_SECONDS = 0.1
# Covers the start of a session process, and no more, since the peer may be frozen.
_PEER_SECONDS = 20

_waiting = meter.create_up_down_counter("lakemill.sessions.waiting", description="Steps that wait for a session")


class Fleet:
    """This runner and its peers, as places to lease a session."""

    def __init__(self, pool: SessionPool, network: Network) -> None:
        # As of the last heartbeat.
        self.peers: list[Runner] = []
        self._pool = pool
        self._channel = functools.lru_cache(maxsize=256)(network.peer)

    async def lease(self, opening: OpenSession, on_wait: Callable[[], None]) -> Session:
        """Waits as long as it takes. Callers hold no session meanwhile, so runners cannot deadlock."""
        if session := await self.try_lease(opening):
            return session
        on_wait()
        _waiting.add(1, {"lakemill.profile": opening.profile})
        try:
            while not (session := await self.try_lease(opening)):  # noqa: ASYNC110 (peers send no signal)
                await asyncio.sleep(_POLL_SECONDS)
            return session
        finally:
            _waiting.add(-1, {"lakemill.profile": opening.profile})

    async def try_lease(self, opening: OpenSession, spread: bool = False) -> Session | None:
        """This runner comes first, unless `spread` asks for the least busy one."""
        own = self._pool.describe()
        runners = [own, *sorted((peer for peer in self.peers if _offers(peer, opening)), key=_load)]
        for runner in sorted(runners, key=_load) if spread else runners:
            if session := await (self._pool.try_lease(opening) if runner is own else self._borrow(runner, opening)):
                return session
        return None

    async def _borrow(self, peer: Runner, opening: OpenSession) -> Session | None:
        [profile] = (each for each in peer.profiles if each.name == opening.profile)
        session = RemoteSession(self._channel(peer.address), profile)
        # Counted until the next heartbeat says better, whether it lends or not.
        peer.busy_sessions += 1
        try:
            async with asyncio.timeout(_PEER_SECONDS):
                opened = await session.call(open=opening)
        except BaseException as error:
            session.release()
            if isinstance(error, TimeoutError) or (isinstance(error, FaultError) and error.kind == FAULT_KIND_KILLED):
                return None
            raise
        session.runner, session.name = opened.runner, opened.session
        return session


def _offers(peer: Runner, opening: OpenSession) -> bool:
    serves = any(profile.name == opening.profile for profile in peer.profiles)
    return serves and not peer.draining and peer.busy_sessions < peer.max_sessions


def _load(runner: Runner) -> float:
    return runner.busy_sessions / runner.max_sessions
