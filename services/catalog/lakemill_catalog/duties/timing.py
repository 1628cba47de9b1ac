"""Decides when a duty's work is done, and when work that failed is tried again."""

import asyncio
from collections.abc import Awaitable, Callable

import grpc
import structlog

from lakemill.errors import LakemillError

Duty = Callable[..., Awaitable[None]]

log = structlog.get_logger()

# More would take the database's connections from users. Fewer would let a few slow projects hold up the rest.
_TASKS_AT_ONCE = 6
_MAX_PAUSE_SECONDS = 60


async def every(seconds: float, duty: Duty, *arguments: object) -> None:
    """A round that fails is logged, and the next one tries again."""
    while True:
        await asyncio.sleep(seconds)
        await _succeeds(duty, *arguments)


class ProjectTasks:
    """Does each project's share of a duty in a task of its own, so that one that fails or hangs holds up no other."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._pauses: dict[str, float] = {}
        self._turns = asyncio.Semaphore(_TASKS_AT_ONCE)

    def start(self, project: str, duty: Duty, *arguments: object) -> None:
        """Does nothing while the project's last task runs, or pauses after a failure. A later round asks again."""
        if project not in self._tasks:
            self._tasks[project] = asyncio.create_task(self._run(project, duty, *arguments))

    async def _run(self, project: str, duty: Duty, *arguments: object) -> None:
        pause = self._pauses.pop(project, 0.5)
        async with self._turns:
            succeeded = await _succeeds(duty, *arguments, project=project)
        if not succeeded:
            self._pauses[project] = min(2 * pause, _MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause)
        del self._tasks[project]


async def _succeeds(duty: Duty, *arguments: object, **labels: str) -> bool:
    try:
        await duty(*arguments)
    except Exception as error:
        foreseen = isinstance(error, LakemillError | grpc.RpcError)
        log.warning("duty failed", duty=duty.__name__, error=str(error), exc_info=not foreseen, **labels)
        return False
    return True
