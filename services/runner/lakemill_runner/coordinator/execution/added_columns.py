"""Spots a step whose inputs may only have gained columns, for its session to check. Nothing here does any I/O."""

from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.refresh_pb2 import RefreshSource, RefreshTask
from lakemill.v1.reuse_pb2 import AddedColumns
from lakemill.v1.session_pb2 import RunStep
from lakemill.v1.step_pb2 import REFRESH_MODE_FULL, Step
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.changes import Cause, Reason, placed_hash
from lakemill_common.refreshing import obstacle_to_slices
from lakemill_runner.coordinator.execution import refreshing
from lakemill_runner.coordinator.execution.lake_view import LakeView, targets_of


def has_gained(step: Step, before: BuildRecord) -> bool:
    """Whether a write of the step adds columns. Where they were not counted, any edit may."""
    if step.column_count and before.column_count:
        return step.column_count > before.column_count
    return before.hash not in ("", placed_hash(step))


def ask_for_check(request: RunStep, reason: Reason, lake: LakeView) -> None:
    step = request.step
    changed = lake.records.get(reason.table) if reason.cause is Cause.INPUT_CHANGED and reason.table else None
    if not (changed and changed.gained_columns and _may_stay(request)):
        return
    [record] = lake.records_of(step)
    if not (record and lake.only_inputs_changed(step, record)) or lake.batches_due(step, record):
        return
    try:
        sources = refreshing.sources_of(step, lake)
    except refreshing.NoRefreshError:
        return
    in_order = []
    for source in sources:
        if not _date(source, record, lake):
            return
        if source.is_written or source.changes or source.created > source.since:
            if not ((parent := lake.records.get(Table.of(source.name))) and parent.gained_columns):
                return
            in_order += [source.name] if parent.stores_in_order and step.reads_in_order else []
    # The query of an increment may read the step's own table.
    sources.append(RefreshSource(name=targets_of(step)[0].message))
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
