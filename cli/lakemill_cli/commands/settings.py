"""These commands change a stored project without making a version."""

import sys

import click

from lakemill.v1.projects_pb2 import DeleteProjectRequest, ProjectSettings, UpdateProjectRequest
from lakemill_cli import options
from lakemill_cli.app import App, command
from lakemill_cli.views import projects as views


@command()
@click.argument("project")
@options.settings
@click.option("--share-with", multiple=True, metavar="IDENTITY", help="Let this identity see the project.")
@click.option("--unshare-with", multiple=True, metavar="IDENTITY", help="Take that back.")
def configure(
    app: App, project: str, settings: ProjectSettings, share_with: tuple[str, ...], unshare_with: tuple[str, ...]
) -> None:
    """Change the settings of PROJECT that are given, and keep the rest."""
    _update(
        app, UpdateProjectRequest(project=project, settings=settings, share_with=share_with, unshare_with=unshare_with)
    )


@command()
@click.argument("project")
def pause(app: App, project: str) -> None:
    """Start no scheduled runs of PROJECT until 'resume'. It can still be run by hand."""
    _update(app, UpdateProjectRequest(project=project, settings=ProjectSettings(enabled=False)))


@command()
@click.argument("project")
def resume(app: App, project: str) -> None:
    """Start scheduled runs of PROJECT again."""
    _update(app, UpdateProjectRequest(project=project, settings=ProjectSettings(enabled=True)))


@command()
@click.argument("project")
@click.argument("name")
def rename(app: App, project: str, name: str) -> None:
    """Give PROJECT a new name. It keeps its history and its tables."""
    _update(app, UpdateProjectRequest(project=project, name=name))


@command()
@click.argument("project")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. It asks only on a terminal.")
def delete(app: App, project: str, yes: bool) -> None:
    """Remove PROJECT with its versions and runs. Its tables stay in the lake."""
    if not yes and sys.stdin.isatty():
        click.confirm(f"Remove {project} with its versions and runs? Its tables stay.", abort=True, err=True)
    response = app.client.projects.DeleteProject(DeleteProjectRequest(project=project))
    said = f"Removed {response.project.slug}. Its tables stay in the lake."
    app.out.result(response, views.projects([response.project]), [said])


def _update(app: App, request: UpdateProjectRequest) -> None:
    response = app.client.projects.UpdateProject(request)
    app.out.result(response, views.projects([response.project]), views.overview(response.project))
