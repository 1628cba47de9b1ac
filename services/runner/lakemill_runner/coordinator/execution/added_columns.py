"""Spots a step whose inputs may only have gained columns, for its session to check. Nothing here does any I/O."""

import contextlib

from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.refresh_pb2 import RefreshSource, RefreshTask
from lakemill.v1.reuse_pb2 import AddedColumns
from lakemill.v1.session_pb2 import RunStep
from lakemill.v1.step_pb2 import REFRESH_MODE_FULL, Step
from lakemill.v1.workers_pb2 import Assignment, BuildRecord
from lakemill_common.changes import Cause, Reason, placed_hash
from lakemill_common.refreshing import obstacle_to_slices
from lakemill_runner.coordinator.execution import refreshing, starting
from lakemill_runner.coordinator.execution.lake_view import LakeView


def has_gained(step: Step, before: BuildRecord) -> bool:
    """Whether a write of the step adds columns. Where they were not counted, any edit may."""
    if step.column_count and before.column_count:
        return step.column_count > before.column_count
    return before.hash not in ("", placed_hash(step))


def ask_for_check(request: RunStep, reason: Reason, lake: LakeView, assignment: Assignment) -> None:
    with contextlib.suppress(refreshing.NoRefreshError):
        _against_own_past(request, reason, lake)
        if reason.cause not in (Cause.FORCE, Cause.FULL_REFRESH) and not request.HasField("added_columns"):
            _against_production(request, lake, assignment)


def _against_production(request: RunStep, lake: LakeView, assignment: Assignment) -> None:
    """An environment may copy the table that production has made from the inputs without their new columns."""
    step, run_plan = request.step, assignment.snapshot
    if not (step.placed_hash and kind_of(step).is_refreshable and _may_stay(request)) or step.sample:
        return
    for record in starting.production_records(step, lake, assignment):
        built = (record.hash, dict(record.setup.settings), record.stores_in_order)
        if built != (step.hash, dict(run_plan.setup.settings), step.stores_in_order):
            return
        sources = refreshing.sources_of(step, lake)
        for source in sources:
            source.since = max(record.commit_snapshot, record.read_snapshot)
        _ask(request, sources, record, lake)
        request.added_columns.MergeFrom(AddedColumns(original=record.target, schema_prefix=run_plan.schema_prefix))


def _against_own_past(request: RunStep, reason: Reason, lake: LakeView) -> None:
    step = request.step
    changed = lake.records.get(reason.table) if reason.cause is Cause.INPUT_CHANGED and reason.table else None
    if not (changed and changed.gained_columns and _may_stay(request)):
        return
    [record] = lake.records_of(step)
    if not (record and lake.only_inputs_changed(step, record)) or lake.batches_due(step, record):
        return
    # An ORDER BY further up may be new, and the rows were then stored in any order.
    if step.stores_in_order and not record.stores_in_order:
        return
    for source in (sources := refreshing.sources_of(step, lake)):
        if not _date(source, record, lake):
            return
        is_changed = source.is_written or source.changes or source.created > source.since
        if is_changed and not _record_of(source, lake).gained_columns:
            return
    # The query of an increment may read the step's own table.
    _ask(request, [*sources, RefreshSource(name=record.target)], record, lake)


def _record_of(source: RefreshSource, lake: LakeView) -> BuildRecord:
    return lake.records.get(Table.of(source.name), BuildRecord())


def _ask(request: RunStep, sources: list[RefreshSource], record: BuildRecord, lake: LakeView) -> None:
    in_order = [x.name for x in sources if request.step.reads_in_order and _record_of(x, lake).stores_in_order]
    inputs = RefreshTask(sources=sources, record=record.refresh, snapshot=lake.snapshot)
    request.added_columns.CopyFrom(AddedColumns(inputs=inputs, in_order=in_order, read_snapshot=record.read_snapshot))


def _may_stay(request: RunStep) -> bool:
    """Whether the step would be skipped if its inputs had not changed, and its queries show all that it reads."""
    step, kind = request.step, kind_of(request.step)
    if request.moves or request.starting_copies or request.HasField("slice") or step.refresh_mode == REFRESH_MODE_FULL:
        return False
    is_kept_up = kind.is_refreshable or (kind.holds_history and not (kind.keeps_versions or request.full_refresh))
    return is_kept_up and bool(step.sql) and not (step.deferred or obstacle_to_slices(step))


def _date(source: RefreshSource, record: BuildRecord, lake: LakeView) -> bool:
    """Fills in the lake snapshot at which the last build saw the source, and says whether there is one."""
    if not (found := lake.objects.get(table := Table.of(source.name))) or table in lake.renamed:
        return False
    # A group commits before it overwrites what it has read. So what it wrote of the source, the build has seen.
    source.since = max(record.commit_snapshot, record.read_snapshot)
    source.changes.extend(moment for moment in found.changes if moment > source.since)
    return not any(record.read_snapshot < moment < source.since for moment in (found.created, *found.changes))
