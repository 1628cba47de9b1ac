"""`env list` and `env drop` manage a project's environments."""

import click

from lakemill.v1.runs_pb2 import DropEnvironmentRequest, ListEnvironmentsRequest
from lakemill_cli import options, running
from lakemill_cli.app import App, command
from lakemill_cli.listing import Listing


@command("list")
@click.argument("project", default="")
def list_environments(app: App, project: str) -> None:
    """List the environments of PROJECT, or of all projects."""
    response = app.client.pages(app.client.runs.ListEnvironments, ListEnvironmentsRequest(project=project))
    rows = (
        (x.project, x.name, x.schema_prefix, len(x.tables), x.update_time, x.expire_time, x.sample)
        for x in response.environments
    )
    header = ("project", "name", "schema_prefix", "tables", "updated", "expires", "sample")
    app.out.result(response, Listing(header, rows, "No environments. 'lakemill build --env NAME' makes one."))


@command()
@click.argument("project")
@click.argument("name")
@options.waiting
def drop(app: App, project: str, name: str, wait: bool) -> int:
    """Drop the environment NAME of PROJECT, with its tables."""
    request = DropEnvironmentRequest(project=project, environment=name)
    return running.carry_out(app, lambda: app.client.runs.DropEnvironment(request).run, wait)


env = click.Group("env", [list_environments, drop], help="List and drop the environments that 'build --env' makes.")
