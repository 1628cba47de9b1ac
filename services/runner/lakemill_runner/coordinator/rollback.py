"""The run that undoes another, in one commit."""

import graphlib
from collections.abc import Iterable, Mapping

from lakemill.kinds import materialized_as
from lakemill.tables import Table
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.session_pb2 import LakeObject, LakeState, LookBack, Restore
from lakemill.v1.workers_pb2 import BuildRecord, Commit
from lakemill_runner.coordinator.context import RunContext
from lakemill_runner.coordinator.execution import records
from lakemill_runner.coordinator.results import stage, started
from lakemill_runner.coordinator.sessions.handles import Session
from lakemill_runner.faults import refusal


async def roll_back(context: RunContext, session: Session) -> None:
    if context.assignment.run.steps and all(
        step.state == runs.STEP_STATE_BUILT for step in context.assignment.run.steps
    ):
        return  # An earlier attempt committed it.
    undo = context.assignment.undo
    first = min(commit.snapshot for commit in undo)
    # One further back, to learn whether the state before the run can still be read.
    transaction = await context.begin(session, changes_after=first - 2)
    if transaction.lake.readable_after >= first - 1:
        raise refusal("cannot roll back: the lake's history from before that run has expired")
    restoring, past = Commit(), Past(session, transaction.lake, context.assignment.later_rollbacks, first)
    earlier = {Table.of(record.target): record for commit in reversed(undo) for record in commit.earlier}
    for table, (undone, snapshots) in _writes(list(undo), earlier).items():
        snapshot = snapshots[0]
        if problem := await past.change_since(table, snapshots, was_dropped=not undone.write_snapshot):
            raise refusal(f"cannot roll back: {table} {problem}")
        result = started(undone.model, session, table)
        receipts = context.records.get(table, undone).export_receipts
        if undone.exports_hash:
            result.notes.append("what it exported is not rolled back: the next build brings that up to date")
        restore = Restore(target=undone.target, snapshot=await past.before(table, undone, snapshot))
        stands = await stage(context, session, result, f"restored to lake snapshot {snapshot - 1}", restore=restore)
        record = BuildRecord()
        if stands and not undone.adopted:
            record = records.restored(undone, earlier.get(table), snapshot - 1)
            record.export_receipts.extend(receipts)
            restoring.records.append(record)
        else:
            restoring.dropped.append(undone.target)
        restoring.earlier.extend(records.earlier(context.records.get(table), record))
        restoring.steps.append(undone.model)
    await transaction.commit(restoring)


class Past:
    """The lake since some commit, where a later commit that has itself been rolled back does not count."""

    def __init__(self, session: Session, now: LakeState, rollbacks: Iterable[Commit], since: int) -> None:
        self._session = session
        self._now = now.snapshot
        self._since = since
        self._objects = {now.snapshot: _by_name(now)}
        # For each table that a rollback restored, and that rollback's snapshot: the snapshot that it went back to.
        self._restored = {
            (Table.of(record.target), commit.snapshot): record.restored_snapshot
            for commit in rollbacks
            for record in commit.records
        }

    async def change_since(self, table: Table, undone: list[int], was_dropped: bool) -> str:
        """Says what has happened to the table since the first of these commits, besides them. It may be nothing."""
        at = self._now
        while found := (await self._objects_at(at)).get(table):
            if (last := max({found.created, *found.changes}.difference(undone), default=0)) < undone[0]:
                return ""
            if not (at := self._restored.get((table, last), 0)):
                return f"was changed by a later commit (lake snapshot {last})"
            if at < undone[-1]:
                return "has been rolled back already"
        return "" if was_dropped else "has been dropped since"

    async def before(self, table: Table, written: BuildRecord, commit: int) -> int:
        """Returns a snapshot that shows the table as the commit found it.

        DuckLake may date a delete from the start of its transaction, so the snapshot just before the commit may lack
        the rows that it deleted.
        """
        read = written.read_snapshot
        if written.restored_snapshot or not 0 < read < commit - 1:
            return commit - 1
        state = (await self._session.call(look_back=LookBack(snapshot=commit - 1, changes_after=read - 1))).lake
        if (found := _by_name(state).get(table)) and max({found.created, *found.changes}) > read:
            raise refusal(f"cannot roll back: {table} was changed by another commit while the run was writing it")
        return max(read, state.readable_after + 1)

    async def _objects_at(self, snapshot: int) -> dict[Table, LakeObject]:
        if snapshot not in self._objects:
            asked = LookBack(snapshot=snapshot, changes_after=self._since)
            self._objects[snapshot] = _by_name((await self._session.call(look_back=asked)).lake)
        return self._objects[snapshot]


def _by_name(state: LakeState) -> dict[Table, LakeObject]:
    return {Table(each.schema, each.name): each for each in state.objects}


def _writes(commits: list[Commit], earlier: Mapping[Table, BuildRecord]) -> dict[Table, tuple[BuildRecord, list[int]]]:
    """Gives each target that the commits wrote or dropped its first record, and those commits: batches have several.

    Parents come first, because a view needs them to exist.
    """
    writes = [(c.snapshot, record) for c in commits for record in c.records if record.write_snapshot == c.snapshot]
    # What hooks wrote in tables of their own is a log of what happened, and stays.
    writes = [(at, record) for at, record in writes if not materialized_as(record.materialization).is_hook]
    drops = [(c.snapshot, name) for c in commits for name in c.dropped]
    # A renamed table's past can be read by its old name only until the transaction drops it by its new one.
    writes[:0] = [(at, BuildRecord(target=name, model=str(Table.of(name)))) for at, name in reversed(drops)]
    reads = {
        (table := Table.of(record.target)): map(Table.of, earlier.get(table, record).inputs) for _, record in writes
    }
    position = {table: index for index, table in enumerate(graphlib.TopologicalSorter(reads).static_order())}
    by_table: dict[Table, tuple[BuildRecord, list[int]]] = {}
    for snapshot, record in sorted(writes, key=lambda write: position[Table.of(write[1].target)]):
        by_table.setdefault(Table.of(record.target), (record, []))[1].append(snapshot)
    return by_table
