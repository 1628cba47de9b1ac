"""Reads the catalog's URL as libpq would, since the providers of Postgres write their URLs for libpq.

asyncpg sends each parameter that it does not know to the server as a setting, and the server refuses it.
"""

import os
import ssl
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from lakemill_common.settings import SettingsError

_CONNECT_SECONDS = 60
# The server's probes keep a connection alive as well as the client's would.
_AS_SERVER_SETTINGS = {f"keepalives_{part}": f"tcp_keepalives_{part}" for part in ("idle", "interval", "count")}
# These only tune libpq.
_IGNORED = ("keepalives", "fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni")
_UNSUPPORTED = ("hostaddr", "require_auth", "requirepeer")


def connect_arguments(url: str) -> dict[str, Any]:
    """Returns the arguments with which asyncpg connects."""
    address, _, query = url.partition("?")
    given = parse_qsl(query.replace("+", "%2B"))
    parameters = {_AS_SERVER_SETTINGS.get(name, name): value for name, value in given if name not in _IGNORED}
    if parameters.pop("gssencmode", "") == "require":
        raise SettingsError("LAKEMILL_DATABASE_URL: the catalog does not support gssencmode=require, only TLS")
    if unsupported := [name for name in _UNSUPPORTED if name in parameters]:
        raise SettingsError(f"LAKEMILL_DATABASE_URL: the catalog does not support {unsupported[0]}")
    seconds = parameters.pop("connect_timeout", str(_CONNECT_SECONDS))
    if not seconds.isdecimal():
        raise SettingsError("LAKEMILL_DATABASE_URL: connect_timeout must be a number of seconds")
    roots = parameters.get("sslrootcert") or os.environ.get("PGSSLROOTCERT", "")
    # asyncpg cannot bind the channel. Verifying the server keeps out the same man in the middle.
    if parameters.pop("channel_binding", "") == "require" or roots == "system":
        public = ssl.get_default_verify_paths().cafile or ""
        parameters |= {"sslmode": "verify-full", "sslrootcert": public if roots in ("", "system") else roots}
    return {"dsn": f"{address}?{urlencode(parameters, quote_via=quote)}", "timeout": int(seconds) or None}
