"""These commands read stored projects."""

import itertools
from pathlib import Path
from urllib.parse import quote

import click

from lakemill.v1 import projects_pb2 as pb
from lakemill.v1.runs_pb2 import RunState
from lakemill_cli.app import App, command
from lakemill_cli.arguments import COUNT, EnumWord
from lakemill_cli.listing import Listing, shown
from lakemill_cli.running import write_report
from lakemill_cli.views import plans
from lakemill_cli.views import projects as views
from lakemill_cli.views.lineage import Graph

_version = click.option("--version", type=COUNT, default=0, metavar="N", help="This version, not the current one.")


@command("list")
@click.option("--search", "text", help="Part of the name or the description.")
@click.option("--state", "last_run_state", type=EnumWord(RunState), help="The state of the last run.")
@click.option("--source", metavar="SCHEMA[.TABLE]", help="Only projects that read this.")
@click.option("--output", metavar="SCHEMA[.TABLE]", help="Only projects that write this.")
def list_projects(app: App, text: str, last_run_state: RunState.ValueType, source: str, output: str) -> None:
    """List projects, with their last run and their schedule."""
    request = pb.ListProjectsRequest(text=text, last_run_state=last_run_state, source=source, output=output)
    response = app.client.pages(app.client.projects.ListProjects, request)
    app.out.result(response, views.projects(response.projects))


@command()
@click.argument("project")
@_version
@click.option("--model", default="", help="Only this model, with its columns and SQL.")
@click.option("--include-sql", is_flag=True, help="In JSON, add every model's SQL and the project's files.")
@click.option("--include-ast", is_flag=True, help="Add DuckDB's whole syntax tree of each model.")
def get(app: App, project: str, version: int, model: str, include_sql: bool, include_ast: bool) -> None:
    """Show PROJECT and the models of one of its versions."""
    view = pb.MODEL_VIEW_FULL if model or include_sql else pb.MODEL_VIEW_BASIC
    request = pb.GetProjectRequest(project=project, version=version, view=view, include_ast=include_ast, model=model)
    response = app.client.projects.GetProject(request)
    app.out.warn(response.warnings)
    prose = views.model_details(response.models[0]) if model else views.details(response)
    app.out.result(response, views.models(response), prose)


@command()
@click.argument("project")
@click.option("--compare", type=(COUNT, COUNT), metavar="BEFORE AFTER", help="Show how two versions differ.")
@click.option("--limit", type=COUNT, default=50, metavar="N", help="At most this many: 50 by default, 0 for all.")
def versions(app: App, project: str, compare: tuple[int, int] | None, limit: int) -> None:
    """List the versions of PROJECT, newest first."""
    if compare:
        request = pb.CompareVersionsRequest(project=project, before=compare[0], after=compare[1])
        compared = app.client.projects.CompareVersions(request)
        patches = (f"\n{file.unified_diff.rstrip()}" for file in compared.files)
        prose = itertools.chain(plans.changed_models(compared.changes).lines(), patches)
        app.out.result(compared, plans.changed_models(compared.changes), prose)
        return
    response = app.client.pages(app.client.projects.ListVersions, pb.ListVersionsRequest(project=project), limit)
    app.out.result(response, views.versions(response.versions))
    if response.next_page_token and app.out.format != "json":
        app.out.note(f"note: these are the latest {limit}; --limit gives more")


@command(formats=("table", "json", "csv", "mermaid"))
@click.option("--project", help="Only this project.")
@click.option("--source-table", metavar="[SCHEMA.]TABLE", help="What lies downstream of this table, in any project.")
@click.option("--column", metavar="SCHEMA.TABLE.COLUMN", help="Where this column comes from, and what it feeds.")
@click.option("--run", "run_id", metavar="RUN", help="As of the version that this run used.")
@_version
def lineage(app: App, project: str, source_table: str, column: str, run_id: str, version: int) -> None:
    """Show what feeds what: as a tree, as a CSV of edges, or with --format mermaid as a diagram."""
    run_id = run_id and app.client.run_id(run_id)
    request = pb.GetLineageRequest(
        project=project, source_table=source_table, column=column, run_id=run_id, version=version
    )
    response = app.client.projects.GetLineage(request)
    app.out.warn(response.columns.warnings)
    graph = Graph.of_columns(response.columns) if column else Graph.of_models(response.models, source_table)
    app.out.result(response, graph.listing(), graph.mermaid() if app.out.format == "mermaid" else graph.tree())


@command()
@click.argument("project")
@_version
@click.option("--model", default="", help="Only this model's.")
@click.option(
    "--output", "-o", type=click.Path(file_okay=False, path_type=Path), help="Write a file for each into this folder."
)
def contracts(app: App, project: str, version: int, model: str, output: Path | None) -> None:
    """Print the contract of each table of PROJECT, as Open Data Contract Standard YAML."""
    response = app.client.projects.ListContracts(pb.ListContractsRequest(project=project, version=version, model=model))
    rows = [(each.model, each.table, each.layer, each.owner, each.enforced) for each in response.contracts]
    listing = Listing(("model", "table", "layer", "owner", "enforced"), rows)
    if not output:
        app.out.result(response, listing, (f"---\n{each.yaml.rstrip()}" for each in response.contracts))
        return
    for each in response.contracts:
        # Quoted, so that a table's name cannot lead out of the folder.
        write_report(output / f"{quote(shown(each.table), safe='')}.odcs.yaml", each.yaml)
    app.out.result(response, listing)
