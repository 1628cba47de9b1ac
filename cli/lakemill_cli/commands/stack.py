"""These commands start, stop, show, save and restore the local stack."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from lakemill.errors import LakemillError
from lakemill.jsonform import to_json, word
from lakemill.v1.access_pb2 import GetStatusRequest, GetStatusResponse, Role
from lakemill.v1.lake_pb2 import GetAttachSqlRequest, GetStorageRequest, GetStorageResponse
from lakemill_cli.app import App, command
from lakemill_cli.listing import Listing, facts
from lakemill_cli.local_stack import LocalStack, StackState
from lakemill_cli.refusal import RefusalError


@command()
def up(app: App) -> None:
    """Start the local stack, if it is not running. Any command that needs it does the same."""
    app.server = ""
    server, stack = app.client.endpoint.address, LocalStack.of_user()
    state = stack.ensure()
    _print(app, _describe(stack, state), iter([f"The local stack is up: process {state.pid}, at {server}"]))


@command()
def down(app: App) -> None:
    """Stop the local stack. A run in progress commits what it has done, and goes on at the next start."""
    stack = LocalStack.of_user()
    if state := stack.settled_state():
        stack.stop(state.pid)
    _print(
        app, _describe(stack, None), iter(["Stopped the local stack." if state else "The local stack is not running."])
    )


@command()
def status(app: App) -> None:
    """Show whether the stack is up, with its runners, its queue and the lake's size. It never starts the stack."""
    stack = LocalStack.of_user()
    state = stack.settled_state()
    if app.server and not (state and state.server == app.server):
        data: dict[str, Any] = {"running": True, "pid": None, "server": app.server, "home": None}
    else:
        data = _describe(stack, state)
    if not (app.server or (state and state.ready)):
        _print(app, data, facts(state="starting or stopping" if state else "stopped", home=data["home"]))
        return
    app.server = data["server"]
    response = app.client.access.GetStatus(GetStatusRequest())
    storage = None
    # The rest is worth most just when the lake cannot be reached.
    with contextlib.suppress(LakemillError):
        storage = app.client.lake.GetStorage(GetStorageRequest()) if response.runners else None
    _print(
        app, {**data, **to_json(response), "storage": storage and to_json(storage)}, _status(data, response, storage)
    )


@command()
@click.argument("path", type=click.Path(path_type=Path))
def backup(app: App, path: Path) -> None:
    """Save the local stack's projects, runs and lake in the new folder PATH. Builds may go on meanwhile."""
    stack = _local_only(app)
    # The lake exists once a runner has opened it.
    app.client.lake.GetAttachSql(GetAttachSqlRequest())
    stack.back_up(path)
    app.out.result({"path": str(path)}, Listing(("path",), [(str(path),)]), [f"Saved {stack.home} in {path}."])


@command()
@click.argument("path", type=click.Path(exists=True, file_okay=False, path_type=Path))
def restore(app: App, path: Path) -> None:
    """Replace the local stack's state with the backup in PATH, and restart it. The state before is kept aside."""
    stack = _local_only(app)
    kept = str(stack.restore(path) or "")
    lines = [f"Restored {path} into {stack.home}."]
    if kept:
        lines.append(f"What was there is now in {kept}: open it as a LAKEMILL_HOME, or remove it.")
    app.out.result({"home": str(stack.home), "kept": kept}, Listing(("home", "kept"), [(str(stack.home), kept)]), lines)


def _local_only(app: App) -> LocalStack:
    stack = LocalStack.of_user()
    if app.server and not ((state := stack.settled_state()) and state.server == app.server):
        raise RefusalError(f"this is for the local stack, and {app.server} is another server: see docs/operations.md")
    return stack


def _describe(stack: LocalStack, state: StackState | None) -> dict[str, Any]:
    return {
        "running": state is not None,
        "pid": state and state.pid,
        "server": state and state.server,
        "home": str(stack.home),
        "processes": state.processes if state else {},
    }


def _print(app: App, data: dict[str, Any], prose: Iterator[str]) -> None:
    header = ("running", "pid", "server", "home")
    app.out.result(data, Listing(header, [[data[name] for name in header]]), prose)


def _status(data: dict[str, Any], response: GetStatusResponse, storage: GetStorageResponse | None) -> Iterator[str]:
    yield from facts(
        state="running",
        pid=str(data["pid"] or ""),
        server=data["server"],
        home=data["home"],
        version=response.version,
        identity=f"{response.identity} ({word(Role, response.role)})",
        runs=f"{response.running_runs} running, {response.queued_runs} queued",
        scheduled_projects=response.scheduled_projects,
        lake=storage and f"{storage.live_bytes / 1e6:,.1f} MB live, {storage.history_bytes / 1e6:,.1f} MB of history",
    )
    yield ""
    rows = (
        (x.id, ", ".join(p.name for p in x.profiles), x.busy_sessions, x.max_sessions, "yes" if x.draining else "")
        for x in response.runners
    )
    yield from Listing(("runner", "profiles", "busy", "sessions", "draining"), rows, "No runner is alive.").lines()
