"""Has the steps of one transaction read a small table from memory, once several have read it from the lake.

Each scan of a committed table queries DuckLake's metadata, which costs about as much as the rest of a small model.
Nothing here does any I/O.
"""

from collections import Counter
from collections.abc import Callable

from lakemill.kinds import kind_of
from lakemill.tables import Table, identifier
from lakemill.v1.session_pb2 import RunStep
from lakemill.v1.step_pb2 import Step
from lakemill_common.changes import placed_hash
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.coordinator.execution.tasks import has_short_cut

# A table is copied once its scans have cost about as much as a copy, which takes every column.
_SCANS_BEFORE_A_COPY, _BYTES_FOR_ONE_SCAN_MORE = 3, 16 * 2**10
_MOST_ROWS = 20_000
_MOST_TABLES = 100
_DEEPEST_VIEW = 20


class TableCache:
    """Knows the temporary tables that hold copies, and the temporary views that lead to them."""

    def __init__(self, lake: LakeView, builder_of: Callable[[Table], Step | None]) -> None:
        self._lake, self._builder_of = lake, builder_of
        self._scans = Counter[Table]()
        self._copied: set[Table] = set()
        self._stand_ins: dict[Table, Table] = {}

    def apply_to(self, request: RunStep) -> None:
        """Points a plain table's query, or the quick scans of a view's tests, at what is cached."""
        # A step that reads more than the lake's tables may list the session's, and must not find these among them.
        if self._stand_ins and (not request.reads_only_lake or any(map(self._lake.wrote, self._copied))):
            request.empties_cache, self._scans, self._copied, self._stand_ins = True, Counter(), set(), {}
        if has_short_cut(request) or not (request.build and request.reads_little and request.reads_only_lake):
            return
        step, kind = request.step, kind_of(request.step)
        if kind.is_refreshable and step.mentions:
            step.sql = self._redirected(step, request, 0)
        elif kind.is_view:
            [view] = self._lake.targets_of(step)
            scans = [test.scan for test in step.tests if Table.of(test.scan.table) == view]
            if scans and (stand_in := self._for_view(view, step, request, 0)):
                for scan in scans:
                    scan.table.CopyFrom(stand_in.message)

    def _redirected(self, step: Step, request: RunStep, depth: int) -> str:
        sql = step.sql
        for mention in reversed(step.mentions):
            table = Table.of(step.inputs[mention.input])
            if stand_in := self._stand_ins.get(table) or self._for_input(table, request, depth):
                alias = "" if mention.has_alias else f" AS {identifier(table.name)}"
                sql = f"{sql[: mention.start]}{stand_in.sql}{alias}{sql[mention.end :]}"
        return sql

    def _for_input(self, table: Table, request: RunStep, depth: int) -> Table | None:
        lake, builder = self._lake, self._builder_of(table)
        if builder and kind_of(builder).is_view:
            [record] = lake.records_of(builder)
            is_as_planned = record and record.hash == placed_hash(builder)
            return self._for_view(table, builder, request, depth + 1) if is_as_planned else None
        found = lake.objects.get(table)
        if not found or found.is_view or found.rows > _MOST_ROWS or lake.wrote(table):
            return None
        self._scans[table] += 1
        is_due = self._scans[table] > _SCANS_BEFORE_A_COPY + found.bytes // _BYTES_FOR_ONE_SCAN_MORE
        if not is_due or len(self._copied) >= _MOST_TABLES:
            return None
        self._copied.add(table)
        return self._add(table, f"FROM {table.sql}", request, is_view=False)

    def _for_view(self, view: Table, step: Step, request: RunStep, depth: int) -> Table | None:
        """A view of the lake finds the lake's tables, whatever else has their names. So it is made once more."""
        if depth > _DEEPEST_VIEW or (sql := self._redirected(step, request, depth)) == step.sql:
            return None
        return self._add(view, sql, request, is_view=True)

    def _add(self, table: Table, sql: str, request: RunStep, *, is_view: bool) -> Table:
        self._stand_ins[table] = stand_in = Table("temp", f"_lakemill_cached_{len(self._stand_ins)}_{table.name}")
        request.to_cache.add(name=stand_in.name, sql=sql, is_view=is_view)
        return stand_in
