"""Holds the rule of a FROM clause: an equality carries a demand from one of its members to another."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lakemill_planner.refresh import terms
from lakemill_planner.refresh.operators.relation import ALL_KEYS, Demand, Key, Origin, Relation, Ties
from lakemill_planner.refresh.terms import Column, Term

Equality = tuple[Term, Term]


class Edge(NamedTuple):
    """Says that a relation's rows matter only where `term` equals `known` in a row of a member that matters."""

    known: Term
    term: Term
    target: Relation
    restrict: Callable[[Term, Demand, Ties], bool]


@dataclass
class Joins:
    """Holds the members of one FROM clause, and the equalities of its joins and of its WHERE."""

    members: list[Relation] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    # The equalities of WHERE between an outer query's term and one of a member.
    correlations: list[Equality] = field(default_factory=list)
    # An outer join may put NULLs in place of their rows.
    nullable: set[Relation] = field(default_factory=set)
    # Whether one of their rows counts depends on their other rows: the right of a semi, anti or ASOF join.
    searched: set[Relation] = field(default_factory=set)
    has_asof: bool = False

    def join(self, kind: str, left: list[Relation], right: list[Relation], equalities: list[Equality]) -> None:
        """`kind` is DuckDB's name for the type of the join."""
        if kind == "INNER":
            self._connect(equalities, [*left, *right], [*left, *right])
        elif kind != "FULL":
            self._connect(equalities, *((right, left) if kind == "RIGHT" else (left, right)))
        self.nullable.update(right if kind in ("LEFT", "FULL") else (), left if kind in ("RIGHT", "FULL") else ())
        self.searched.update(right if kind in ("SEMI", "ANTI") else ())

    def join_asof(self, kind: str, left: list[Relation], right: list[Relation], equalities: list[Equality]) -> None:
        self._connect(equalities, left, right)
        self.nullable.update(right if kind == "LEFT" else ())
        self.searched.update(right)
        self.has_asof = True

    def where(self, equalities: list[Equality]) -> None:
        self._connect(equalities, self.members, self.members)
        for outer, own in _both_ways(equalities):
            if (member := self.member_of(own)) and member not in self.searched and not self.member_of(outer):
                self.correlations.append((outer, own))

    def member_of(self, term: Term) -> Relation | None:
        """Returns the member from whose rows alone the term takes its values, but for NULL."""
        relation = terms.only_relation(term)
        member = next((each for each in self.members if each is relation), None)
        # An expression such as coalesce(x, 0) makes a value of its own out of an outer join's NULL.
        return None if member in self.nullable and not isinstance(term, Column) else member

    def restrict(self, term: Term, demand: Demand, ties: Ties) -> bool:
        if not (member := self.member_of(term)):
            return ties.stop("no column of its result comes from a single table")
        if member in self.searched or (member in self.nullable and demand.takes_null):
            return ties.stop("its key would come from the side of an outer join that may be NULL")
        is_exact = member.restrict(term, demand, ties)
        self._spread(member, {term: demand._replace(takes_null=False)}, ties)
        return is_exact

    def origins(self, term: Term) -> list[Origin] | None:
        return member.origins(term) if (member := self.member_of(term)) else None

    def keys(self) -> Iterator[Key]:
        """Each joined row comes from one row of a member that is never NULL, so that member's keys divide them."""
        for member in self.members:
            for name, column in zip(member.names, member.columns, strict=True):
                yield Key(name, functools.partial(self.restrict, column, ALL_KEYS))
            for key in () if member in self.nullable | self.searched else member.hidden_keys():
                yield Key(key.name, functools.partial(self._follow, member, key))

    def _follow(self, member: Relation, key: Key, ties: Ties) -> bool:
        is_exact = key.tie(ties)
        self._spread(member, {}, ties)
        return is_exact

    def instability(self) -> str:
        return "an ASOF join may match any of several rows" if self.has_asof else ""

    def _connect(
        self, equalities: list[Equality], sources: Collection[Relation], targets: Collection[Relation]
    ) -> None:
        for known, term in _both_ways(equalities):
            source, target = self.member_of(known), self.member_of(term)
            if target and source in sources and target in targets and target not in self.searched:
                self.edges.append(Edge(known, term, target, target.restrict))

    def _spread(self, start: Relation, demanded: dict[Term, Demand], ties: Ties) -> None:
        """Reaches each relation by the shortest way, and by the demand itself before the values of another slice."""
        reached, waiting = {start: 0}, list(self.edges)

        def distance(edge: Edge) -> int:
            return 0 if edge.known in demanded else 1 + steps[edge]

        while steps := {
            edge: reached[source]
            for edge in waiting
            if (source := self._relation_of(edge.known)) in reached and source and edge.target not in reached
        }:
            waiting.remove(edge := min(steps, key=distance))
            demand = demanded.get(edge.known) or self._values_of(edge.known, ties)
            if demand and terms.compare_exactly(terms.type_of(edge.known), terms.type_of(edge.term)):
                tied = len(ties.scans)
                edge.restrict(edge.term, demand, ties)
                if len(ties.scans) > tied:
                    reached[edge.target], demanded[edge.term] = distance(edge), demand

    def _relation_of(self, term: Term) -> Relation | None:
        relation = terms.only_relation(term)
        return relation if isinstance(relation, Relation) else None

    def _values_of(self, term: Term, ties: Ties) -> Demand | None:
        origins = source.origins(term) if (source := self._relation_of(term)) else None
        return Demand(tuple(origins)) if origins and all(each.scan in ties.scans for each in origins) else None


def _both_ways(equalities: Iterable[Equality]) -> list[Equality]:
    return [pair for one, other in equalities for pair in ((one, other), (other, one))]
