"""One interface for a session of this runner and for one that another runner lends."""

import abc
import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import grpc

from lakemill.v1.session_pb2 import FAULT_KIND_KILLED, Fault, LeaseSessionRequest, LeaseSessionResponse, RunStep
from lakemill.v1.session_pb2_grpc import SessionServiceStub
from lakemill.v1.workers_pb2 import ComputeProfile
from lakemill_runner.coordinator.sessions.processes import SessionProcess
from lakemill_runner.faults import FaultError


class Session(abc.ABC):
    """A leased session, which takes one command at a time."""

    runner = ""
    name = ""
    # False while a command is under way, and so for good after one was interrupted.
    is_usable = True
    _released = False

    async def call(self, **command: Any) -> LeaseSessionResponse:
        """`await session.call(begin=Begin(…))`. Raises FaultError."""
        return checked(await self.exchange(LeaseSessionRequest(**command)))

    async def exchange(self, request: LeaseSessionRequest) -> LeaseSessionResponse:
        await self.send(request)
        return await self.receive()

    async def send(self, request: LeaseSessionRequest) -> None:
        self.is_usable = False
        await self._send(request)

    async def receive(self) -> LeaseSessionResponse:
        response = await self._receive()
        self.is_usable = not (response.more or response.fault.ends_session)
        return response

    def release(self) -> None:
        """Ends the lease, if it has not ended. What is running is stopped, and what is not committed is lost."""
        if not self._released:
            self._release()
        self._released, self.is_usable = True, False

    @abc.abstractmethod
    async def _send(self, request: LeaseSessionRequest) -> None: ...

    @abc.abstractmethod
    async def _receive(self) -> LeaseSessionResponse: ...

    @abc.abstractmethod
    def _release(self) -> None: ...


def checked(response: LeaseSessionResponse) -> LeaseSessionResponse:
    if response.HasField("fault"):
        raise FaultError(response.fault)
    return response


def _threads(profile: ComputeProfile, step: RunStep) -> int:
    # One thread scans a row group anyway, and waiting on others costs more than they give.
    return 1 if step.reads_little else max(1, profile.threads >> step.thread_halvings)


class LocalSession(Session):
    """A session in one of this runner's own child processes."""

    def __init__(
        self, process: SessionProcess, limits: Callable[[], ComputeProfile], give_back: Callable[[bool], None]
    ) -> None:
        self.process = process
        self._limits = limits
        self._give_back = give_back
        self._request = LeaseSessionRequest()
        self._in_transaction = False

    async def _send(self, request: LeaseSessionRequest) -> None:
        request.limits.CopyFrom(self._limits())
        request.limits.threads = _threads(request.limits, request.run_step)
        self._request = request
        self._in_transaction |= request.WhichOneof("command") in ("begin", "fence")
        self.process.send(request)

    async def _receive(self) -> LeaseSessionResponse:
        response = await self.process.receive()
        if response.HasField("fault"):
            response.fault.limits.CopyFrom(self._request.limits)
        elif self._request.WhichOneof("command") in ("commit", "abandon", "fence"):
            self._in_transaction = False
        return response

    def _release(self) -> None:
        self._give_back(self.is_usable and not self._in_transaction)


class RemoteSession(Session):
    """A session that another runner lends, for as long as the stream lasts."""

    def __init__(self, channel: grpc.aio.Channel, profile: ComputeProfile) -> None:
        self._profile = profile
        self._threads = profile.threads
        self._stream = SessionServiceStub(channel).LeaseSession()

    async def _send(self, request: LeaseSessionRequest) -> None:
        if not request.HasField("rendered"):
            self._threads = _threads(self._profile, request.run_step)
        # Reading the response will show that the stream is lost.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            await self._stream.write(request)

    async def _receive(self) -> LeaseSessionResponse:
        with contextlib.suppress(grpc.RpcError):
            if isinstance(response := await self._stream.read(), LeaseSessionResponse):
                return response
        lost = Fault(kind=FAULT_KIND_KILLED, message=f"lost the session on runner {self.runner}", ends_session=True)
        lost.limits.name, lost.limits.threads = self._profile.name, self._threads
        return LeaseSessionResponse(fault=lost)

    def _release(self) -> None:
        self._stream.cancel()
