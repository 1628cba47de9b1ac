"""What surrounds every RPC: a span, the access check, typed errors and one log line."""

import contextlib
import inspect
import re
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
import structlog
from google.protobuf.message import DecodeError
from opentelemetry.trace import SpanKind, StatusCode

from lakemill.errors import LakemillError, Reason
from lakemill_common import telemetry

# Gets the method, as "/lakemill.v1.RunService/GetRun", and the bearer token; raises to refuse.
# It surrounds the handler, in the handler's task, so it can leave the caller in a context variable and end the call.
Authorize = Callable[[str, str], contextlib.AbstractAsyncContextManager[None]]
# Servicers rarely need their context: errors are raised, and the caller comes from `Authorize`.
Context = grpc.aio.ServicerContext[Any, Any]

log = structlog.get_logger()

_BEARER = re.compile("^bearer +", re.IGNORECASE)
_OPEN = "/grpc.health.v1.Health/"
# Made every few seconds for ever: they would drown the rest.
_ROUTINE = ("/Heartbeat", "/ClaimRun", "/GetStatus", "/ListChanges")


class RequestInterceptor(grpc.aio.ServerInterceptor):
    """Authorizes, traces and logs each call, and turns its error into a status."""

    def __init__(self, authorize: Authorize) -> None:
        self._authorize = authorize

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler, method = await continuation(handler_call_details), handler_call_details.method
        if handler is None or method.startswith(_OPEN):
            return handler
        kind = "_".join("stream" if s else "unary" for s in (handler.request_streaming, handler.response_streaming))
        behaviour, headers = getattr(handler, kind), dict(handler_call_details.invocation_metadata)

        async def respond(requests: AsyncIterator[Any], context: Context) -> Any:
            async with self._request(method, headers, context):
                answer = behaviour(requests if handler.request_streaming else await _only_request(context), context)
                if inspect.isawaitable(answer):
                    return await answer
                # Closed here and not by the collector, so that a client that leaves frees what it held.
                async with contextlib.aclosing(answer) as responses:
                    async for response in responses:
                        await context.write(response)
                return None

        # Served as a stream, which is the same on the wire, so that no request is read before its caller is known.
        serving = (
            grpc.stream_stream_rpc_method_handler
            if handler.response_streaming
            else grpc.stream_unary_rpc_method_handler
        )
        return serving(respond, handler.request_deserializer, handler.response_serializer)

    @contextlib.asynccontextmanager
    async def _request(self, method: str, headers: dict[str, str], context: Context) -> AsyncIterator[None]:
        started, routine, failure = time.monotonic(), method.endswith(_ROUTINE), None
        with contextlib.nullcontext() if routine else _span(method, headers) as span:
            try:
                async with self._authorize(method, _BEARER.sub("", headers.get("authorization", ""))):
                    yield
            except Exception as error:
                failure = _typed(error)
                if span:
                    span.set_status(StatusCode.ERROR, failure.reason)
            if failure or not routine:
                outcome = failure.reason if failure else "OK"
                log.info("request", method=method, outcome=outcome, seconds=round(time.monotonic() - started, 4))
        if failure:
            status = failure.to_status()
            await context.abort(status.code, status.details or "", status.trailing_metadata)


async def _only_request(context: Context) -> Any:
    try:
        request = await context.read()
    except DecodeError:
        raise LakemillError(Reason.INVALID_ARGUMENT, "the request is not the message that this call takes") from None
    if request is grpc.aio.EOF:
        raise LakemillError(Reason.INVALID_ARGUMENT, "the call ended before its request had arrived")
    return request


def _span(method: str, headers: dict[str, str]) -> Any:
    return telemetry.tracer.start_as_current_span(
        method.lstrip("/"), telemetry.context_from(headers), SpanKind.SERVER, {"rpc.system": "grpc"}
    )


def _typed(error: Exception) -> LakemillError:
    if isinstance(error, LakemillError):
        return error
    if isinstance(error, grpc.RpcError):
        return LakemillError.from_rpc(error)
    log.error("request crashed", exc_info=error)
    # The text of an unforeseen error may hold anything, rows included: it stays in the log.
    return LakemillError(
        Reason.INTERNAL, f"internal error ({type(error).__name__}); the service's log has trace {telemetry.trace_id()}"
    )
