"""What one transaction knows of the lake and of the slot's build records. Nothing here does any I/O."""

import contextlib
import copy
import functools
import sys
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import NamedTuple

from lakemill.kinds import kind_of, materialized_as
from lakemill.step_sql import is_deferred, tables_read, template_key
from lakemill.tables import Table
from lakemill.v1.rendering_pb2 import Reads
from lakemill.v1.session_pb2 import LakeState
from lakemill.v1.step_pb2 import Deferred, Step, TableName, Test
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.batching import Calendar, moment
from lakemill_common.changes import Cause, Evidence, Reason

# This stands for the open transaction, which is later than every snapshot.
_UNCOMMITTED = sys.maxsize
SMALL_ROWS, _SMALL_BYTES, _SMALL_SECONDS = 100_000, 2**20, 0.5


class History(NamedTuple):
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
        self.readable_after = state.readable_after
        self.objects = {Table.named(each.schema, each.name): each for each in state.objects}
        # The open transaction's records lie on top of the slot's, and go with it.
        self.records = ChainMap({}, records)
        # The earlier name of each table that a step of this transaction renames, or is about to.
        self.renamed: dict[Table, Table] = {}
        self._complete_after = state.complete_after
        self._histories: dict[Table, History] = {}
        self._hook_writes: set[Table] = set()
        self._written: set[Table] = set()
        self._targets: dict[str, list[Table]] = {}

    @functools.cached_property
    def hook_tables(self) -> set[Table]:
        """What the slot's hooks have made, and nothing else has replaced since."""
        made = (table for table, record in self.records.items() if materialized_as(record.materialization).is_hook)
        return {table for table in made if not self.is_foreign(table)}

    @functools.cached_property
    def readers_seconds(self) -> Mapping[str, float]:
        """For each table's SQL name, how long the tables take to rebuild that could be refreshed from its changes."""
        seconds: dict[str, float] = defaultdict(float)
        for record in self.records.values():
            for name in record.refresh.input_rows:
                seconds[name] += record.refresh.rebuild_seconds
        return seconds

    def loss(self, record: BuildRecord) -> Reason | None:
        if not record.write_snapshot:
            return Reason(Cause.FIRST_BUILD)
        if self.owns(table := Table.of(record.target)):
            return None
        return Reason(Cause.REPLACED if table in self.objects else Cause.DROPPED, table)

    def change_to_rows(self, step: Step, record: BuildRecord) -> Reason | None:
        inputs, volatility = as_rendered(step, step.deferred, record.reads)
        if volatility:
            return Reason(Cause.VOLATILE, detail=volatility)
        if change := self.change_since(step, record, inputs) or self.change_to_start(step, record):
            return change
        change = self.change_since(step, record, [record.target])
        return change and change._replace(cause=Cause.OUTPUT_CHANGED)

    def change_to_start(self, step: Step, record: BuildRecord) -> Reason | None:
        """Says why production's table may no longer be the one that an environment's started from."""
        starts = self._starts_of(step)
        return self.change_since(step, record, (table.message for table in starts)) if starts else None

    def only_inputs_changed(self, step: Step, record: BuildRecord) -> bool:
        return not self.change_since(step, record, [record.target])

    def change_to_answers(self, step: Step, template: Deferred, record: BuildRecord) -> Reason | None:
        paths = [tuple(each.path) for each in step.deferred]
        if template.path == ["sql"] and (step.incremental.sql or ("incremental", "sql") in paths):
            return None  # The next build would run the query of the batch.
        # A first build has no use for the template of a batch, and an edit may bring a template but keep the SQL.
        if (reads := record.reads.get(template_key(template))) is None:
            if template.cause:
                return Reason(Cause.VOLATILE_TEMPLATE, detail="has not been rendered yet")
            reads = Reads(asked=[each.table for each in template.shapes])
        if reads.asked_volatility:
            return Reason(Cause.VOLATILE_TEMPLATE, detail=reads.asked_volatility)
        own = self.targets_of(step)
        if appeared := [table for table in map(Table.of, reads.missing) if table not in own and self.has(table)]:
            return Reason(Cause.ANSWER_CHANGED, appeared[0])
        change = self.change_since(step, record, (name for name in reads.asked if Table.of(name) not in own))
        if not change or change.cause is Cause.EXPIRED:
            return change
        return Reason(
            Cause.ANSWER_CHANGED if change.cause is Cause.INPUT_CHANGED else Cause.ANSWER_UNKNOWN, change.table
        )

    def batches_due(self, step: Step, record: BuildRecord) -> Reason | None:
        if record.is_behind:
            return Reason(Cause.BEHIND)
        # Inputs that have not changed may hold rows of a time that has only now come.
        if record.HasField("resume_time") and moment(record.resume_time) < Calendar(step.batch_size).current_start():
            return Reason(Cause.BATCH_DUE)
        return None

    def is_proven(self, step: Step, test: Test, record: BuildRecord) -> bool:
        inputs, volatility = as_rendered(test, [test.deferred], record.reads)
        if volatility or not super().is_proven(step, test, record):
            return False
        if self.change_since(step, record, inputs):
            return False
        return not (test.HasField("deferred") and self.change_to_answers(step, test.deferred, record))

    def change_since(self, step: Step, record: BuildRecord, names: Iterable[TableName]) -> Reason | None:
        """Says why these tables may not be as the step's record saw them."""
        if not self._complete_after <= record.read_snapshot <= self.snapshot:
            return Reason(Cause.EXPIRED)
        own = self.targets_of(step)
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

    def note_write(self, step: Step, rows: int, in_place: bool = False) -> None:
        """`in_place` says that the table has kept other rows than those."""
        is_view = kind_of(step).is_view
        is_small = self.reads_little(step) if is_view else rows < SMALL_ROWS and not self._keeps_much(step, in_place)
        for table in self.targets_of(step):
            self._written.add(table)
            self._histories[table] = History(None, ((_UNCOMMITTED, table),), self._own_history(table).bytes, is_small)

    @contextlib.contextmanager
    def supposing(self, step: Step, records: Iterable[BuildRecord]) -> Iterator[None]:
        """Shows the lake as it will be once the running step has written a few rows.

        The write stays noted, since it either happens or ends the transaction. The records give way to the real ones.
        """
        uncommitted, targets = self.records.maps[0], self.targets_of(step)
        earlier = {table: uncommitted[table] for table in targets if table in uncommitted}
        self.note_records(records)
        self.note_write(step, 0)
        try:
            yield
        finally:
            for table in targets:
                del uncommitted[table]
            uncommitted.update(earlier)

    def note_rename(self, old: Table, new: Table) -> None:
        """Lets the table stand under its new name too, so that its step is judged as if it had always been there."""
        self.objects[new], self.records[new] = found, record = (
            copy.copy(self.objects[old]),
            copy.copy(self.records[old]),
        )
        found.schema, found.name = new.schema, new.name
        record.target.CopyFrom(new.message)
        self.renamed[new] = old

    def note_hook_writes(self, tables: Iterable[Table]) -> None:
        """These do not count as read, so that many steps of one transaction can add to one log."""
        for table in tables:
            self.hook_tables.add(table)
            self._hook_writes.add(table)
            self._written.add(table)
            if self._histories.pop(table, None):
                self.history(table)

    def note_records(self, records: Iterable[BuildRecord]) -> None:
        self.records.update((Table.of(record.target), record) for record in records)

    def targets_of(self, step: Step) -> list[Table]:
        """Working them out each time took a tenth of a run in which nothing had changed."""
        if (targets := self._targets.get(step.model)) is None:
            targets = self._targets[step.model] = [Table.of(output.target) for output in step.outputs]
        return targets

    def records_of(self, step: Step) -> list[BuildRecord | None]:
        return list(map(self._record, self.targets_of(step)))

    def logic_of(self, table: Table) -> str:
        return record.logic_hash if (record := self._record(table)) else ""

    def reads_little(self, step: Step) -> bool:
        """A volatile model may read files, and one with no inputs makes its own rows, so neither is known to.

        A deferred template is taken to read what the plan saw of it, and what it read last time.
        """
        if kind_of(step).is_data:
            return step.seed.ByteSize() < _SMALL_BYTES
        records = list(filter(None, self.records_of(step)))
        inputs, volatility = as_rendered(step, step.deferred, records[0].reads if records else {})
        # A join can make much out of little, which only the last build shows.
        if volatility or not inputs or self._keeps_much(step) or any(x.seconds > _SMALL_SECONDS for x in records):
            return False
        return all(self.history(Table.of(name)).is_small for name in inputs)

    def reads_only_lake(self, step: Step) -> bool:
        """Whether the step and its tests are known to read no file but the lake's own."""
        if (
            not step.sql
            or step.hooks
            or step.volatility
            or is_deferred(step)
            or any(test.volatility for test in step.tests)
        ):
            return False
        return all(map(self._is_known, tables_read(step).difference(self.targets_of(step))))

    def owns(self, table: Table) -> bool:
        """Whatever had this name when the slot last wrote it is the slot's. Anything created later is not."""
        record, found = self._record(table), self.objects.get(table)
        return bool(record and found and record.write_snapshot and found.created <= record.write_snapshot)

    def is_foreign(self, table: Table) -> bool:
        return table in self.objects and not self.owns(table)

    def holds_history(self, table: Table) -> bool:
        is_own_table = self.owns(table) and not self.objects[table].is_view
        return is_own_table and materialized_as(self.records[table].materialization).holds_history

    def has(self, table: Table) -> bool:
        return table in self.objects or self._is_known(table)

    def wrote(self, table: Table) -> bool:
        """Whether the open transaction has written this very table or view."""
        return table in self._written

    def was_read(self, table: Table) -> bool:
        return table in self._histories

    def history(self, table: Table) -> History:
        if table in self._hook_writes:
            self._histories[table] = History(None, ((_UNCOMMITTED, table),))
        elif table not in self._histories:
            # It is set first, so that views which read each other in a circle come to an end.
            self._histories[table] = own = self._own_history(table)
            if not own.doubt and self.objects[table].is_view:
                behind = [self.history(Table.of(name)) for name in self.records[table].inputs]
                self._histories[table] = _joined([own, *behind])
        return self._histories[table]

    def _record(self, table: Table) -> BuildRecord | None:
        """ChainMap's own `get` took a fifth of a run in which nothing had changed."""
        uncommitted, committed = self.records.maps
        return (uncommitted and uncommitted.get(table)) or committed.get(table)

    def _starts_of(self, step: Step) -> list[Table]:
        starts = (Table.of(output.starts_from) for output in step.outputs) if step.placed_hash else ()
        return [table for table in starts if table in self.objects and kind_of(step).holds_history]

    def _is_known(self, table: Table) -> bool:
        return self.was_read(table) and not self._histories[table].doubt

    def _keeps_much(self, step: Step, in_place: bool = False) -> bool:
        """A model that holds history also reads the rows that it has."""
        stored = (self._own_history(table).bytes for table in (*self.targets_of(step), *self._starts_of(step)))
        return (in_place or kind_of(step).holds_history) and sum(stored) >= _SMALL_BYTES

    def _own_history(self, table: Table) -> History:
        found = self.objects.get(table)
        if not found or (found.is_view and not self.owns(table)):
            return History(Reason(Cause.FOREIGN_VIEW if found else Cause.UNKNOWN_INPUT, table))
        if found.is_view and (volatility := self.records[table].volatility):
            return History(Reason(Cause.VOLATILE_VIEW, table, volatility))
        changes = found.changes
        snapshots = sorted({found.created, *changes[-2:]}, reverse=True)[:2] if changes else [found.created]
        return History(None, tuple((at, table) for at in snapshots), found.bytes, found.bytes < _SMALL_BYTES)


def as_rendered(
    part: Step | Test, templates: Iterable[Deferred], reads: Mapping[str, Reads]
) -> tuple[list[TableName], str]:
    """Returns the inputs and the volatility of a step or a test, with those of the SQL that its templates last gave."""
    rendered = [reads[key] for key in map(template_key, templates) if key in reads] if reads else []
    if not rendered:
        return part.inputs[:], part.volatility
    sources: list[Step | Test | Reads] = [part, *rendered]
    inputs = {Table.of(name): name for each in sources for name in each.inputs}
    for output in part.outputs if isinstance(part, Step) else ():
        inputs.pop(Table.of(output.target), None)
    return list(inputs.values()), next(filter(None, (each.volatility for each in sources)), "")


def _joined(histories: list[History]) -> History:
    latest = dict(change for history in histories for change in history.latest)
    return History(
        next((history.doubt for history in histories if history.doubt), None),
        tuple((snapshot, latest[snapshot]) for snapshot in sorted(latest, reverse=True)[:2]),
        sum(history.bytes for history in histories),
        all(history.is_small for history in histories),
    )
