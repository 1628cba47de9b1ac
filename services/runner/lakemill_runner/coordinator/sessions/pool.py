"""This runner's sessions: how many there may be, and keeping one warm."""

import asyncio
import contextlib
import itertools
import os
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from lakemill.errors import LakemillError, Reason
from lakemill.v1.session_pb2 import OpenSession
from lakemill.v1.workers_pb2 import ComputeProfile, Runner
from lakemill_common.telemetry import meter
from lakemill_runner.coordinator.config import DEFAULT_PROFILE, RunnerSettings
from lakemill_runner.coordinator.sessions.handles import LocalSession
from lakemill_runner.coordinator.sessions.processes import SessionProcess
from lakemill_runner.faults import FaultError, refusal

# Spare processes, and one that has grown, go after this long unused. Sooner would slow commands typed in a row.
_LINGER_SECONDS = 15
_GROWN_BYTES = 200 * 2**20

_active = meter.create_up_down_counter("lakemill.sessions.active", description="Sessions that are leased")


class SessionPool:
    """Leases this runner's session processes, within its limits."""

    def __init__(self, runner_id: str, settings: RunnerSettings, scratch: Path) -> None:
        self.draining = False
        self._id = runner_id
        self._settings = settings
        self._scratch = scratch
        self._idle: list[SessionProcess] = []
        self._for_runs = 0
        self._leased = 0
        self._upload_bytes = 0
        self._query_turns = asyncio.Semaphore(settings.max_queries)
        self._numbers = itertools.count(1)
        self._stopping: set[asyncio.Task[None]] = set()

    @property
    def has_room(self) -> bool:
        return self._for_runs < self._settings.max_sessions

    async def all_returned(self) -> None:
        while self._leased:  # noqa: ASYNC110 (only at a shutdown)
            await asyncio.sleep(0.05)

    def describe(self) -> Runner:
        settings = self._settings
        return Runner(
            id=self._id,
            address=settings.advertise,
            profiles=settings.profiles.values(),
            max_sessions=settings.max_sessions,
            busy_sessions=self._for_runs,
            draining=self.draining,
        )

    async def try_lease(self, opening: OpenSession) -> LocalSession | None:
        """A session for a run, or None when the runner is full or does not serve the profile."""
        if not (profile := self._settings.profiles.get(opening.profile)) or not self.has_room:
            return None
        if opening.python and not profile.allow_python:
            raise refusal(
                f"Python models are not allowed on the profile {profile.name!r}, because they run code on the runner: "
                "ask the operator to list it in LAKEMILL_PYTHON_PROFILES"
            )
        return await self._lease(opening, profile, for_run=True)

    @contextlib.asynccontextmanager
    async def for_client(self, opening: OpenSession) -> AsyncIterator[LocalSession]:
        """A session for a query, a load or a diff. These never wait for a run."""
        profiles = self._settings.profiles
        async with self._query_turns:
            session = await self._lease(opening, profiles.get(DEFAULT_PROFILE, self._settings.budget), for_run=False)
            try:
                yield session
            finally:
                session.release()

    @contextlib.contextmanager
    def holding_room(self, size: int) -> Iterator[int]:
        """Holds scratch space for an upload and a tidy copy of it. Gives the most that it may grow to when unpacked."""
        unused = self._settings.scratch_bytes - self._upload_bytes - _bytes_in(self._scratch)
        if size > (room := max(0, min(unused // 2, int(shutil.disk_usage(self._scratch).free * 0.9)))):
            raise LakemillError(
                Reason.LIMIT_EXCEEDED,
                f"the load has {size:,} bytes, and the runner's scratch disk has room for {room:,}: "
                "load it in parts, or give the runner more scratch space",
            )
        self._upload_bytes += 2 * size
        try:
            yield room
        finally:
            self._upload_bytes -= 2 * size

    async def keep_a_spare(self) -> None:
        """For a lease that will need a fresh process."""
        if not any(process.is_fresh for process in self._idle) and not self.draining:
            self._idle.insert(0, await SessionProcess.start(self._scratch))

    async def tend(self) -> None:
        """Keeps one small process warm, for ever."""
        try:
            while True:
                self._retire([process for process in self._idle if not process.is_alive])
                if not self._leased and not self._idle:
                    await self.keep_a_spare()
                await asyncio.sleep(1)
                lingering = [each for each in self._idle if time.monotonic() - each.idle_since > _LINGER_SECONDS]
                self._retire([e for e in lingering if e is not self._idle[-1] or e.resident_bytes() > _GROWN_BYTES])
        finally:
            self._retire(list(self._idle))
            await asyncio.gather(*self._stopping)

    async def _lease(self, opening: OpenSession, profile: ComputeProfile, for_run: bool) -> LocalSession:
        # Attached databases stay locked, and Python may leave anything behind: such a process serves once.
        serves_once = bool(opening.python or opening.attachments)
        extensions = tuple(opening.setup.extensions)
        fitting = (each for each in self._idle if each.is_fresh or (not serves_once and each.extensions == extensions))
        warm = next(reversed(list(fitting)), None)
        self._count(profile, for_run, +1)
        try:
            process = self._idle.pop(self._idle.index(warm)) if warm else await SessionProcess.start(self._scratch)
        except BaseException:
            self._count(profile, for_run, -1)
            raise

        def give_back(clean: bool) -> None:
            self._count(profile, for_run, -1)
            process.is_fresh, process.extensions, process.idle_since = False, extensions, time.monotonic()
            self._idle.append(process)
            if serves_once or not clean:
                self._retire([process])

        session = LocalSession(
            process, lambda: self._settings.share(profile, self._leased, self._upload_bytes), give_back
        )
        session.runner, session.name = self._id, f"{profile.name or DEFAULT_PROFILE}-{next(self._numbers)}"
        try:
            await session.call(open=opening)
            if opening.python:
                await self.keep_a_spare()
        except BaseException as error:
            session.is_usable = False  # It may have been left half set up.
            session.release()
            # A warm process may have died, or given up on Postgres, long before anyone needed it.
            if warm and isinstance(error, FaultError) and error.fault.ends_session:
                return await self._lease(opening, profile, for_run)
            raise
        return session

    def _count(self, profile: ComputeProfile, for_run: bool, change: int) -> None:
        self._leased += change
        self._for_runs += change * for_run
        _active.add(change, {"lakemill.profile": profile.name or DEFAULT_PROFILE})

    def _retire(self, processes: list[SessionProcess]) -> None:
        for process in processes:
            self._idle.remove(process)
            self._stopping.add(task := asyncio.create_task(process.stop()))
            task.add_done_callback(self._stopping.discard)


def _bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # Sessions remove their spill files all the time.
                total += Path(parent, name).lstat().st_size
    return total
