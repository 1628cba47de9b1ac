"""Defines what every operator answers, and the two that read no other: a table's scan, and constant rows."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import duckdb

from lakemill.v1.refresh_pb2 import RefreshInput
from lakemill_planner.refresh import terms, trees
from lakemill_planner.refresh.terms import Column, Term
from lakemill_planner.sql import scratch
from lakemill_planner.sql.ast import Tree


class Origin(NamedTuple):
    """Is a term over the columns of one scan."""

    scan: "Scan"
    term: Term


class Demand(NamedTuple):
    """Is a set of values: those of some terms in the slices of other scans or, with no origins, the keys."""

    origins: tuple[Origin, ...] = ()
    takes_null: bool = False


ALL_KEYS = Demand(takes_null=True)


@dataclass
class Ties:
    """Gathers which rows of each scan are needed, as a demand is passed down through the operators."""

    # In the order in which they were reached. The scan whose changed rows are followed has None.
    scans: dict["Scan", tuple[Term, Demand] | None] = field(default_factory=dict)
    # Why the demand went no further, wherever it stopped.
    obstacles: list[str] = field(default_factory=list)

    def stop(self, obstacle: str) -> bool:
        self.obstacles.append(obstacle)
        return False


class Key(NamedTuple):
    """Is one way to divide a relation's rows."""

    name: str
    # Ties the scans to it, and says whether their slices are known to give no row of another key.
    tie: Callable[[Ties], bool]


class Relation:
    """Is an operator with its inputs. The defaults are those of one that lets no demand through."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)

    @property
    def columns(self) -> list[Column]:
        return [Column(self, index) for index in range(len(self.names))]

    @property
    def inputs(self) -> Sequence["Relation"]:
        return ()

    def type_of(self, index: int) -> str:
        """It is empty when it is not known."""
        return ""

    def read(self, index: int) -> None:
        """Notes that a column has an effect on the result, and so has all that it is made from."""

    def restrict(self, term: Term, demand: Demand, ties: Ties) -> bool:
        """Ties scans so that their slices give exactly the rows whose `term` is in demand.

        They may give any rows whose term is not. The answer is whether they are known to give none of those.
        """
        return ties.stop("its rows come from no table")

    def origins(self, term: Term) -> list[Origin] | None:
        """Returns terms of scans such that every value of `term`, but for NULL, is a value of one of them."""
        return None

    def keys(self) -> Iterator[Key]:
        """Yields a key for each column."""
        for name, column in zip(self.names, self.columns, strict=True):
            yield Key(name, functools.partial(self.restrict, column, ALL_KEYS))

    def hidden_keys(self) -> Iterator[Key]:
        """Yields the keys that divide its rows although it does not give them as columns."""
        return iter(())

    def instability(self) -> str:
        """Says why this operator may give other rows when it runs again over the same ones."""
        return ""

    def walk(self) -> Iterator["Relation"]:
        yield self
        for each in self.inputs:
            yield from each.walk()

    def scans(self) -> list["Scan"]:
        return [each for each in self.walk() if isinstance(each, Scan)]


class Scan(Relation):
    """Is one place at which the query reads a table of the lake."""

    def __init__(self, number: int, table: RefreshInput) -> None:
        super().__init__([column.name for column in table.columns])
        self.number, self.table = number, table
        self.read_columns: set[int] = set()

    def type_of(self, index: int) -> str:
        return self.table.columns[index].type

    def read(self, index: int) -> None:
        self.read_columns.add(index)

    def restrict(self, term: Term, demand: Demand, ties: Ties) -> bool:
        if not terms.is_exact(kind := terms.type_of(term)):
            return ties.stop(f"a value of the type {kind} cannot be a key")
        ties.scans[self] = (term, demand)
        return True

    def origins(self, term: Term) -> list[Origin] | None:
        return [Origin(self, term)]

    def hidden_keys(self) -> Iterator[Key]:
        """Each row is a key by itself, so that the changed rows are the slice."""

        def tie(ties: Ties) -> bool:
            ties.scans[self] = None
            return True

        yield Key("", tie)


class Generated(Relation):
    """Is a list of values or a table function, whose rows come from no table."""

    def __init__(self, names: Sequence[str], node: Tree) -> None:
        super().__init__(names)
        self._node = node

    def type_of(self, index: int) -> str:
        return self._types[index] if len(self._types) == len(self.names) else ""

    @functools.cached_property
    def _types(self) -> list[str]:
        """They are not known if it reads the tables beside it."""
        query = trees.printed(trees.select([trees.expression("*")], from_table=self._node))
        try:
            return [kind for _, kind in scratch.shape(query)]
        except duckdb.Error:
            return []
