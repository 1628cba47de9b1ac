"""Tells a session what it needs to refresh a table: what the table reads, and since when. Nothing here does any I/O."""

import copy
from collections.abc import Iterable

from lakemill.kinds import kind_of, materialized_as
from lakemill.tables import Table
from lakemill.v1.refresh_pb2 import RefreshSource, RefreshTask
from lakemill.v1.session_pb2 import LakeObject, RunStep
from lakemill.v1.step_pb2 import REFRESH_MODE_INCREMENTAL, Step
from lakemill.v1.workers_pb2 import Assignment, BuildRecord
from lakemill_common.refreshing import obstacle_to_slices, refresh_obstacle
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.names import state_table


class NoRefreshError(Exception):
    """Says why a table is rebuilt with no thought of a refresh, now or next time."""


def ask_for_refresh(step: Step, request: RunStep, may_refresh: bool, lake: LakeView, assignment: Assignment) -> str:
    """Returns why the table will not be refreshed, if that is known before the step runs."""
    [record] = lake.records_of(step)
    # A refresh is worked out with DuckDB's usual types and operators, which a time zone leaves as they are.
    if others := sorted(assignment.snapshot.setup.settings.keys() - {"timezone"}):
        return f"the project sets `{others[0]}`"
    try:
        request.refresh.CopyFrom(_task(step, lake, may_refresh, assignment.snapshot.steps))
    except NoRefreshError as error:
        return str(error)
    if not (record and request.refresh.HasField("record")):
        return "the table or an input was also written by others"
    request.proven_tests.extend(record.passed_tests)
    return ""


def _task(step: Step, lake: LakeView, may_refresh: bool, steps: Iterable[Step]) -> RefreshTask:
    """Without `may_refresh` the step does all its work, and prepares for the next run. Raises NoRefreshError.

    All the work of a view is that of its tests.
    """
    if obstacle := obstacle_to_slices(step) if kind_of(step).is_view else refresh_obstacle(step):
        raise NoRefreshError(obstacle)
    if _is_small(step, lake):
        raise NoRefreshError("its inputs are small")
    made = RefreshTask(sources=sources_of(step, lake), snapshot=lake.snapshot)
    [record] = lake.records_of(step)
    dated = copy.deepcopy(made)
    if may_refresh and record and all(_date(source, record, lake) or source.is_view for source in dated.sources):
        made = dated
        made.record.CopyFrom(record.refresh)
        made.has_readers = any(step.model in each.after for each in steps)
    return made


def stored_states(step: Step, lake: LakeView) -> list[LakeObject]:
    records = (record for record in lake.records_of(step) if record)
    tables = (state_table(Table.of(x.target), number) for x in records for number in range(len(x.refresh.states)))
    return [lake.objects[table] for table in tables if table in lake.objects]


def needs_commit_first(step: Step, lake: LakeView) -> bool:
    """Whether the step could be refreshed from changes that only the lake's feed will know, once they commit."""
    record = lake.records_of(step)[0] if kind_of(step).is_refreshable else None
    if not (record and record.refresh.signature):
        return False
    try:
        written = [source for source in sources_of(step, lake) if source.is_written and not source.is_view]
    except NoRefreshError:
        return False
    # A small table is simply compared with what it was.
    for source in (each for each in written if not lake.history(Table.of(each.name)).is_small):
        parent = lake.records.get(Table.of(source.name), BuildRecord())
        kind = materialized_as(parent.materialization)
        if kind.holds_history or not kind.stores_rows or (_date(source, record, lake) and source.changes):
            return True
    return False


def _is_small(step: Step, lake: LakeView) -> bool:
    [record] = lake.records_of(step)
    is_prepared = bool(record and record.refresh.signature) and not kind_of(step).is_view
    return step.refresh_mode != REFRESH_MODE_INCREMENTAL and not is_prepared and lake.reads_little(step)


def sources_of(step: Step, lake: LakeView) -> list[RefreshSource]:
    sources, waiting = {}, list(step.inputs)
    for name in waiting:
        if (table := Table.of(name)) in sources:
            continue
        if doubt := lake.history(table).doubt:
            raise NoRefreshError(str(doubt))
        record, found, is_written = lake.records.get(table), lake.objects.get(table, LakeObject()), lake.wrote(table)
        if is_written and table in lake.hook_tables:
            raise NoRefreshError(f"a hook has just written {table}")
        is_view = materialized_as(record.materialization).is_view if is_written and record else found.is_view
        if is_view and record:
            if record.volatility:
                raise NoRefreshError(f"it reads the view {table}, which {record.volatility}")
            waiting += record.inputs
        sources[table] = RefreshSource(name=name, is_view=is_view, created=found.created, is_written=is_written)
    return list(sources.values())


def _date(source: RefreshSource, record: BuildRecord, lake: LakeView) -> bool:
    """Fills in the lake snapshot at which the source was as the last build saw it, and says whether there is one."""
    if not (found := lake.objects.get(table := Table.of(source.name))) or table in lake.renamed:
        return False
    read, committed = record.read_snapshot, record.commit_snapshot
    moments = {found.created, *found.changes}
    if committed > read and table in map(Table.of, record.refresh.written_with):
        # The build saw its own transaction's writes, and not those that others committed in the meantime.
        source.since, is_known = committed, not any(read < moment < committed for moment in moments)
    else:
        source.since, is_known = read, committed <= read or committed not in moments
    source.readers_seconds = lake.readers_seconds[table.sql]
    source.changes.extend(moment for moment in found.changes if moment > source.since)
    return is_known and not (source.changes and source.since <= lake.readable_after)
