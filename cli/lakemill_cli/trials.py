"""A trial builds a folder's changes in a throwaway environment, compares them with production, and cleans up.

`lakemill ci` and the MCP server both make one, and each waits for its run in its own way.
"""

import os
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from lakemill.jsonform import word
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as pb
from lakemill.v1.manifest_pb2 import CHANGE_KIND_ADDED, CHANGE_KIND_REMOVED, Changes, ProjectSource
from lakemill.v1.runs_pb2 import Environment, Run
from lakemill_cli import comparing
from lakemill_cli.client import Client
from lakemill_cli.comparing import Comparison
from lakemill_cli.listing import Cell, Listing
from lakemill_cli.views import diffs
from lakemill_cli.views import runs as views


class Trial(NamedTuple):
    """This is what came of a trial."""

    run: Run
    changes: Changes
    comparisons: list[Comparison]
    kept: Environment | None
    passed: bool
    # Set if its environment could not be dropped.
    warning: str


def run_request(source: ProjectSource, environment: str | None = None) -> pb.CreateRunRequest:
    name = environment or f"ci_{source.git_commit[:8] or os.urandom(4).hex()}"
    request = pb.CreateRunRequest(kind=pb.RUN_KIND_BUILD, source=source, environment=name, fresh_environment=True)
    request.options.check_deployment = True
    return request


def conclude(
    client: Client,
    run: Run,
    changes: Changes,
    *,
    full: bool = False,
    with_diff: bool = True,
    allow_breaking: bool = False,
    keep: bool = False,
) -> Trial:
    """Judges a trial whose run has ended. Its environment is dropped if it passed."""
    passed = run.state == pb.RUN_STATE_SUCCEEDED and (allow_breaking or not changes.breaking)
    environment = next(iter(comparing.find_environments(client, run.project, run.environment)), None)
    models = _worth_comparing(run, changes, full) if with_diff else set()
    comparisons = _compare(client, environment, run, models) if environment and models else []
    kept = environment if keep or not passed else None
    warning = _drop(client, environment) if environment and not kept else ""
    return Trial(run, changes, comparisons, kept, passed, warning)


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


def _compare(client: Client, environment: Environment, run: Run, models: set[str]) -> list[Comparison]:
    run_plan = client.runs.GetRun(pb.GetRunRequest(run_id=run.id, include_sql=True)).snapshot
    keys, own = comparing.natural_keys(run_plan.steps), {Table.of(table) for table in environment.tables}
    targets = [Table.of(output.target) for step in run_plan.steps if step.model in models for output in step.outputs]
    return [
        comparing.against_production(client, environment, target.message, keys.get(target, ()))
        for target in targets
        if target in own
    ]


def _drop(client: Client, environment: Environment) -> str:
    """Returns a warning if that failed."""
    request = pb.DropEnvironmentRequest(project=environment.project, environment=environment.name)
    run = client.wait(client.runs.DropEnvironment(request).run.id, check=False)
    is_dropped = run.state == pb.RUN_STATE_SUCCEEDED
    return "" if is_dropped else f"warning: environment {environment.name} stays until it expires: {run.error}"


def checks(run: Run) -> Listing:
    def rows() -> Iterator[tuple[Cell, ...]]:
        for step in run.steps:
            yield word(pb.StepState, step.state), step.model, "", step.rows if step.HasField("rows") else None
            for test in step.tests:
                yield word(pb.Verdict, test.verdict), step.model, test.name, test.failing_rows or None

    return Listing(("result", "model", "test", "rows"), rows(), "No model differs from production.")


def report(trial: Trial) -> Iterator[str]:
    run, changes, comparisons, kept, passed, _ = trial
    yield from checks(run).lines()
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
