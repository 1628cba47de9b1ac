"""Commands that start or stop runs of stored projects."""

from pathlib import Path

import click

from lakemill.durations import parse_duration
from lakemill.v1.manifest_pb2 import Selection
from lakemill.v1.runs_pb2 import (
    RUN_KIND_BUILD,
    RUN_KIND_PRUNE,
    RUN_STATE_SUCCEEDED,
    CancelRunRequest,
    CreateRunRequest,
    MaintainRequest,
    RetryRunRequest,
    RollbackRunRequest,
    Run,
    RunOptions,
)
from lakemill_cli import options, running
from lakemill_cli.app import CHECK_FAILED, App, command
from lakemill_cli.arguments import COUNT, Parsed
from lakemill_cli.views import runs as views
from lakemill_cli.watching import ENDED, watch


@command()
@click.argument("project")
@click.option("--wait", is_flag=True, help="Wait for the run to end. Ctrl-C then cancels it.")
@options.selection
@options.building
@options.environment
@click.option("--version", type=COUNT, default=0, metavar="N", help="Run this version, not the current one.")
@options.run_results
def run(
    app: App,
    project: str,
    wait: bool,
    selection: Selection,
    run_options: RunOptions,
    environment: str,
    version: int,
    run_results: Path | None,
) -> int:
    """Queue a build of PROJECT as it was last applied."""
    if run_results and not wait:
        raise click.UsageError("--run-results needs --wait")
    request = CreateRunRequest(
        kind=RUN_KIND_BUILD,
        project=project,
        selection=selection,
        options=run_options,
        environment=environment,
        version=version,
    )
    return running.carry_out(app, lambda: running.create(app, request), wait, run_results)


@command()
@options.run
@options.waiting
def cancel(app: App, run_id: str, wait: bool) -> None:
    """Stop RUN. What it has committed stays."""
    stopped = app.client.runs.CancelRun(CancelRunRequest(run_id=run_id)).run
    if wait:
        stopped = _ended(app, stopped)
    said = views.summary(stopped) if stopped.state in ENDED else f"Asked run {stopped.id} to stop."
    app.out.result({"run": stopped}, views.runs([stopped]), [said])


@command()
@options.run
@options.waiting
@options.run_results
def retry(app: App, run_id: str, wait: bool, run_results: Path | None) -> int:
    """Run the steps of RUN that failed, were skipped or were cancelled, with the same SQL."""
    return running.carry_out(
        app, lambda: app.client.runs.RetryRun(RetryRunRequest(run_id=run_id)).run, wait, run_results
    )


@command()
@options.run
@options.waiting
def rollback(app: App, run_id: str, wait: bool) -> int:
    """Restore the tables and views that RUN changed to their state before it, in one commit."""
    return running.carry_out(app, lambda: app.client.runs.RollbackRun(RollbackRunRequest(run_id=run_id)).run, wait)


@command()
@click.argument("project")
@click.option("--dry-run", is_flag=True, help="List what would go, and drop nothing.")
@click.option("--drop-history", is_flag=True, help="Also drop the history of incremental models and snapshots.")
@options.waiting
def prune(app: App, project: str, dry_run: bool, drop_history: bool, wait: bool) -> int:
    """Drop the tables that PROJECT built for models that it no longer has. 'plan' lists them."""
    run_options = RunOptions(dry_run=dry_run, drop_history=drop_history)
    request = CreateRunRequest(kind=RUN_KIND_PRUNE, project=project, options=run_options)
    return running.carry_out(app, lambda: running.create(app, request), wait)


@command()
@click.option(
    "--older-than",
    type=Parsed("duration", parse_duration),
    help="Free the history that is older than this at once, such as 0s or 2d. Rollback and time travel end there.",
)
@options.waiting
def maintain(app: App, older_than: float | None, wait: bool) -> int:
    """Merge small files, expire old snapshots and remove unreferenced files. This is also done on a schedule."""
    queued = app.client.runs.Maintain(MaintainRequest(older_than_seconds=older_than)).runs
    runs = [_ended(app, each) if wait else each for each in queued]
    for note in (note for step in runs[-1].steps for note in step.notes):
        app.out.note(note)
    app.out.result({"runs": runs}, views.runs(runs))
    return CHECK_FAILED if wait and any(each.state != RUN_STATE_SUCCEEDED for each in runs) else 0


def _ended(app: App, queued: Run) -> Run:
    *_, last = watch(app.client, queued.id, app.out.note)
    return last.run
