"""Which rows of the model make the batch, and which stored rows give way to them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lakemill.tables import Table, identifier, literal
from lakemill.v1.step_pb2 import Incremental
from lakemill_runner.session import pushdown
from lakemill_runner.session.kinds.incremental.keys import Keys, column_list
from lakemill_runner.session.kinds.incremental.loads import Loads
from lakemill_runner.session.unit_of_work import UnitOfWork

BATCH = "temp.lakemill_batch"
_KEYS = "temp.lakemill_keys"

# Narrows anything that can follow FROM to a query of some of its rows.
Window = Callable[[str], str]


@dataclass
class NewRows:
    """The rows of a model that are new, from which a strategy makes its batch."""

    work: UnitOfWork
    config: Incremental
    target: Table
    # The query of all the model's rows, and that of the new ones.
    model: str
    sql: str
    columns: list[str]
    # The columns that the table keeps although the model no longer gives them.
    left_behind: list[str]
    loads: Loads | None
    # No stored row outside it can equal a new row.
    window: Window | None = None
    # The loads that have changed. A stored row of theirs that the batch does not bring again is gone.
    superseded: Keys | None = None
    # The window, if it is that of a watermark.
    watermark: "WatermarkWindow | None" = None

    def narrow(self, window: "WatermarkWindow | None" = None) -> bool:
        """Narrows `sql` by the watermark or the loads, and says whether there may be anything to do."""
        model = f"(\n{self.model}\n)"
        if (written := self.work.written_rows.get(self.model)) and written.is_narrowed:
            return True
        if self.config.watermark and (window := window or watermark_window(self.work, self.config, self.target)):
            self.sql, self.watermark = window.rows_of(model), window
            self.window = window.rows_of
        elif self.loads:
            if not (pending := self.loads.pending(model)):
                return False
            self.sql, self.superseded = pending.matching(self.work, model), self.loads.superseded()
            self.window = functools.partial(self.superseded.matching, self.work) if self.superseded else None
        return True


class Batch(NamedTuple):
    """The rows that a strategy writes, and the stored rows that give way to them."""

    sql: str
    replaces: list[Keys]
    # The columns in which a row that is already stored keeps its value.
    kept: Sequence[str] = ()


class WatermarkWindow(NamedTuple):
    """The rows whose watermark is NULL or at least a bound."""

    column: str
    bound: str
    bound_type: str

    def rows_of(self, rows: str) -> str:
        # A literal, and UNION ALL in place of OR: either of the others makes the lake read every file of the source.
        return f"{self._from_bound(rows)}\nUNION ALL SELECT * FROM {rows} WHERE {self.column} IS NULL"

    def saves_work(self, work: UnitOfWork, rows: str) -> bool:
        """Whether computing the window is less work than computing all of `rows`."""
        return not pushdown.stays_on_top(work.lake.connection, self._from_bound(rows), self.bound)

    def _from_bound(self, rows: str) -> str:
        return f"SELECT * FROM {rows} WHERE {self.column} >= CAST({literal(self.bound)} AS {self.bound_type})"


def watermark_window(work: UnitOfWork, config: Incremental, target: Table) -> WatermarkWindow | None:
    column = identifier(config.watermark)
    [(_, kind)] = work.shape(f"SELECT {column} FROM {target.sql}")
    # An unsigned maximum could not go below zero.
    newest = f"max({column})" + (
        "::HUGEINT" if kind.id.startswith("u") and kind.id.endswith(("int", "integer")) else ""
    )
    bound = f"{newest} - {config.lookback}" if config.lookback else f"max({column})"
    [(value, bound_type)] = work.run(f"SELECT ({bound})::VARCHAR, typeof({bound}) FROM {target.sql}")
    return None if value is None else WatermarkWindow(column, value, bound_type)


def stage_keys(work: UnitOfWork, columns: list[str], rows: str) -> Keys:
    work.stage(_KEYS, f"SELECT DISTINCT {column_list(columns)} FROM {rows}")
    return Keys(_KEYS, columns)
