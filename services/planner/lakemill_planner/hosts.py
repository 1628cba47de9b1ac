"""Where requests run: mostly in threads on a local stack, and always in child processes in a deployment."""

import asyncio
import contextlib
import multiprocessing
import re
import signal
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

import psutil
import structlog
from opentelemetry import context

from lakemill.errors import LakemillError, Reason
from lakemill_common import settings, telemetry
from lakemill_common.lake_settings import LakeSettings
from lakemill_planner.planner import Planner, tune_interpreter

log = structlog.get_logger()

# For the deepest query that the limits allow. Only what is touched takes memory.
_STACK_BYTES = 64 * 2**20
_WATCH_SECONDS = 0.05
# What a template can call that runs on in C, past the sandbox's limits.
_UNSTOPPABLE = re.compile(rb"modules\.(re|itertools)\b")


class Local:
    """A second process costs memory and start-up time, so only a plan that may need to be killed gets one."""

    def __init__(self, lake: LakeSettings) -> None:
        self._threads, self._processes = Threads(lake), Processes(lake)

    async def call(self, method: str, *request: Any) -> Any:
        may_run_away = method == "Plan" and any(_UNSTOPPABLE.search(file.content) for file in request[0].source.files)
        return await (self._processes if may_run_away else self._threads).call(method, *request)


class Threads:
    def __init__(self, lake: LakeSettings) -> None:
        self._planner = Planner(lake)
        tune_interpreter()
        threading.stack_size(_STACK_BYTES)

    async def call(self, method: str, *request: Any) -> Any:
        return await asyncio.to_thread(getattr(self._planner, method), *request)


class Processes:
    """A regular expression or DuckDB's binder cannot be interrupted, but a process can be killed."""

    def __init__(self, lake: LakeSettings) -> None:
        self._lake = lake
        # Too few, and slow plans queue the rest; each keeps its own memo, and up to the memory below.
        self._slots = asyncio.Semaphore(settings.number("PLANNER_PROCESSES", 3))
        # Too low refuses large projects: 10,000 models take about 10 s and 500 MB.
        self._seconds = settings.seconds("PLANNER_TIMEOUT", "2 minutes")
        self._memory = settings.size("PLANNER_MEMORY", 2**30)
        self._idle: list[_Child] = []

    async def call(self, method: str, *request: Any) -> Any:
        async with self._slots:
            self._idle = [child for child in self._idle if child.process.is_alive()]
            # The one used last remembers the most.
            child = self._idle.pop() if self._idle else _Child(self._lake)
            try:
                answer = await asyncio.to_thread(self._ask, child, (method, request, telemetry.trace_headers()))
            except BaseException:
                child.process.kill()
                raise
            self._idle.append(child)
            # What it remembers must leave room for the next request.
            if child.resident_bytes() > 0.6 * self._memory:
                self._idle.pop().process.kill()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _ask(self, child: "_Child", question: Any) -> Any:
        deadline = time.monotonic() + self._seconds
        try:
            child.pipe.send(question)
            while not child.pipe.poll(_WATCH_SECONDS):
                if time.monotonic() > deadline:
                    raise _refusal(f"took over {self._seconds:g} s", "TIMEOUT")
                if child.resident_bytes() > self._memory:
                    raise _refusal(f"needed over {self._memory // 2**20} MiB", "MEMORY")
            return child.pipe.recv()
        except (EOFError, OSError):
            raise LakemillError(Reason.INTERNAL, "the planner's process died on this request") from None


class _Child:
    def __init__(self, lake: LakeSettings) -> None:
        spawning = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
        self.pipe, theirs = spawning.Pipe()
        self.process = spawning.Process(target=_child_main, args=(theirs, lake), daemon=True)
        self.process.start()
        theirs.close()

    def resident_bytes(self) -> int:
        try:
            return psutil.Process(self.process.pid).memory_info().rss
        except psutil.Error:
            return 0


def _refusal(what: str, setting: str) -> LakemillError:
    hint = f"look for a runaway template or query, or have LAKEMILL_PLANNER_{setting} raised"
    return LakemillError(Reason.LIMIT_EXCEEDED, f"planning {what}: {hint}")


def _child_main(pipe: Connection, lake: LakeSettings) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with telemetry.started("planner"), contextlib.suppress(EOFError, BrokenPipeError):
        asyncio.run(_answer_all(pipe, Threads(lake)))


async def _answer_all(pipe: Connection, threads: Threads) -> None:
    while True:
        method, request, headers = pipe.recv()
        token = context.attach(telemetry.context_from(headers))
        try:
            answer = await threads.call(method, *request)
        except LakemillError as error:
            answer = error
        except Exception as error:
            log.error("request crashed", exc_info=error)
            answer = RuntimeError(type(error).__name__)
        context.detach(token)
        pipe.send(answer)
