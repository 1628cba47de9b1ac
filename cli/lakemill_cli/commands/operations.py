"""`run-operation` runs one macro of a working folder."""

import click

from lakemill.v1.hooks_pb2 import Operation
from lakemill.v1.manifest_pb2 import ProjectSource
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD, CreateRunRequest
from lakemill_cli import options, running
from lakemill_cli.app import App, command
from lakemill_cli.views import runs as views
from lakemill_cli.watching import Waiter, watch


@command("run-operation")
@click.argument("macro")
@options.source
@click.option("--args", "arguments", default="", metavar="YAML", help="The macro's arguments, such as '{days: 30}'.")
@options.name
@options.same_project
def run_operation(app: App, macro: str, source: ProjectSource, arguments: str, name: str, same_project: bool) -> int:
    """Call MACRO of the project in DIR, run what it passes to run_query in one transaction, and print what it logs.

    It may do what a hook may. It stores no version, and builds no model.
    """
    request = CreateRunRequest(
        kind=RUN_KIND_BUILD,
        project=name,
        source=source,
        same_project=same_project,
        operation=Operation(macro=macro, arguments=arguments),
    )
    waiter = Waiter(app.client, app.out)
    run = waiter.wait(lambda: running.create(app, request))
    lines = (line for update in watch(app.client, run.id, app.out.note, include_logs=True) for line in update.logs)
    printed = [line.message for line in lines if line.model and line.level == "info"]
    app.out.result({"run": run, "printed": printed}, views.outcome_listing(run), [*printed, *views.outcome(run)])
    return running.exit_code(run, waiter)
