"""`runs`, `show` and `logs` tell what has happened."""

import itertools
import sys
from datetime import datetime
from pathlib import Path

import click

from lakemill.jsonform import to_json
from lakemill.v1.runs_pb2 import GetRunRequest, ListLogsRequest, ListRunsRequest, RunKind, RunState
from lakemill_cli import options
from lakemill_cli.app import App, command
from lakemill_cli.arguments import COUNT, MOMENT, EnumWord, day_of
from lakemill_cli.running import write_run_results
from lakemill_cli.views import profiles, steps
from lakemill_cli.views import runs as views
from lakemill_cli.watching import watch


@command("runs")
@click.argument("project", default="")
@click.option("--model", help="Only runs with this model, and how it did in each.")
@click.option("--state", type=EnumWord(RunState))
@click.option("--kind", type=EnumWord(RunKind))
@click.option("--env", "environment", metavar="NAME", help="Only this environment. '' for production.")
@click.option("--since", type=MOMENT, help="From this time: 2026-03-31, 2026-03-31T09:00, yesterday or 6h.")
@click.option("--until", type=MOMENT, help="Up to this time.")
@click.option("--date", "day", type=MOMENT, metavar="DATE", help="Only this day: 2026-03-31, today or yesterday.")
@click.option("--limit", type=COUNT, default=20, metavar="N", help="At most this many: 20 by default, 0 for all.")
def list_runs(
    app: App, since: datetime | None, until: datetime | None, day: datetime | None, limit: int, **filters: object
) -> None:
    """List the runs of PROJECT, or of all projects, newest first."""
    if day and (since or until):
        raise click.UsageError("give --date, or --since and --until, not both")
    since, until = day_of(day) if day else (since, until)
    request = ListRunsRequest(since=since, until=until, **filters)  # type: ignore[arg-type]
    response = app.client.pages(app.client.runs.ListRuns, request, limit)
    app.out.result(response, views.runs(response.runs))
    if response.next_page_token and app.out.format != "json":
        app.out.note(f"note: these are the latest {limit}; --limit gives more")


@command()
@options.run
@click.option("--sql", is_flag=True, help="Add the SQL that was queued, and each statement that really ran.")
@click.option("--profile", is_flag=True, help="Show the costliest operators of each slow statement.")
@click.option("--model", default="", help="Only this model's step.")
@options.run_results
def show(app: App, run_id: str, sql: bool, profile: bool, model: str, run_results: Path | None) -> None:
    """Show RUN: each step's outcome and why it ran, with failures and their rows."""
    response = app.client.runs.GetRun(GetRunRequest(run_id=run_id, include_sql=sql or profile, model=model))
    run = response.run
    if sql:
        prose = itertools.chain(
            views.details(run),
            ["", "Queued:", ""],
            steps.script(response.snapshot.steps),
            ["Executed:", ""],
            steps.transcript(run),
            profiles.report(run) if profile else (),
        )
        app.out.result(response, steps.statements(run), prose)
    elif profile:
        app.out.result(response, profiles.operators(run), profiles.report(run))
    else:
        app.out.result(response, views.steps(run), views.details(run))
    if run_results:
        write_run_results(app, run_results, run.id)


@command()
@options.run
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends. JSON is then an object a line.")
def logs(app: App, run_id: str, follow: bool) -> None:
    """Print the log of RUN, with what its Python models printed."""
    if not follow:
        response = app.client.pages(app.client.runs.ListLogs, ListLogsRequest(run_id=run_id))
        app.out.result(response, views.logs(response.logs), map(views.log_line, response.logs))
        return
    for number, update in enumerate(watch(app.client, run_id, app.out.note, include_logs=True)):
        if app.out.format == "json":
            for line in update.logs:
                app.out.json(to_json(line), indent=None)
        elif app.out.format == "csv":
            views.logs(update.logs).write_csv(sys.stdout, with_header=number == 0)
        else:
            app.out.lines(map(views.log_line, update.logs))
        sys.stdout.flush()
