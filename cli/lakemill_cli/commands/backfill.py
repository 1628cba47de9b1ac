"""`backfill` computes a range of event time again."""

from datetime import datetime
from pathlib import Path

import click

from lakemill.v1.batches_pb2 import BATCH_SIZE_UNSPECIFIED, BatchSize
from lakemill.v1.manifest_pb2 import Selection
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD, CreateRunRequest, RunOptions
from lakemill_cli import options, running
from lakemill_cli.app import App, command
from lakemill_cli.arguments import EVENT_TIME, EnumWord
from lakemill_cli.folder import read_source
from lakemill_cli.profile import add_profile


@command()
@click.argument("project")
@options.selection
@click.option("--start", type=EVENT_TIME, required=True, help="The first moment of the range, such as 2026-03-01.")
@click.option("--end", type=EVENT_TIME, required=True, help="The first moment after it. Both are UTC by default.")
@click.option("--batch-size", type=EnumWord(BatchSize), help="In place of a model's own, unless it is a microbatch.")
@click.option("--atomic", is_flag=True, help="Commit all the batches and models or none.")
@options.environment
@options.checking
@options.waiting
@options.run_results
def backfill(
    app: App,
    project: str,
    selection: Selection,
    start: datetime,
    end: datetime,
    batch_size: BatchSize.ValueType | None,
    atomic: bool,
    environment: str,
    run_options: RunOptions,
    wait: bool,
    run_results: Path | None,
) -> int:
    """Compute a range of the selected incremental models of PROJECT again, and replace just that range.

    Select 'm+' to go on to its descendants: incremental ones get the same range, and tables are built as usual.

    With --env, do that to copies of production's tables. PROJECT may then be a folder, to try its edits.
    """
    if not selection.select:
        raise click.UsageError("name the models with --select, as in --select orders+")
    if run_results and not wait:
        raise click.UsageError("--run-results needs --wait")
    run_options.MergeFrom(RunOptions(backfill=True, batch_size=batch_size or BATCH_SIZE_UNSPECIFIED, atomic=atomic))
    run_options.event_time_start.FromDatetime(start)
    run_options.event_time_end.FromDatetime(end)
    request = CreateRunRequest(kind=RUN_KIND_BUILD, project=project, selection=selection, options=run_options)
    request.environment = environment
    if environment and Path(project).is_dir():
        request.project = ""
        request.source.CopyFrom(add_profile(read_source(Path(project))))
    return running.carry_out(app, lambda: running.create(app, request), wait, run_results)
