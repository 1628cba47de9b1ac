"""The program `lakemill-gateway`."""

import asyncio
import contextlib
import socket

import grpc
import uvicorn

from lakemill.v1.access_pb2 import GetStatusRequest
from lakemill.v1.access_pb2_grpc import AccessServiceStub
from lakemill_common.serving import run_service
from lakemill_common.settings import SettingsError
from lakemill_gateway.app import create_app
from lakemill_gateway.config import GatewaySettings

# Requests in flight get this long to end at a shutdown. A watcher of a run then reconnects.
_GRACE_SECONDS = 1


class _Server(uvicorn.Server):
    def capture_signals(self) -> contextlib.nullcontext[None]:  # type: ignore[override]
        """`run_service` has them."""
        return contextlib.nullcontext()


def main() -> None:
    run_service("gateway", _serve)


async def _serve(stopping: asyncio.Event) -> None:
    settings = GatewaySettings()
    try:
        channel = settings.catalog.aio_channel()
        server = _server(settings, channel)
    except OSError as error:
        raise SettingsError(f"cannot use the TLS files: {error}") from error
    serving = asyncio.create_task(server.serve([_listener(settings)]))
    waits = [serving, asyncio.create_task(stopping.wait())]
    if not settings.ui_token:
        waits.append(asyncio.create_task(_refuse_open_catalog(channel)))
    try:
        await next(asyncio.as_completed(waits))
    finally:
        server.should_exit = True
        await serving
        await channel.close()


def _server(settings: GatewaySettings, channel: grpc.aio.Channel) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(settings, channel),
        ssl_certfile=settings.tls_cert or None,
        ssl_keyfile=settings.tls_key or None,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        lifespan="off",
        ws="none",
        server_header=False,
        log_config=None,
        # It would show the token in the page's first address.
        access_log=False,
    )
    config.load()
    return _Server(config)


def _listener(settings: GatewaySettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise SettingsError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from error
    # Connections inherit it. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _refuse_open_catalog(channel: grpc.aio.Channel) -> None:
    """Waits for a catalog that starts later. Nothing is open meanwhile: no request is forwarded without a token."""
    try:
        await AccessServiceStub(channel).GetStatus(GetStatusRequest(), wait_for_ready=True, timeout=None)
    except grpc.RpcError:
        await asyncio.Future()
    raise SettingsError(
        "refusing to serve a catalog that needs no token: set LAKEMILL_UI_TOKEN, or use `lakemill ui`, which does"
    )
