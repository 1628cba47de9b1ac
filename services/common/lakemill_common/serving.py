"""How a service starts, listens, calls its peers and stops."""

import asyncio
import contextlib
import gc
import hmac
import re
import signal
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from lakemill.channels import CHANNEL_OPTIONS, Endpoint, is_unix
from lakemill.errors import LakemillError, Reason
from lakemill_common import settings, telemetry
from lakemill_common.requests import Authorize, RequestInterceptor
from lakemill_common.settings import SettingsError

# Calls in flight get this long to end at a shutdown.
_GRACE_SECONDS = 1.0
# By default gRPC shares a port that is taken, and each call would go to either service.
_OWN_PORT = ("grpc.so_reuseport", 0)
# A client looks for new replicas only when a connection ends. The calls on an old one still finish.
_AGE_LIMIT = ("grpc.max_connection_age_ms", 60_000)
_IP_ADDRESS = re.compile(r"([\d.]+|\[.*\]):\d+")


class Network:
    """Where a service listens, and how it and its peers prove who they are."""

    def __init__(self) -> None:
        self.listen = settings.required("LISTEN")
        # The identity with which services call each other.
        self.service_token = settings.text("SERVICE_TOKEN")
        self.tls_cert = settings.text("TLS_CERT")
        self.tls_key = settings.text("TLS_KEY")
        self.tls_ca = settings.text("TLS_CA")
        # A pod's IP address is in no certificate, so a peer that is called by one must bear this name instead.
        self.tls_peer_name = settings.text("TLS_PEER_NAME")
        # Kubernetes' gRPC probes cannot speak TLS, so health may also be served alone and in the clear.
        self.health_listen = settings.text("HEALTH_LISTEN")
        if not is_unix(self.listen) and not (self.service_token and self.tls_cert and self.tls_key):
            raise SettingsError(
                f"refusing to listen on {self.listen} without authentication: "
                "set LAKEMILL_SERVICE_TOKEN, LAKEMILL_TLS_CERT and LAKEMILL_TLS_KEY"
            )
        if self.tls_ca and not Path(self.tls_ca).is_file():
            raise SettingsError(f"LAKEMILL_TLS_CA: there is no file {self.tls_ca}")

    def peer(self, address: str, tls_name: str = "", *, balanced: bool = False) -> grpc.aio.Channel:
        name = tls_name or (self.tls_peer_name if _IP_ADDRESS.fullmatch(address) else "")
        return Endpoint(address, self.service_token, self.tls_ca, telemetry.trace_headers, name, balanced).aio_channel()

    def is_service(self, token: str) -> bool:
        """With no service token set, the socket's file permissions are the guard."""
        return not self.service_token or hmac.compare_digest(token.encode(), self.service_token.encode())

    @contextlib.asynccontextmanager
    async def services_only(self, _method: str, token: str) -> AsyncIterator[None]:
        if not self.is_service(token):
            raise LakemillError(Reason.UNAUTHENTICATED, "only Lakemill's own services may call this address")
        yield


@contextlib.asynccontextmanager
async def serve(
    network: Network,
    services: Mapping[str, Callable[[grpc.aio.Server], None]],
    authorize: Authorize,
    *,
    balanced: bool = False,
) -> AsyncIterator[None]:
    """Listens while the block runs. `services` maps each full service name to what adds it to a server."""
    options = (*CHANNEL_OPTIONS, _OWN_PORT, *([_AGE_LIMIT] if balanced and not is_unix(network.listen) else []))
    server = grpc.aio.server(interceptors=[RequestInterceptor(authorize)], options=options)
    for add in services.values():
        add(server)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    servers = [_listening(server, network.listen, _credentials(network))]
    if network.health_listen:
        servers.append(_listening(grpc.aio.server(options=[_OWN_PORT]), network.health_listen, None))
    status = health.aio.HealthServicer()
    for each in servers:
        health_pb2_grpc.add_HealthServicer_to_server(status, each)
        await each.start()
    try:
        yield
    finally:
        await status.enter_graceful_shutdown()
        await asyncio.gather(*(each.stop(_GRACE_SECONDS) for each in servers))


def run_service(name: str, main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """A service's entry point. `main` gets an event that SIGTERM and SIGINT set, and returns once drained."""

    async def until_stopped() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            with contextlib.suppress(NotImplementedError):  # On Windows, where `lakemill ui` runs the gateway.
                asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        await main(stopping)

    tune_collector()
    try:
        with telemetry.started(name):
            asyncio.run(until_stopped())
    except SettingsError as error:
        print(f"lakemill-{name}: {error}", file=sys.stderr)
        sys.exit(2)


def tune_collector() -> None:
    """A plan or a run makes many objects that it keeps, and the garbage collector would visit them over and over."""
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)


@contextlib.asynccontextmanager
async def in_background(*duties: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs the duties while the block does. One that crashes takes the block down with it."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(duty) for duty in duties]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()


async def wait_at_most(seconds: float, event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _credentials(network: Network) -> grpc.ServerCredentials | None:
    if is_unix(network.listen):
        return None

    def read() -> grpc.ServerCertificateConfiguration:
        pair = (Path(network.tls_key).read_bytes(), Path(network.tls_cert).read_bytes())
        return grpc.ssl_server_certificate_configuration([pair])

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        """Called for each new connection. gRPC keeps the last good pair while the files are half replaced."""
        with contextlib.suppress(OSError):
            return read()
        return None

    try:
        # gRPC would accept a pair that does not match, and then fail each connection.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(network.tls_cert, network.tls_key, password="")
        return grpc.dynamic_ssl_server_credentials(read(), renewed)  # type: ignore[arg-type]
    except OSError as error:
        raise SettingsError(f"cannot use LAKEMILL_TLS_CERT and LAKEMILL_TLS_KEY: {error}") from error


def _listening(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None) -> grpc.aio.Server:
    try:
        server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError as error:
        raise SettingsError(f"cannot listen on {address}: it is taken, or is no address of this machine") from error
    return server
