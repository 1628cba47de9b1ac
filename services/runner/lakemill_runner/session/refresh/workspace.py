"""What the refreshes of one session share: temporary tables for a transaction, and recipes and estimates for longer."""

import itertools
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import duckdb

from lakemill.tables import Table
from lakemill.v1.refresh_pb2 import RefreshRecipe
from lakemill_runner.session.temporaries import Temporaries
from lakemill_runner.session.unit_of_work import UnitOfWork

Fact = TypeVar("Fact")

# A project has one recipe for each large table, and a few estimates.
_MAX_LASTING_FACTS = 5_000


class DeclinedError(Exception):
    """Says why a table is rebuilt. Nothing of the lake has been written when it is raised."""


class Rows(NamedTuple):
    """A temporary table, or a query of one that can follow FROM."""

    name: str
    count: int  # type: ignore[assignment]


class Workspace:
    """Keeps what one refresh has read or found out for the next."""

    def __init__(self) -> None:
        self.recipes: dict[bytes, RefreshRecipe] = {}
        # Facts that no write makes wrong.
        self.lasting: dict[Hashable, Any] = {}
        # The query of each view that the open transaction has created.
        self.views: dict[Table, str] = {}
        # The rows that it has inserted into a table and deleted from it by a refresh, each with its sign.
        self.refreshed: dict[Table, Rows] = {}
        # How many rows it has put into each table that it built in full.
        self.rebuilt: dict[Table, int] = {}
        # What it has found out, by the table that each fact is about, if any.
        self._facts: dict[Table | None, dict[Hashable, Any]] = {}
        self._staged = Temporaries()
        self._files: list[Path] = []
        self._numbers = itertools.count()

    def stage(self, work: UnitOfWork, sql: str) -> Rows:
        """The table, like a file, lasts until the transaction ends."""
        name = f"_lakemill_rows_{next(self._numbers)}"
        return Rows(f"temp.main.{name}", self._staged.table(work, name, sql))

    def new_file(self, work: UnitOfWork) -> Path:
        self._files.append(path := work.scratch / f"past_{next(self._numbers)}.parquet")
        return path

    def about(self, table: Table | None) -> dict[Hashable, Any]:
        """What is known of a table until the transaction ends or writes it."""
        return self._facts.setdefault(table, {})

    def once(self, table: Table | None, key: Hashable, find: Callable[[], Fact]) -> Fact:
        if key not in (known := self.about(table)):
            known[key] = find()
        return known[key]  # type: ignore[no-any-return]

    def forget(self, table: Table) -> None:
        self._facts.pop(table, None)

    def end_transaction(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._staged.drop(connection)
        for path in self._files:
            path.unlink(missing_ok=True)
        self._files, self._facts, self.views, self.refreshed, self.rebuilt = [], {}, {}, {}, {}
        if len(self.lasting) + len(self.recipes) > _MAX_LASTING_FACTS:
            self.lasting, self.recipes = {}, {}
