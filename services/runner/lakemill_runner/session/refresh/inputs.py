"""The tables and views that a step reads, as the open transaction sees them."""

import hashlib
import math
from collections import ChainMap
from collections.abc import Collection

from lakemill.tables import Table, identifier
from lakemill.v1.refresh_pb2 import RefreshInput, RefreshQuestion, RefreshSource, RefreshTask
from lakemill.v1.session_pb2 import LakeObject
from lakemill.v1.step_pb2 import Column
from lakemill_runner.session.refresh.workspace import Rows, Workspace
from lakemill_runner.session.unit_of_work import UnitOfWork

SAMPLE_ROWS = 50_000
# In a list of changes, this column says how many more copies of the row there are than before.
SIGN = "_lakemill_sign"


class Inputs:
    """Answers questions about one step's inputs, and asks the lake each of them only once."""

    def __init__(self, work: UnitOfWork, space: Workspace, task: RefreshTask) -> None:
        self.work, self.space, self.snapshot = work, space, task.snapshot
        self._recorded_rows = task.record.input_rows
        # An hourly run seldom finds the session of the last, so the record keeps the estimates too.
        self._estimates = ChainMap(space.lasting.setdefault("estimates", {}), dict(task.record.estimates))
        self.used_estimates: dict[str, int] = {}
        self.sources = {Table.of(source.name): source for source in task.sources}
        self.tables = [table for table, source in self.sources.items() if not source.is_view]

    def question(self, sql: str) -> RefreshQuestion:
        return RefreshQuestion(sql=sql, inputs=[self._described(*each) for each in self.sources.items()])

    def signature(self, sql: str) -> str:
        """Stands in for a recipe's. The lake rewrites a view's text at the commit, so views are left out of it."""
        tables = [self._described(table, self.sources[table]) for table in self.tables]
        question = RefreshQuestion(sql=sql, inputs=tables)
        return hashlib.blake2b(question.SerializeToString(deterministic=True), digest_size=16).hexdigest()

    def has_new_view(self) -> bool:
        """Tells whether a view may have been replaced since the last build."""
        return any(each.is_view and (each.is_written or each.created > each.since) for each in self.sources.values())

    def total_rows(self) -> int:
        return sum(map(self.count, self.tables))

    def stage(self, sql: str) -> Rows:
        return self.space.stage(self.work, sql)

    def count(self, table: Table) -> int:
        source = self.sources[table]
        is_as_it_was = source.since >= source.created and not (source.changes or source.is_written)
        if is_as_it_was and table.sql in self._recorded_rows:
            return self._recorded_rows[table.sql]
        if table in self.space.rebuilt:
            return self.space.rebuilt[table]
        return self.space.once(table, "count", lambda: int(self.work.value(f"SELECT count(*) FROM {table.sql}")))

    def count_before(self, table: Table) -> int:
        """How many rows the last build saw. It is negative if that did not read the table."""
        return self._recorded_rows.get(table.sql, -1)

    def gained(self, signed: str) -> int:
        """Adds up the signs of some changes. `signed` can follow FROM."""
        sql = f"SELECT coalesce(sum({SIGN}), 0) FROM {signed}"
        return self.space.once(None, sql, lambda: int(self.work.value(sql)))

    def distinct(self, table: Table, expressions: Collection[str], *, sampled: bool = False) -> dict[str, int]:
        """Estimates how many values each expression has. An estimate stands until the table has doubled or halved."""
        size = int(math.log2(self.count(table) + 1))
        keys = {each: f"{table.sql} {size} {int(sampled)} {each}" for each in expressions}
        if missing := [each for each, key in keys.items() if key not in self._estimates]:
            values = ", ".join(f"TRY({each}) AS v{number}" for number, each in enumerate(missing))
            rows = f"SELECT {values} FROM {table.sql}{f' LIMIT {SAMPLE_ROWS}' * sampled}"
            [counts] = self.work.run(f"SELECT approx_count_distinct(COLUMNS(*)) FROM ({rows})")
            self._estimates.update(zip(map(keys.get, missing), counts, strict=True))
        self.used_estimates |= {key: self._estimates[key] for key in keys.values()}
        return {each: max(self._estimates[key], 1) for each, key in keys.items()}

    def _described(self, table: Table, source: RefreshSource) -> RefreshInput:
        if source.is_view:
            return RefreshInput(name=source.name, view_sql=self._view_sql(table, source))

        def columns() -> list[Column]:
            return [Column(name=name, type=str(kind)) for name, kind in self.work.columns_of(table)]

        return RefreshInput(name=source.name, columns=self.space.once(table, "columns", columns))

    def _view_sql(self, view: Table, source: RefreshSource) -> str:
        if source.is_written:
            return self.space.views.get(view, "")
        if (key := ("view", view, source.created)) not in self.space.lasting:
            found = LakeObject(schema=source.name.schema, name=source.name.name)
            # A project's views name no columns before their AS.
            self.space.lasting[key] = self.work.lake.view_sql(found, self.snapshot).removeprefix("AS ")
        return str(self.space.lasting[key])


def listed(columns: Collection[str]) -> str:
    """A SELECT list of these columns. A query that reads none still counts rows."""
    return ", ".join(map(identifier, columns)) or "true AS _lakemill_row"
