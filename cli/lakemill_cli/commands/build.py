"""`build`, `test` and `freshness` start runs from a working folder."""

from pathlib import Path

import click

from lakemill.v1.batches_pb2 import TimeWindow
from lakemill.v1.manifest_pb2 import ProjectSource, Selection
from lakemill.v1.projects_pb2 import ApplyProjectRequest, ProjectSettings
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD, RUN_KIND_FRESHNESS, RUN_KIND_TEST, CreateRunRequest, RunOptions
from lakemill_cli import options, rerunning, running
from lakemill_cli.app import App, command
from lakemill_cli.arguments import WINDOW
from lakemill_cli.views import plans


@command()
@rerunning.on_save
@options.source
@options.selection
@options.building
@options.environment
@click.option("--full", is_flag=True, help="With --env: build every model, not only what differs from production.")
@click.option("--sample", type=WINDOW, help="With --env: read only this event time, such as '3 days' or START..END.")
@options.same_project
@options.run_results
@options.applying
@options.settings
def build(
    app: App,
    source: ProjectSource,
    selection: Selection,
    run_options: RunOptions,
    environment: str,
    full: bool,
    sample: TimeWindow | None,
    same_project: bool,
    run_results: Path | None,
    request: ApplyProjectRequest,
    settings: ProjectSettings,
) -> int:
    """Store DIR as a version, build and test what has changed, and wait. Ctrl-C cancels the run.

    With --select, --exclude or --var, the build is for this run alone: 'run' and schedules keep their version.

    With --env, build DIR into schemas of that environment, and leave production and its version alone.
    """
    run = CreateRunRequest(kind=RUN_KIND_BUILD, selection=selection, options=run_options, same_project=same_project)
    if environment:
        if settings.ListFields() or request != ApplyProjectRequest(name=request.name):
            raise click.UsageError("--env stores nothing, so it takes none of the options of 'apply' but --name")
        run.MergeFrom(
            CreateRunRequest(project=request.name, source=source, environment=environment, build_everything=full)
        )
        run.options.MergeFrom(RunOptions(sample=sample))
    elif sample:
        raise click.UsageError("--sample goes with --env, since production is never built from a sample")
    elif click.get_current_context().params["watch"]:
        raise click.UsageError("--watch goes with --env, so that no save reaches production")
    elif full:
        raise click.UsageError("--full goes with --env. Did you mean --full-refresh or --force?")
    elif same_project:
        raise click.UsageError("--same-project goes with --env. To move the project to this folder, pass --adopt")
    else:
        request.MergeFrom(ApplyProjectRequest(source=source, settings=settings))
        applied = app.client.apply_for(run, request)
        app.out.warn(applied.warnings)
        if applied.created or applied.version.number != applied.project.current_version:
            app.out.note(plans.headline(applied))
        app.out.note(*plans.target(applied.target), *plans.orphans(applied))
    return running.carry_out(app, lambda: running.create(app, run), run_results=run_results)


@command()
@options.source
@options.name
@options.same_project
@options.selection
@options.checking
@options.environment
@options.run_results
@click.option("--verify-refresh", is_flag=True, help="Also compare each refreshed table with what a rebuild gives.")
def test(
    app: App,
    source: ProjectSource,
    name: str,
    same_project: bool,
    selection: Selection,
    run_options: RunOptions,
    environment: str,
    run_results: Path | None,
    verify_refresh: bool,
) -> int:
    """Run the tests in DIR, those of sources too, against the tables as they are. Builds nothing."""
    run_options.verify_refresh = verify_refresh
    request = CreateRunRequest(
        kind=RUN_KIND_TEST,
        project=name,
        source=source,
        same_project=same_project,
        selection=selection,
        options=run_options,
        environment=environment,
    )
    return running.carry_out(app, lambda: running.create(app, request), run_results=run_results)


@command()
@options.source
@options.name
@options.same_project
@options.selection
def freshness(app: App, source: ProjectSource, name: str, same_project: bool, selection: Selection) -> int:
    """Check each source in DIR against its warn_after and error_after."""
    request = CreateRunRequest(
        kind=RUN_KIND_FRESHNESS, project=name, source=source, same_project=same_project, selection=selection
    )
    return running.carry_out(app, lambda: running.create(app, request))
