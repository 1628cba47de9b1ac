"""Keeps other sites from making a browser act on the gateway, or read from it."""

from fnmatch import fnmatchcase

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lakemill.errors import LakemillError, Reason
from lakemill_gateway import failures

# Probes call a pod by its address, which is not one of its names.
HEALTH_PATH = "/healthz"

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    # The page's first address holds a token.
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class Guard:
    """Refuses requests from other sites or for other hosts, before any route sees them."""

    def __init__(self, app: ASGIApp, allowed_hosts: tuple[str, ...]) -> None:
        self._app = app
        self._allowed_hosts = allowed_hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The page's files are checked on each use, so that an upgrade never mixes old modules with new.
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update({**_HEADERS, "cache-control": caching})
            await send(message)

        objection = "" if scope["path"] == HEALTH_PATH else self._objection(Headers(scope=scope))
        app = failures.response(LakemillError(Reason.PERMISSION_DENIED, objection)) if objection else self._app
        await app(scope, receive, send_with_headers)

    def _objection(self, headers: Headers) -> str:
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        # Another site can point a name of its own at this address, and would then count as the same origin.
        if not any(fnmatchcase(name, allowed) for allowed in self._allowed_hosts):
            return f"this gateway is not known as {name!r}: list its names in LAKEMILL_ALLOWED_HOSTS"
        if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
            return f"a page of {headers['origin']!r} may not call this gateway"
        return ""
