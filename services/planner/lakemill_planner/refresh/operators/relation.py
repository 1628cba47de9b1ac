"""Defines what every operator answers, and the two that read no other: a table's scan, and constant rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lakemill.v1.refresh_pb2 import RefreshInput
from lakemill_planner.refresh import terms
from lakemill_planner.refresh.terms import Column, Term


class Origin(NamedTuple):
    """Is a term over the columns of one scan."""

    scan: "Scan"
    term: Term


class Demand(NamedTuple):
    """Is a set of values: those of some terms in the slices of other scans or, with no origins, the keys."""

    origins: tuple[Origin, ...] = ()
    takes_null: bool = False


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

    def follow_rows(self, scan: "Scan", ties: Ties) -> bool:
        """Whether each output row comes from one row of that scan alone. If so, ties the other scans to it."""
        return False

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

    def follow_rows(self, scan: "Scan", ties: Ties) -> bool:
        ties.scans[self] = None
        return True


class Generated(Relation):
    """Is a list of values or a table function, whose rows come from no table."""
