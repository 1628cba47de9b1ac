"""`ci` tries a folder's changes beside production, and cleans up."""

from pathlib import Path

import click

from lakemill.v1.manifest_pb2 import Changes, ProjectSource, Selection
from lakemill.v1.runs_pb2 import CreateRunRequest, Run, RunOptions
from lakemill_cli import options, running, trials
from lakemill_cli.app import CHECK_FAILED, App, command
from lakemill_cli.reports import junit as junit_report
from lakemill_cli.reports import markdown as markdown_report
from lakemill_cli.views import plans
from lakemill_cli.watching import Waiter

_FILE = click.Path(dir_okay=False, path_type=Path)


@command()
@options.source
@options.name
@options.same_project
@options.selection
@options.checking
@click.option("--full", is_flag=True, help="Build every model, not only what differs from production.")
@click.option("--full-refresh", is_flag=True, help="Try what `build --full-refresh` will do to incremental models.")
@click.option("--diff/--no-diff", "with_diff", default=True, help="Compare changed tables with production's.")
@click.option("--allow-breaking", is_flag=True, help="Pass although a contract breaks.")
@click.option("--keep", is_flag=True, help="Keep the environment after a success too.")
@click.option("--env", "name_of_env", metavar="NAME", help="Name the environment, in place of ci_<git commit>.")
@click.option("--junit", type=_FILE, help="Write JUnit XML to this file.")
@click.option("--markdown", type=_FILE, help="Write a summary for a pull request to this file.")
@options.run_results
def ci(
    app: App,
    source: ProjectSource,
    name: str,
    same_project: bool,
    selection: Selection,
    run_options: RunOptions,
    full: bool,
    full_refresh: bool,
    with_diff: bool,
    allow_breaking: bool,
    keep: bool,
    name_of_env: str | None,
    junit: Path | None,
    markdown: Path | None,
    run_results: Path | None,
) -> int:
    """Build and test what DIR changes in a throwaway environment, and compare it with production.

    The environment is dropped after a success, and kept after a failure. Production is never written.
    """
    run_options.full_refresh = full_refresh
    request = trials.run_request(source, name_of_env)
    request.MergeFrom(
        CreateRunRequest(
            project=name, same_project=same_project, selection=selection, options=run_options, build_everything=full
        )
    )
    changes = Changes()

    def queue() -> Run:
        response = app.client.create_run(request)
        app.out.warn(response.warnings)
        app.out.note(*plans.target(response.target))
        changes.CopyFrom(response.changes)
        return response.run

    waiter = Waiter(app.client, app.out)
    run = waiter.wait(queue)
    with_diff = with_diff and not waiter.interrupted
    trial = trials.conclude(
        app.client, run, changes, full=full, with_diff=with_diff, allow_breaking=allow_breaking, keep=keep
    )
    app.out.note(*filter(None, [trial.warning]))
    data = {"run": run, "passed": trial.passed, "changes": changes, "diffs": [x.to_json() for x in trial.comparisons]}
    app.out.result({**data, "kept_environment": trial.kept}, trials.checks(run), trials.report(trial))
    if junit:
        running.write_report(junit, junit_report.render(run, [] if allow_breaking else changes.breaking))
    if markdown:
        running.write_report(markdown, markdown_report.render(run, changes, trial.comparisons, passed=trial.passed))
    if run_results:
        running.write_run_results(app, run_results, run.id)
    return running.exit_code(run, waiter) or (0 if trial.passed else CHECK_FAILED)
