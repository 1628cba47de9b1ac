"""`ci` tries a folder's changes beside production, and cleans up."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from lakemill.jsonform import word
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as pb
from lakemill.v1.manifest_pb2 import CHANGE_KIND_ADDED, CHANGE_KIND_REMOVED, Changes, ProjectSource, Selection
from lakemill.v1.runs_pb2 import Environment, Run, RunOptions
from lakemill_cli import comparing, options, running
from lakemill_cli.app import CHECK_FAILED, App, command
from lakemill_cli.comparing import Comparison
from lakemill_cli.listing import Cell, Listing
from lakemill_cli.reports import junit as junit_report
from lakemill_cli.reports import markdown as markdown_report
from lakemill_cli.views import diffs, plans
from lakemill_cli.views import runs as views
from lakemill_cli.watching import Waiter, watch

_FILE = click.Path(dir_okay=False, path_type=Path)


@command()
@options.source
@options.name
@options.same_project
@options.selection
@options.checking
@click.option("--full", is_flag=True, help="Build every model, not only what differs from production.")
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
    request = pb.CreateRunRequest(
        kind=pb.RUN_KIND_BUILD,
        project=name,
        source=source,
        same_project=same_project,
        selection=selection,
        options=run_options,
        environment=name_of_env or f"ci_{source.git_commit[:8] or os.urandom(4).hex()}",
        build_everything=full,
        fresh_environment=True,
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
    status = running.exit_code(run, waiter) or (CHECK_FAILED if changes.breaking and not allow_breaking else 0)
    environment = next(iter(comparing.find_environments(app.client, run.project, run.environment)), None)
    models = _worth_comparing(run, changes, full) if with_diff and not waiter.interrupted else set()
    comparisons = _compare(app, environment, run, models) if environment and models else []
    kept = environment if status or keep else None
    if environment and not kept:
        _drop(app, environment)

    data = {"run": run, "passed": not status, "changes": changes, "diffs": [x.to_json() for x in comparisons]}
    prose = _report(run, changes, comparisons, kept, passed=not status)
    app.out.result({**data, "kept_environment": kept}, _checks(run), prose)
    if junit:
        running.write_report(junit, junit_report.render(run, [] if allow_breaking else changes.breaking))
    if markdown:
        running.write_report(markdown, markdown_report.render(run, changes, comparisons, passed=not status))
    if run_results:
        running.write_run_results(app, run_results, run.id)
    return status


def _worth_comparing(run: Run, changes: Changes, full: bool) -> set[str]:
    """Returns the models that were built and that production has a table for."""
    models = {step.model for step in run.steps if step.state in (pb.STEP_STATE_BUILT, pb.STEP_STATE_UNCHANGED)}
    if full:
        # A model that the change does not reach would differ only because production's table is older.
        downstream = {each.model for each in changes.downstream if each.project == run.project}
        models &= downstream | {each.model for each in changes.models if each.affects_rows}
    vacated = {Table.of(each.target) for each in changes.models if each.kind == CHANGE_KIND_REMOVED}
    return models - {
        x.model for x in changes.models if x.kind == CHANGE_KIND_ADDED and Table.of(x.target) not in vacated
    }


def _compare(app: App, environment: Environment, run: Run, models: set[str]) -> list[Comparison]:
    run_plan = app.client.runs.GetRun(pb.GetRunRequest(run_id=run.id, include_sql=True)).snapshot
    keys, own = comparing.natural_keys(run_plan.steps), {Table.of(table) for table in environment.tables}
    targets = [Table.of(output.target) for step in run_plan.steps if step.model in models for output in step.outputs]
    return [
        comparing.against_production(app.client, environment, target.message, keys.get(target, ()))
        for target in targets
        if target in own
    ]


def _drop(app: App, environment: Environment) -> None:
    request = pb.DropEnvironmentRequest(project=environment.project, environment=environment.name)
    *_, last = watch(app.client, app.client.runs.DropEnvironment(request).run.id, app.out.note)
    if last.run.state != pb.RUN_STATE_SUCCEEDED:
        app.out.note(f"warning: environment {environment.name} stays until it expires: {last.run.error}")


def _checks(run: Run) -> Listing:
    def rows() -> Iterator[tuple[Cell, ...]]:
        for step in run.steps:
            yield word(pb.StepState, step.state), step.model, "", step.rows if step.HasField("rows") else None
            for test in step.tests:
                yield word(pb.Verdict, test.verdict), step.model, test.name, test.failing_rows or None

    return Listing(("result", "model", "test", "rows"), rows(), "No model differs from production.")


def _report(
    run: Run, changes: Changes, comparisons: list[Comparison], kept: Environment | None, passed: bool
) -> Iterator[str]:
    yield from _checks(run).lines()
    yield from views.problems(run)
    if comparisons:
        yield from ("", *diffs.report(comparisons), "")
    yield from (f"breaking: {each.message}" for each in changes.breaking)
    yield views.summary(run)
    if not passed and run.state == pb.RUN_STATE_SUCCEEDED:
        yield "failed: the change breaks its readers. Once they are ready for it, add --allow-breaking"
    if kept:
        yield f"Kept environment {kept.name}: production's schema S is {kept.schema_prefix}S there."
        for table in kept.tables[:1]:
            yield f"  lakemill query {shlex.quote(f'select * from {Table.of(table).sql} limit 10')}"
        yield f"  lakemill diff production {kept.name} --project {kept.project}"
        yield f"  lakemill env drop {kept.project} {kept.name}"
