"""Unchanged or not: pure decisions over the build records and one transaction's view of the lake.

Whatever cannot be proven unchanged is built.
"""

import hashlib
import sys
from collections import ChainMap
from collections.abc import Collection, Iterable, MutableMapping
from dataclasses import dataclass, field

from lakemill.kinds import materialized_as
from lakemill.step_sql import tables_read
from lakemill.tables import Table
from lakemill.v1.runs_pb2 import Run, RunOptions
from lakemill.v1.session_pb2 import LakeObject, LakeState
from lakemill.v1.step_pb2 import (
    MATERIALIZATION_EPHEMERAL,
    MATERIALIZATION_INCREMENTAL,
    MATERIALIZATION_SOURCE,
    MATERIALIZATION_VIEW,
    Output,
    Step,
    TableName,
    Test,
)
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.history import threat_to_history

# Stands for the open transaction, which is later than every snapshot.
_UNCOMMITTED = sys.maxsize
_SMALL_ROWS, _SMALL_BYTES, _SMALL_SECONDS = 100_000, 2**20, 0.5


@dataclass(frozen=True)
class Trail:
    """The past of a table, or of a view and all that lies behind it."""

    # Why nothing can be proven of it.
    doubt: str = ""
    # The last two snapshots that changed it, with the table changed. Two, since a reader ignores its own commit.
    latest: tuple[tuple[int, Table], ...] = ()
    bytes: int = 0
    # Known to be about one row group at most, even if the open transaction wrote it.
    is_small: bool = False


class LakeView:
    def __init__(self, state: LakeState, records: MutableMapping[Table, BuildRecord]) -> None:
        self.snapshot = state.snapshot
        self.objects = {Table(each.schema, each.name): each for each in state.objects}
        # Those of the open transaction lie on top, and go with it.
        self.records = ChainMap({}, records)
        self._complete_after = state.complete_after
        self._trails: dict[Table, Trail] = {}

    def note_write(self, step: Step, rows: int) -> None:
        if step.materialization == MATERIALIZATION_VIEW:
            is_small = self.reads_little(step)
        else:
            is_small = rows < _SMALL_ROWS and not self._keeps_much(step)
        for table in (Table.of(output.target) for output in step.outputs):
            self._trails[table] = Trail("", ((_UNCOMMITTED, table),), self._own_trail(table).bytes, is_small)

    def note_records(self, records: Iterable[BuildRecord]) -> None:
        self.records.update((Table.of(record.target), record) for record in records)

    def records_of(self, step: Step) -> list[BuildRecord | None]:
        """One for each output."""
        return [self.records.get(Table.of(output.target)) for output in step.outputs]

    def logic_of(self, table: Table) -> str:
        return record.logic_hash if (record := self.records.get(table)) else ""

    def reads_little(self, step: Step) -> bool:
        """A volatile model may read files, and one with no inputs makes rows."""
        if step.volatility or not step.inputs or self._keeps_much(step):
            return False
        # A join can make much out of little, which only the last build shows.
        if any(record and record.seconds > _SMALL_SECONDS for record in self.records_of(step)):
            return False
        return all(self.trail(Table.of(name)).is_small for name in step.inputs)

    def is_foreign(self, table: Table) -> bool:
        return table in self.objects and not owns(self.records.get(table), self.objects[table])

    def holds_history(self, table: Table) -> bool:
        record, found = self.records.get(table, BuildRecord()), self.objects.get(table, LakeObject(is_view=True))
        return materialized_as(record.materialization).holds_history and owns(record, found) and not found.is_view

    def reads_only_lake(self, step: Step) -> bool:
        """Whether the step and its tests are known to read no file but the lake's own."""
        if not step.sql or step.volatility or any(test.volatility for test in step.tests):
            return False
        read = tables_read(step) - {Table.of(output.target) for output in step.outputs}
        return all(table in self._trails and not self._trails[table].doubt for table in read)

    def has(self, table: Table) -> bool:
        return table in self.objects or not self._trails.get(table, Trail("unknown")).doubt

    def was_read(self, table: Table) -> bool:
        return table in self._trails

    def trail(self, table: Table) -> Trail:
        if table not in self._trails:
            # Set first, so that views which read each other in a circle come to an end.
            self._trails[table] = own = self._own_trail(table)
            if not own.doubt and self.objects[table].is_view:
                self._trails[table] = _joined([own, *(self.trail(Table.of(t)) for t in self.records[table].inputs)])
        return self._trails[table]

    def change_since(self, record: BuildRecord, names: Iterable[TableName], own: Collection[Table]) -> str:
        """Why these tables may not be as the record saw them. Empty if they are."""
        if not self._complete_after <= record.read_snapshot <= self.snapshot:
            return "the lake's history since its last build has expired"
        for table in map(Table.of, names):
            trail = self._own_trail(table) if table in own else self.trail(table)
            if table in own and not trail.doubt and self.objects[table].is_view:
                trail = _joined([trail, *(self.trail(Table.of(name)) for name in record.inputs)])
            if trail.doubt:
                return trail.doubt
            for snapshot, changed in trail.latest:
                if snapshot > record.read_snapshot and snapshot != record.commit_snapshot:
                    return f"{changed} changed"
        return ""

    def _keeps_much(self, step: Step) -> bool:
        """An incremental model reads the rows that it has, and adds to them."""
        stored = (self._own_trail(Table.of(output.target)).bytes for output in step.outputs)
        return step.materialization == MATERIALIZATION_INCREMENTAL and sum(stored) >= _SMALL_BYTES

    def _own_trail(self, table: Table) -> Trail:
        if not (found := self.objects.get(table)):
            return Trail(f"it reads {table}, whose state is not known")
        record = self.records.get(table)
        if found.is_view and not (record and owns(record, found)):
            return Trail(f"it reads {table}, a view made outside the project")
        if found.is_view and record and record.volatility:
            return Trail(f"it reads the view {table}, which {record.volatility}")
        snapshots = sorted({found.created, *found.changes[-2:]}, reverse=True)[:2]
        return Trail("", tuple((snapshot, table) for snapshot in snapshots), found.bytes, found.bytes < _SMALL_BYTES)


@dataclass(frozen=True)
class Decision:
    # Why it is built. Empty when it is not.
    build: str = ""
    tests: list[Test] = field(default_factory=list)
    proven_tests: Collection[str] = ()
    # Its descriptions or its contract need a look.
    comment: bool = False
    freshness: bool = False
    refusal: str = ""

    @property
    def needs_session(self) -> bool:
        return bool(self.build or self.tests or self.comment or self.freshness)


def decide(step: Step, lake: LakeView, run: Run, adopt: Collection[Table]) -> Decision:
    options = run.options
    targets = {Table.of(output.target): output for output in step.outputs}
    records = [record for target in targets if (record := lake.records.get(target))]
    is_known = bool(records) and len(records) == len(targets) and not options.force
    for name in step.inputs:
        lake.trail(Table.of(name))  # So that `was_read` knows, whatever is decided.
    if step.materialization in (MATERIALIZATION_SOURCE, MATERIALIZATION_EPHEMERAL):
        tests = _stale_tests(step, lake, records[0], targets) if is_known else list(step.tests)
        return Decision(tests=tests, freshness=step.HasField("freshness"))
    for target in targets:
        if target not in adopt and lake.is_foreign(target):
            return Decision(refusal=in_the_way(target))
        # An environment has no history worth keeping.
        is_guarded = lake.holds_history(target) and not run.environment
        if is_guarded and (refusal := threat_to_history(step, lake.records[target], options.full_refresh)):
            return Decision(refusal=refusal)
    comment = any(comments_hash(targets[Table.of(each.target)]) != each.comments_hash for each in records)
    if reason := _reason_to_build(step, lake, options, targets):
        untouched = is_known and not lake.change_since(records[0], [r.target for r in records], targets)
        return Decision(reason, list(step.tests), records[0].passed_tests if untouched else (), comment or not records)
    # A view's columns follow its inputs.
    if step.materialization == MATERIALIZATION_VIEW and step.outputs[0].enforce_contract:
        comment |= bool(lake.change_since(records[0], step.inputs, targets))
    return Decision(tests=_stale_tests(step, lake, records[0], targets), comment=comment)


def decide_checks(step: Step, lake: LakeView) -> Decision:
    """For a run that only tests what is there."""
    for target in (Table.of(output.target) for output in step.outputs):
        if target not in lake.objects and step.materialization != MATERIALIZATION_SOURCE:
            return Decision(refusal=f"{target} has not been built: run `lakemill build` first")
    return Decision(tests=list(step.tests), freshness=step.HasField("freshness"))


def owns(record: BuildRecord | None, found: LakeObject | None) -> bool:
    """Whatever had this name when the slot last wrote it is the slot's. Anything created later is not."""
    return bool(record and found and record.write_snapshot and found.created <= record.write_snapshot)


def in_the_way(target: Table) -> str:
    return (
        f"{target} exists, and this project did not build it. Give the model another name or schema, "
        "or take the table over with --adopt"
    )


def comments_hash(output: Output) -> str:
    return hashlib.blake2b(output.SerializeToString(deterministic=True), digest_size=8).hexdigest()


def _reason_to_build(step: Step, lake: LakeView, options: RunOptions, targets: Collection[Table]) -> str:
    for target in targets:
        if not (record := lake.records.get(target)) or not record.write_snapshot:
            return "first build"
        if not owns(record, lake.objects.get(target)):
            return f"{target} was {'replaced' if target in lake.objects else 'dropped'} outside the project"
        if options.full_refresh or options.force:
            return "--full-refresh" if options.full_refresh else "--force"
        if record.hash != step.hash:
            return "its definition changed" if record.hash else "it was rolled back"
        if step.materialization == MATERIALIZATION_VIEW:
            return ""
        if step.volatility:
            return f"it {step.volatility}"
        if change := lake.change_since(record, step.inputs, targets):
            return change
        if change := lake.change_since(record, [record.target], targets):
            return f"{change} outside the project"
    return ""


def _stale_tests(step: Step, lake: LakeView, record: BuildRecord, targets: Collection[Table]) -> list[Test]:
    return [
        test
        for test in step.tests
        if test.hash not in record.passed_tests or test.volatility or lake.change_since(record, test.inputs, targets)
    ]


def _joined(trails: list[Trail]) -> Trail:
    latest = dict(change for trail in trails for change in trail.latest)
    return Trail(
        next((trail.doubt for trail in trails if trail.doubt), ""),
        tuple((snapshot, latest[snapshot]) for snapshot in sorted(latest, reverse=True)[:2]),
        sum(trail.bytes for trail in trails),
        all(trail.is_small for trail in trails),
    )
