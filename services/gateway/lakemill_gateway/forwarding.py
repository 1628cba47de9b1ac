"""One API request from end to end: a span, the RPC, typed errors and one log line."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

import grpc
import structlog
from opentelemetry.trace import SpanKind, StatusCode
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from lakemill.errors import LakemillError
from lakemill.v1.access_pb2 import GetStatusRequest
from lakemill_common import telemetry
from lakemill_gateway import encoding, failures
from lakemill_gateway.catalog import Catalog
from lakemill_gateway.config import GatewaySettings
from lakemill_gateway.decoding import decode
from lakemill_gateway.routes import PREFIX, Route

log = structlog.get_logger()

# No more of a body is read until the catalog has accepted the caller's token.
_STRANGER_BYTES = 2**16


@dataclass(frozen=True)
class Forwarder:
    """The ASGI application of one route."""

    route: Route
    settings: GatewaySettings
    channel: grpc.aio.Channel

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, started = Request(scope, receive), time.monotonic()
        name, parent = f"{self.route.verb} {PREFIX}{self.route.path}", telemetry.context_from(request.headers)
        with (
            telemetry.tracer.start_as_current_span(name, parent, SpanKind.SERVER) as span,
            contextlib.suppress(ClientDisconnect),
            contextlib.ExitStack() as cleanup,
        ):
            try:
                catalog = Catalog(self.settings, self.channel, request.headers.get("authorization", ""))
                cleanup.callback(catalog.close)
                response = await self._answer(catalog, request)
            except grpc.RpcError as error:
                response = failures.response(LakemillError.from_rpc(error))
            except LakemillError as error:
                response = failures.response(error)
            span.set_attribute("http.response.status_code", response.status_code)
            if response.status_code >= 500:
                span.set_status(StatusCode.ERROR)
            await response(scope, receive, send)
            log.info("request", route=name, status=response.status_code, seconds=round(time.monotonic() - started, 4))

    async def _answer(self, catalog: Catalog, request: Request) -> Response:
        route, body = self.route, await self._body(catalog, request)
        message = await asyncio.to_thread(decode, route, request.path_params, request.query_params, body)
        if route.names_project:
            message.name = await catalog.name_of(request.path_params["project"])
        call = catalog.call(route.rpc, message)
        if route.rpc == "Query":
            return await _unless_left(request, encoding.rows(call, message))
        return await (encoding.events(call) if route.method.server_streaming else encoding.single(await call))

    async def _body(self, catalog: Catalog, request: Request) -> bytes:
        limit, body = self.settings.max_request_bytes, bytearray()
        if int(request.headers.get("content-length", 0)) > limit:
            raise failures.TooLargeError(limit)
        async for chunk in request.stream():
            if len(body) <= _STRANGER_BYTES < len(body) + len(chunk):
                await catalog.call("GetStatus", GetStatusRequest())
            body += chunk
            if len(body) > limit:
                raise failures.TooLargeError(limit)
        return bytes(body)


async def _unless_left(request: Request, answer: Coroutine[Any, Any, Response]) -> Response:
    """A slow query must not go on holding a session for a caller who has gone."""
    answering, leaving = asyncio.create_task(answer), asyncio.ensure_future(request.receive())
    await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    if answering.cancel():
        raise ClientDisconnect
    return answering.result()
