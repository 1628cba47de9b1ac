"""Whether a table is still as a commit left it, which is when that commit can be rolled back."""

from collections.abc import Iterable

from lakemill.tables import Table
from lakemill.v1.session_pb2 import LakeObject, LakeState, LookBack
from lakemill.v1.workers_pb2 import Commit
from lakemill_runner.sessions import Session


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

    async def change_since(self, table: Table, snapshot: int, was_dropped: bool) -> str:
        """Says what has happened to the table after this snapshot. It is empty if nothing has."""
        at = self._now
        while found := (await self._objects_at(at)).get(table):
            if (last := max([found.created, *found.changes])) <= snapshot:
                return ""
            if not (at := self._restored.get((table, last), 0)):
                return f"was changed by a later commit (lake snapshot {last})"
            if at < snapshot:
                return "has been rolled back already"
        return "" if was_dropped else "has been dropped since"

    async def _objects_at(self, snapshot: int) -> dict[Table, LakeObject]:
        if snapshot not in self._objects:
            asked = LookBack(snapshot=snapshot, changes_after=self._since)
            self._objects[snapshot] = _by_name((await self._session.call(look_back=asked)).lake)
        return self._objects[snapshot]


def _by_name(state: LakeState) -> dict[Table, LakeObject]:
    return {Table(each.schema, each.name): each for each in state.objects}
