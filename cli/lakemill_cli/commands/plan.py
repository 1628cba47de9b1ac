"""`plan`, `compile` and `apply` check, print and store a folder without running it."""

import click

from lakemill.kinds import kind_of
from lakemill.v1.manifest_pb2 import ProjectSource, Selection
from lakemill.v1.projects_pb2 import ApplyProjectRequest, ApplyProjectResponse, CompileProjectRequest, ProjectSettings
from lakemill_cli import options, rerunning
from lakemill_cli.app import REFUSED, App, command
from lakemill_cli.text import counted
from lakemill_cli.views import plans, steps
from lakemill_cli.views.diagnostics import described


@command()
@rerunning.on_save
@options.source
@options.applying
@options.settings
@click.option("--explain-refresh", is_flag=True, help="Say whether each table can be refreshed, even of over 100.")
def plan(
    app: App, source: ProjectSource, request: ApplyProjectRequest, settings: ProjectSettings, explain_refresh: bool
) -> int:
    """Check DIR against the lake, and show the order of execution, what changed and every error. Writes nothing."""
    request.validate_only, request.explain_refresh = True, explain_refresh
    response = send(app, request, source, settings)
    app.out.result(response, plans.order(response), plans.plan(response))
    if not response.errors:
        return 0
    app.out.note(*described(response.errors), f"error: the project has {counted(len(response.errors), 'error')}")
    return REFUSED


@command("compile")
@options.source
@options.name
@click.option("--default-schema", help="The schema of models that name none.")
@options.selection
def compile_sql(app: App, source: ProjectSource, name: str, default_schema: str | None, selection: Selection) -> None:
    """Print the SQL of the models in DIR and of their tests, with templates rendered. Writes nothing.

    When one model is selected, all but its query is in comments, so the output can be piped to 'query -'.
    """
    request = CompileProjectRequest(source=source, name=name, default_schema=default_schema, selection=selection)
    response = app.client.with_wanted_env(app.client.projects.CompileProject, request)
    app.out.warn(response.warnings)
    models = [step for step in response.steps if kind_of(step).owns_tables]
    only = models[0] if len(models) == 1 and selection.select else None
    app.out.result(response, steps.compiled(response.steps), steps.script(response.steps, only))


@command()
@options.source
@options.applying
@options.settings
def apply(app: App, source: ProjectSource, request: ApplyProjectRequest, settings: ProjectSettings) -> None:
    """Store DIR as a new version of its project, unless nothing has changed. Settings and variables are kept."""
    response = send(app, request, source, settings)
    app.out.result(response, plans.changed_models(response.changes), plans.applied(response))


def send(
    app: App, request: ApplyProjectRequest, source: ProjectSource, settings: ProjectSettings
) -> ApplyProjectResponse:
    request.source.CopyFrom(source)
    request.settings.CopyFrom(settings)
    response = app.client.with_wanted_env(app.client.projects.ApplyProject, request)
    app.out.warn(response.warnings)
    return response
