"""What is served where. Only the API needs a token: the page's files hold no data."""

from pathlib import Path

import grpc
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from lakemill.errors import LakemillError, Reason
from lakemill_gateway import failures, openapi
from lakemill_gateway.config import GatewaySettings
from lakemill_gateway.forwarding import Forwarder
from lakemill_gateway.guard import HEALTH_PATH, Guard
from lakemill_gateway.routes import PREFIX, ROUTES

_STATIC = Path(__file__).with_name("static")
_OPENAPI_PATH = "/api/v1/openapi.json"


def create_app(settings: GatewaySettings, channel: grpc.aio.Channel) -> ASGIApp:
    page, document = (_STATIC / "index.html").read_bytes(), openapi.document()
    routes = [
        *(Route(PREFIX + each.path, Forwarder(each, settings, channel), methods=[each.verb]) for each in ROUTES),
        Route(_OPENAPI_PATH, lambda _: JSONResponse(document)),
        Route(HEALTH_PATH, lambda _: PlainTextResponse("ok")),
        Route("/", lambda _: RedirectResponse("/transformations")),
        Route("/transformations", lambda _: HTMLResponse(page)),
        Route("/transformations/{view:path}", lambda _: HTMLResponse(page)),
        Mount("/static", StaticFiles(directory=_STATIC)),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _no_route, Exception: _crashed})
    # The fastest level already shrinks this JSON more than tenfold.
    return Guard(GZipMiddleware(app, minimum_size=2048, compresslevel=1), settings.allowed_hosts)


def _no_route(request: Request, error: Exception) -> Response:
    message = f"there is no {request.method} {request.url.path}: the routes are in {_OPENAPI_PATH}"
    status = error.status_code if isinstance(error, HTTPException) else None
    return failures.response(LakemillError(Reason.NOT_FOUND, message), status)


def _crashed(_request: Request, error: Exception) -> Response:
    message = f"internal error ({type(error).__name__}); the gateway's log has more"
    return failures.response(LakemillError(Reason.INTERNAL, message))
