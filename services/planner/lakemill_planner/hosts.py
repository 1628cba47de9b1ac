"""Decides where requests run: in child processes in a deployment, and mostly in threads on a local stack."""

import asyncio
import collections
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
from lakemill.v1.planner_pb2 import PlanRequest, RenderRequest
from lakemill_common import settings, telemetry
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.serving import tune_collector
from lakemill_planner.planner import Planner, tune_interpreter

log = structlog.get_logger()

# A thread's stack must hold the deepest query that the limits allow. Only what is touched takes memory.
_STACK_BYTES = 64 * 2**20
_WATCH_SECONDS = 0.05
# A template can call these modules, which run in C where the sandbox's limits cannot stop them.
# The pattern starts with the word itself, which is searched for many times faster than a boundary.
_UNSTOPPABLE = re.compile(rb"modules(?<!\wmodules)\b(?!\.(datetime|pytz)\b)")


class Threads:
    """Runs requests in threads of this process, which is also what each child process does."""

    def __init__(self, lake: LakeSettings) -> None:
        self._planner = Planner(lake)
        tune_interpreter()
        threading.stack_size(_STACK_BYTES)

    async def call(self, method: str, *request: Any) -> Any:
        return await asyncio.to_thread(getattr(self._planner, method), *request)


class Host:
    """Runs requests in child processes, since a regular expression or DuckDB's binder can only be killed.

    A local stack uses threads for all but the plans that may run away. With processes alone, at 1,000 models, a cold
    `lakemill plan` takes 20 to 30% more CPU time and a build with nothing changed 2 to 6% more. The stack also
    holds 115 MB more, which is past its target of 400 MB.
    """

    def __init__(self, lake: LakeSettings) -> None:
        self._lake, self._threads = lake, Threads(lake) if lake.local_files else None
        # Too few, and slow plans queue the rest; each keeps its own memo, and up to the memory below.
        self._slots = asyncio.Semaphore(settings.number("PLANNER_PROCESSES", 3))
        # Too low refuses large projects: 10,000 models take about 10 s and 500 MB.
        self._seconds = settings.seconds("PLANNER_TIMEOUT", "2 minutes")
        self._memory = settings.size("PLANNER_MEMORY", 2**30)
        self._idle: list[_Child] = []
        # The hashes of the sources whose templates must be replayed in a child, which alone has their files.
        self._unstoppable: collections.deque[str] = collections.deque(maxlen=100)

    async def call(self, method: str, *request: Any) -> Any:
        if self._threads and not self._may_run_away(*request):
            return await self._threads.call(method, *request)
        async with self._slots:
            self._idle = [child for child in self._idle if child.process.is_alive()]
            # The child that was used last has the freshest memos.
            child = self._idle.pop() if self._idle else _Child(self._lake)
            try:
                answer = await asyncio.to_thread(self._ask, child, (method, request, telemetry.trace_headers()))
            except BaseException:
                child.process.kill()
                raise
            self._idle.append(child)
            # A child whose memos leave too little room for the next request is replaced.
            if child.resident_bytes() > 0.6 * self._memory:
                self._idle.pop().process.kill()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _may_run_away(self, request: object = None) -> bool:
        if isinstance(request, RenderRequest):
            if self._may_run_away(request.plan):
                self._unstoppable.append(request.source_hash)
            return request.source_hash in self._unstoppable
        plan = getattr(request, "plan", request)
        return isinstance(plan, PlanRequest) and any(_UNSTOPPABLE.search(file.content) for file in plan.source.files)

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
    tune_collector()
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
