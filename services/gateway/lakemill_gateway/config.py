import ipaddress
from dataclasses import dataclass, field

from lakemill.channels import Endpoint
from lakemill_common import settings, telemetry
from lakemill_common.settings import SettingsError


@dataclass(frozen=True)
class GatewaySettings:
    # With no token: each call gets its caller's.
    catalog: Endpoint
    host: str
    port: int
    tls_cert: str
    tls_key: str
    # The names that a request's Host may have. `*` matches any text.
    allowed_hosts: tuple[str, ...]
    # For one user: whoever shows `ui_token` calls the catalog with `user_token`.
    ui_token: str = field(repr=False)
    user_token: str = field(repr=False)
    # Too low refuses projects with large seeds; a request in flight takes about five times its size in memory.
    max_request_bytes: int

    @classmethod
    def from_env(cls) -> "GatewaySettings":
        listen = settings.required("LISTEN")
        host, _, port = listen.rpartition(":")
        host = host.strip("[]")
        if not (host and port.isdecimal() and int(port) < 2**16):
            raise SettingsError(f"LAKEMILL_LISTEN: expected HOST:PORT, not {listen!r}")
        cert, key = settings.text("TLS_CERT"), settings.text("TLS_KEY")
        if not (cert and key) and not _is_loopback(host):
            raise SettingsError(
                f"refusing to take tokens on {listen} without TLS: set LAKEMILL_TLS_CERT and LAKEMILL_TLS_KEY"
            )
        names = ("localhost", "127.0.0.1", "::1", host, *settings.items("ALLOWED_HOSTS"))
        return cls(
            catalog=Endpoint(settings.required("CATALOG"), "", settings.text("TLS_CA"), telemetry.trace_headers),
            host=host,
            port=int(port),
            tls_cert=cert,
            tls_key=key,
            allowed_hosts=tuple(name.lower() for name in names),
            ui_token=settings.text("UI_TOKEN"),
            user_token=settings.text("TOKEN"),
            max_request_bytes=settings.size("MAX_REQUEST_SIZE", 64 * 2**20),
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
