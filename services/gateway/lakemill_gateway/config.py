"""The gateway's settings."""

import ipaddress

from lakemill.channels import Endpoint
from lakemill_common import settings, telemetry
from lakemill_common.settings import SettingsError


class GatewaySettings:
    """What the environment variables tell the gateway."""

    def __init__(self) -> None:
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
        # With no token: each call gets its caller's.
        self.catalog = Endpoint(settings.required("CATALOG"), "", settings.text("TLS_CA"), telemetry.trace_headers)
        self.host = host
        self.port = int(port)
        self.tls_cert = cert
        self.tls_key = key
        # The names that a request's Host may have. `*` matches any text.
        self.allowed_hosts = tuple(name.lower() for name in names)
        # For one user: whoever shows `ui_token` calls the catalog with `user_token`.
        self.ui_token = settings.text("UI_TOKEN")
        self.user_token = settings.text("TOKEN")
        # Too low refuses projects with large seeds; a request in flight takes about five times its size in memory.
        self.max_request_bytes = settings.size("MAX_REQUEST_SIZE", 64 * 2**20)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
