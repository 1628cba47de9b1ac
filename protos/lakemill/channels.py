"""Channels that add the token, the trace context and a deadline to every call."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import grpc

from lakemill.errors import MAX_TRAILER_BYTES

# Holds the manifest of 10,000 large models, or the largest project that the planner accepts.
MAX_MESSAGE_BYTES = 512 * 2**20
# For calls with one request and one response, unless they set their own. Streams have none.
DEFAULT_DEADLINE_SECONDS = 300.0

CHANNEL_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_metadata_size", MAX_TRAILER_BYTES),
    # Pings find a frozen or vanished peer, which ends its streams and so frees what it held.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # gRPC's default back-off grows to two minutes, which would outlast most restarts.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
)
# By default gRPC sends every call to the first address of a name, and looks the name up twice a minute at most.
_BALANCING = (("grpc.lb_policy_name", "round_robin"), ("grpc.dns_min_time_between_resolutions_ms", 2_000))


@dataclass(frozen=True)
class Endpoint:
    """A server and how to call it. `unix:PATH` is plain; `HOST:PORT` always uses TLS."""

    address: str
    token: str = field(default="", repr=False)
    ca_file: str = ""
    trace_headers: Callable[[], Mapping[str, str]] = dict
    # The name that the server's certificate must bear, where that is not the address's host.
    tls_name: str = ""
    # Calls take turns among all the servers that the address's name has.
    balanced: bool = False

    def channel(self) -> grpc.Channel:
        return cast(grpc.Channel, _Channel(self._open(grpc), self))

    def aio_channel(self) -> grpc.aio.Channel:
        return cast(grpc.aio.Channel, _Channel(self._open(grpc.aio), self))

    def metadata(self) -> tuple[tuple[str, str], ...]:
        bearer = {"authorization": f"Bearer {self.token}"} if self.token else {}
        return tuple({**bearer, **self.trace_headers()}.items())

    def _open(self, api: Any) -> Any:
        if is_unix(self.address):
            return api.insecure_channel(self.address, CHANNEL_OPTIONS)
        roots = Path(self.ca_file).read_bytes() if self.ca_file else None
        named = [("grpc.ssl_target_name_override", self.tls_name)] if self.tls_name else []
        options = (*CHANNEL_OPTIONS, *named, *(_BALANCING if self.balanced else ()))
        return api.secure_channel(self.address, grpc.ssl_channel_credentials(roots), options)


def is_unix(address: str) -> bool:
    return address.startswith("unix:")


class _Channel:
    """One wrapper for both of gRPC's APIs, whose interceptors would need eight classes."""

    _CALL_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")

    def __init__(self, channel: Any, endpoint: Endpoint) -> None:
        self._channel = channel
        self._endpoint = endpoint

    def __getattr__(self, name: str) -> Any:
        if name in self._CALL_KINDS:
            return functools.partial(self._method, name)
        return getattr(self._channel, name)

    def _method(self, kind: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        method = getattr(self._channel, kind)(*args, **kwargs)
        defaults = {"timeout": DEFAULT_DEADLINE_SECONDS} if kind == "unary_unary" else {}

        def call(*request: Any, **options: Any) -> Any:
            return method(*request, **{**defaults, "metadata": self._endpoint.metadata(), **options})

        return call
