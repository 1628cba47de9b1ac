"""Writes a step's tables, unless their rows are at hand: in an environment that has built them, or in place."""

from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.refresh_pb2 import REFRESH_WAY_NONE, RefreshRecord
from lakemill_runner.session import added_columns, copies
from lakemill_runner.session.kinds import StepRun, module_of
from lakemill_runner.session.refresh.table_refresh import TableRefresh
from lakemill_runner.session.refresh.workspace import Workspace


def write(space: Workspace, run: StepRun) -> bool:
    """Says whether it replaced the step's tables."""
    request, outcome, added = run.request, run.work.outcome, run.request.added_columns
    if copies.promote(run):
        earlier = request.promotion.refresh if outcome.wrote else added.inputs.record
    elif request.HasField("added_columns") and added_columns.is_unaffected(space, run):
        outcome.is_unaffected, earlier = True, added.inputs.record
        if added.HasField("original"):
            copies.replace_by(run, original := Table.of(added.original), added.inputs.sources[0].since)
            run.work.note(f"copied from {original}, since it reads none of the new columns")
    else:
        return bool(module_of(kind_of(run.step)).write(run))
    if not outcome.wrote:
        outcome.refresh.way = REFRESH_WAY_NONE
    _keep_prepared(space, run, earlier)
    return outcome.wrote


def _keep_prepared(space: Workspace, run: StepRun, earlier: RefreshRecord) -> None:
    """Lets the next run refresh the table, if it could have done so after the build that computed these rows."""
    outcome, record = run.work.outcome, run.work.outcome.refresh_record
    record.SetInParent()
    # States are not copied, and fit only their own recipe. Without them, the next build prepares the table anew.
    keeps_states = not outcome.wrote and earlier.signature == run.request.refresh.recipe.signature
    if earlier.signature and run.request.HasField("refresh") and (keeps_states or not earlier.states):
        record.MergeFrom(
            RefreshRecord(folding=earlier.folding, states=earlier.states, rebuild_seconds=earlier.rebuild_seconds)
        )
        TableRefresh.of(space, run).sign()
