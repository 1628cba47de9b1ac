"""What one transaction knows of the lake and of the slot's build records. Nothing here does any I/O."""

import sys
from collections import ChainMap
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass

from lakemill.kinds import kind_of, materialized_as
from lakemill.step_sql import tables_read
from lakemill.tables import Table
from lakemill.v1.session_pb2 import LakeState
from lakemill.v1.step_pb2 import Step, TableName, Test
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.changes import Cause, Evidence, Reason

# This stands for the open transaction, which is later than every snapshot.
_UNCOMMITTED = sys.maxsize
_SMALL_ROWS, _SMALL_BYTES, _SMALL_SECONDS = 100_000, 2**20, 0.5


@dataclass(frozen=True)
class History:
    """What is known of the changes to a table, or to a view and all that lies behind it."""

    # Why nothing can be proven of it.
    doubt: Reason | None = None
    # The last two snapshots that changed it, each with the table changed. A reader ignores its own commit, hence two.
    latest: tuple[tuple[int, Table], ...] = ()
    bytes: int = 0
    # It is known to be about one row group at most, even if the open transaction wrote it.
    is_small: bool = False


class LakeView(Evidence):
    """The lake as one transaction sees it, with what that transaction has written so far."""

    def __init__(self, state: LakeState, records: MutableMapping[Table, BuildRecord]) -> None:
        self.snapshot = state.snapshot
        self.objects = {Table(each.schema, each.name): each for each in state.objects}
        # The open transaction's records lie on top of the slot's, and go with it.
        self.records = ChainMap({}, records)
        self._complete_after = state.complete_after
        self._histories: dict[Table, History] = {}

    def loss(self, record: BuildRecord) -> Reason | None:
        if not record.write_snapshot:
            return Reason(Cause.FIRST_BUILD)
        if self.owns(table := Table.of(record.target)):
            return None
        return Reason(Cause.REPLACED if table in self.objects else Cause.DROPPED, table)

    def change_to_rows(self, step: Step, record: BuildRecord) -> Reason | None:
        if step.volatility:
            return Reason(Cause.VOLATILE, detail=step.volatility)
        if change := self.change_since(step, record, step.inputs):
            return change
        change = self.change_since(step, record, [record.target])
        return change and change._replace(cause=Cause.OUTPUT_CHANGED)

    def is_proven(self, step: Step, test: Test, record: BuildRecord) -> bool:
        has_passed = super().is_proven(step, test, record) and not test.volatility
        return has_passed and not self.change_since(step, record, test.inputs)

    def change_since(self, step: Step, record: BuildRecord, names: Iterable[TableName]) -> Reason | None:
        """Says why these tables may not be as the step's record saw them."""
        if not self._complete_after <= record.read_snapshot <= self.snapshot:
            return Reason(Cause.EXPIRED)
        own = targets_of(step)
        for table in map(Table.of, names):
            history = self._own_history(table) if table in own else self.history(table)
            if table in own and not history.doubt and self.objects[table].is_view:
                history = _joined([history, *(self.history(Table.of(name)) for name in record.inputs)])
            if history.doubt:
                return history.doubt
            for snapshot, changed in history.latest:
                if snapshot > record.read_snapshot and snapshot != record.commit_snapshot:
                    return Reason(Cause.INPUT_CHANGED, changed)
        return None

    def note_write(self, step: Step, rows: int) -> None:
        is_view = kind_of(step).is_view
        is_small = self.reads_little(step) if is_view else rows < _SMALL_ROWS and not self._keeps_much(step)
        for table in targets_of(step):
            self._histories[table] = History(None, ((_UNCOMMITTED, table),), self._own_history(table).bytes, is_small)

    def note_records(self, records: Iterable[BuildRecord]) -> None:
        self.records.update((Table.of(record.target), record) for record in records)

    def records_of(self, step: Step) -> list[BuildRecord | None]:
        return [self.records.get(table) for table in targets_of(step)]

    def logic_of(self, table: Table) -> str:
        return record.logic_hash if (record := self.records.get(table)) else ""

    def reads_little(self, step: Step) -> bool:
        """A volatile model may read files, and one with no inputs makes its own rows, so neither is known to."""
        if step.volatility or not step.inputs or self._keeps_much(step):
            return False
        # A join can make much out of little, which only the last build shows.
        if any(record and record.seconds > _SMALL_SECONDS for record in self.records_of(step)):
            return False
        return all(self.history(Table.of(name)).is_small for name in step.inputs)

    def reads_only_lake(self, step: Step) -> bool:
        """Whether the step and its tests are known to read no file but the lake's own."""
        if not step.sql or step.volatility or any(test.volatility for test in step.tests):
            return False
        return all(map(self._is_known, tables_read(step).difference(targets_of(step))))

    def owns(self, table: Table) -> bool:
        """Whatever had this name when the slot last wrote it is the slot's. Anything created later is not."""
        record, found = self.records.get(table), self.objects.get(table)
        return bool(record and found and record.write_snapshot and found.created <= record.write_snapshot)

    def is_foreign(self, table: Table) -> bool:
        return table in self.objects and not self.owns(table)

    def holds_history(self, table: Table) -> bool:
        is_own_table = self.owns(table) and not self.objects[table].is_view
        return is_own_table and materialized_as(self.records[table].materialization).holds_history

    def has(self, table: Table) -> bool:
        return table in self.objects or self._is_known(table)

    def was_read(self, table: Table) -> bool:
        return table in self._histories

    def history(self, table: Table) -> History:
        if table not in self._histories:
            # It is set first, so that views which read each other in a circle come to an end.
            self._histories[table] = own = self._own_history(table)
            if not own.doubt and self.objects[table].is_view:
                behind = [self.history(Table.of(name)) for name in self.records[table].inputs]
                self._histories[table] = _joined([own, *behind])
        return self._histories[table]

    def _is_known(self, table: Table) -> bool:
        return self.was_read(table) and not self._histories[table].doubt

    def _keeps_much(self, step: Step) -> bool:
        """A model that holds history also reads the rows that it has."""
        stored = (self._own_history(table).bytes for table in targets_of(step))
        return kind_of(step).holds_history and sum(stored) >= _SMALL_BYTES

    def _own_history(self, table: Table) -> History:
        found = self.objects.get(table)
        if not found or (found.is_view and not self.owns(table)):
            return History(Reason(Cause.FOREIGN_VIEW if found else Cause.UNKNOWN_INPUT, table))
        if found.is_view and (volatility := self.records[table].volatility):
            return History(Reason(Cause.VOLATILE_VIEW, table, volatility))
        snapshots = sorted({found.created, *found.changes[-2:]}, reverse=True)[:2]
        return History(None, tuple((at, table) for at in snapshots), found.bytes, found.bytes < _SMALL_BYTES)


def targets_of(step: Step) -> list[Table]:
    return [Table.of(output.target) for output in step.outputs]


def _joined(histories: list[History]) -> History:
    latest = dict(change for history in histories for change in history.latest)
    return History(
        next((history.doubt for history in histories if history.doubt), None),
        tuple((snapshot, latest[snapshot]) for snapshot in sorted(latest, reverse=True)[:2]),
        sum(history.bytes for history in histories),
        all(history.is_small for history in histories),
    )
