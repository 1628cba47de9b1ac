"""`ui` serves the gateway on loopback for as long as the command runs."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import webbrowser

import click

from lakemill.v1.projects_pb2 import ListProjectsRequest
from lakemill_cli.app import App, command
from lakemill_cli.listing import Listing
from lakemill_cli.refusal import RefusalError

_HOST, _USUAL_PORT = "127.0.0.1", 8642
_KEEP_ALIVE_SECONDS = 60


@command()
@click.option("--port", type=click.IntRange(0, 65535), help=f"By default {_USUAL_PORT}, or any free port.")
@click.option("--browser/--no-browser", default=True, help="Open the page in a browser. On by default.")
def ui(app: App, port: int | None, browser: bool) -> None:
    """Serve the web page on this machine, and open it. Ctrl-C stops it."""
    # This call reports a wrong server or token before the gateway starts.
    app.client.projects.ListProjects(ListProjectsRequest(page_size=1))
    port = (_free(_USUAL_PORT) or _free(0)) if port is None else _free(port)
    if not port:
        raise RefusalError("that port is taken: name another, or leave --port out")
    token = secrets.token_urlsafe(32)
    settings = {
        "LAKEMILL_CATALOG": app.client.endpoint.address,
        "LAKEMILL_LISTEN": f"{_HOST}:{port}",
        "LAKEMILL_TOKEN": app.client.endpoint.token,
        "LAKEMILL_UI_TOKEN": token,
    }
    environment = {"LAKEMILL_LOG_LEVEL": "warning", **os.environ, **settings}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "lakemill_gateway"], env=environment, stdout=sys.stderr
    ) as gateway:
        try:
            _await_listening(gateway, port)
            url = f"http://{_HOST}:{port}/transformations?token={token}"
            app.out.result({"url": url}, Listing(("url",), [(url,)]), [url])
            sys.stdout.flush()
            app.out.note("Press Ctrl-C to stop.")
            if browser:
                webbrowser.open(url)
            _keep_stack_alive(app, gateway)
        except KeyboardInterrupt:
            return
        finally:
            gateway.terminate()
    raise RefusalError(f"the gateway stopped, with status {gateway.returncode}")


def _free(port: int) -> int:
    """Returns the port if it is free, and 0 if it is taken. Given 0, it returns any free port."""
    with contextlib.suppress(OSError), socket.create_server((_HOST, port)) as probe:
        return int(probe.getsockname()[1])
    return 0


def _await_listening(gateway: "subprocess.Popen[bytes]", port: int) -> None:
    while gateway.poll() is None:
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection((_HOST, port)):
            return
        time.sleep(0.02)
    raise RefusalError("the gateway did not start: its own message is above")


def _keep_stack_alive(app: App, gateway: "subprocess.Popen[bytes]") -> None:
    """A local stack stops when idle, which would leave an open page with no server."""
    while gateway.poll() is None:
        try:
            gateway.wait(_KEEP_ALIVE_SECONDS)
        except subprocess.TimeoutExpired:
            if not app.server:
                app.client.projects.ListProjects(ListProjectsRequest(page_size=1))
