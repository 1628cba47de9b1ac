"""Holds the rule of a SELECT: a demand on its output becomes one on its FROM clause, if every stage lets it pass."""

from collections.abc import Iterator, Sequence

from lakemill_planner.refresh import terms
from lakemill_planner.refresh.operators.joins import Edge, Joins
from lakemill_planner.refresh.operators.relation import Demand, Key, Origin, Relation, Ties
from lakemill_planner.refresh.operators.stages import Grouping, Stage
from lakemill_planner.refresh.terms import Term
from lakemill_planner.sql.ast import Tree


class Select(Relation):
    """Is one SELECT, with its clauses."""

    def __init__(self, node: Tree) -> None:
        super().__init__([])
        self.node = node
        self.joins = Joins()
        self.outputs: list[Term] = []
        self.stages: list[Stage] = []
        # By the id of the expression's node.
        self.subqueries: dict[int, Relation] = {}
        # By the id of each node of its expressions: its term and, for a name that means an alias, what that stands for.
        self.terms: dict[int, Term] = {}
        self.aliased: dict[int, Tree] = {}
        self._read: set[int] = set()
        self._types: dict[int, str] = {}

    @property
    def inputs(self) -> Sequence[Relation]:
        return [*self.joins.members, *self.subqueries.values()]

    @property
    def grouping(self) -> Grouping | None:
        return next((stage for stage in self.stages if isinstance(stage, Grouping)), None)

    def type_of(self, index: int) -> str:
        if index not in self._types:
            self._types[index] = terms.type_of(self.outputs[index])
        return self._types[index]

    def read(self, index: int) -> None:
        if index not in self._read:
            self._read.add(index)
            terms.mark_read(self.outputs[index])

    def restrict(self, term: Term, demand: Demand, ties: Ties) -> bool:
        key = terms.substituted(term, self.outputs)
        if obstacle := next(filter(None, (stage.obstacle(key) for stage in self.stages)), ""):
            return ties.stop(obstacle)
        return self.joins.restrict(key, demand, ties)

    def origins(self, term: Term) -> list[Origin] | None:
        return None if self._has_grouping_sets else self.joins.origins(terms.substituted(term, self.outputs))

    def hidden_keys(self) -> Iterator[Key]:
        return iter(()) if self.stages else self.joins.keys()

    def instability(self) -> str:
        return self.joins.instability() or next(filter(None, (stage.instability() for stage in self.stages)), "")

    def correlate(self, inner: Relation) -> None:
        """A subquery whose WHERE compares with this query's row needs only the rows that pass, whatever it does."""
        if isinstance(inner, Select) and not inner._has_grouping_sets:
            for outer, own in inner.joins.correlations:
                if self.joins.member_of(outer):
                    self.joins.edges.append(Edge(outer, own, inner, inner.joins.restrict))

    def require_in(self, term: Term, inner: Relation) -> None:
        """Notes a condition `term IN (inner)` that every row must meet, and for which NULL is as good as false."""
        if self.joins.member_of(term) and len(inner.names) == 1:
            self.joins.edges.append(Edge(term, inner.columns[0], inner, inner.restrict))

    @property
    def _has_grouping_sets(self) -> bool:
        return bool(self.grouping and self.grouping.has_sets)
