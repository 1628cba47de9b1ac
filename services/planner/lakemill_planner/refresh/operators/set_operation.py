"""Holds the rule of UNION, EXCEPT and INTERSECT: a demand goes to both branches."""

from collections.abc import Sequence

from lakemill.tables import fold
from lakemill_planner.refresh import terms
from lakemill_planner.refresh.operators.relation import Demand, Origin, Relation, Ties
from lakemill_planner.refresh.operators.stages import Limit
from lakemill_planner.refresh.terms import Column, Opaque, Term
from lakemill_planner.refresh.trees import ObstacleError


class SetOperation(Relation):
    """Is a set operation over two branches."""

    def __init__(self, left: Relation, right: Relation, *, by_name: bool, compares_rows: bool, has_limit: bool) -> None:
        known = set(map(fold, left.names))
        super().__init__([*left.names, *(name for name in right.names if by_name and fold(name) not in known)])
        if by_name and not all((*left.names, *right.names)):
            raise ObstacleError("a branch of its UNION BY NAME has a column with no name")
        self._compares_rows, self._has_limit = compares_rows, has_limit
        # For each branch, what it gives for each column.
        self._branches: dict[Relation, Sequence[Term]] = {
            branch: self._named(branch) if by_name else branch.columns for branch in (left, right)
        }

    @property
    def inputs(self) -> Sequence[Relation]:
        return list(self._branches)

    def type_of(self, index: int) -> str:
        kinds = {terms.type_of(each[index]) for each in self._branches.values() if isinstance(each[index], Column)}
        return kinds.pop() if len(kinds) == 1 else "BIGINT" if terms.are_integers(*kinds) else ""

    def read(self, index: int) -> None:
        for given in self._branches.values():
            terms.mark_read(given[index])

    def restrict(self, term: Term, demand: Demand, ties: Ties) -> bool:
        if self._has_limit:
            return ties.stop(Limit().obstacle(term))
        if not self._keeps_values(term):
            return ties.stop("the branches of its UNION differ in their types")
        answers = [
            branch.restrict(own, demand, ties) if terms.only_relation(own) else ties.stop("a branch lacks the key")
            for branch, own in self._in_branches(term)
        ]
        return all(answers)

    def origins(self, term: Term) -> list[Origin] | None:
        if not self._keeps_values(term):
            return None
        found = [branch.origins(own) if terms.only_relation(own) else None for branch, own in self._in_branches(term)]
        return [origin for each in found for origin in each or ()] if all(found) else None

    def instability(self) -> str:
        if self._has_limit:
            return Limit().instability()
        if self._compares_rows and not all(terms.is_exact(terms.type_of(each)) for each in self.columns):
            return "a set operation may keep any of several values that count as equal"
        return ""

    def _named(self, branch: Relation) -> list[Term]:
        own: dict[str, Term] = dict(zip(map(fold, branch.names), branch.columns, strict=True))
        return [own.get(fold(name), Opaque(())) for name in self.names]

    def _in_branches(self, term: Term) -> list[tuple[Relation, Term]]:
        return [(branch, terms.substituted(term, given)) for branch, given in self._branches.items()]

    def _keeps_values(self, term: Term) -> bool:
        """Whether the term is the same before the branches are cast to their common types as after."""
        if isinstance(term, Column):
            return terms.is_exact(self.type_of(term.index))
        return all(
            terms.is_exact(kind := self.type_of(each.index)) and terms.type_of(given[each.index]) == kind
            for each in terms.columns(term)
            for given in self._branches.values()
        )
