"""Writes a step's tables, unless their rows are at hand: in an environment that has built them, or in place."""

from lakemill.kinds import kind_of
from lakemill.v1.refresh_pb2 import REFRESH_WAY_NONE, RefreshRecord
from lakemill_runner.session import added_columns, copies
from lakemill_runner.session.kinds import StepRun, module_of
from lakemill_runner.session.refresh.job import Job
from lakemill_runner.session.refresh.workspace import Workspace


def write(space: Workspace, run: StepRun) -> bool:
    """Says whether it replaced the step's tables."""
    request = run.request
    if copies.promote(run):
        # The environment's states stay behind, and a table that had some is prepared by its next build.
        _keep_prepared(space, run, None if request.promotion.refresh.states else request.promotion.refresh)
        return True
    if added_columns.is_unaffected(space, run):
        run.work.outcome.refresh.way = REFRESH_WAY_NONE
        earlier = request.added_columns.inputs.record
        fits = not earlier.states or earlier.signature == request.refresh.recipe.signature
        _keep_prepared(space, run, earlier if fits else None)
        return False
    return bool(module_of(kind_of(run.step)).write(run))


def _keep_prepared(space: Workspace, run: StepRun, earlier: RefreshRecord | None) -> None:
    """Lets the next run refresh the table, if it could have done so after the build that computed these rows."""
    record = run.work.outcome.refresh_record
    record.SetInParent()
    if earlier and earlier.signature and run.request.HasField("refresh"):
        record.MergeFrom(
            RefreshRecord(folding=earlier.folding, states=earlier.states, rebuild_seconds=earlier.rebuild_seconds)
        )
        Job.of(space, run).sign()
