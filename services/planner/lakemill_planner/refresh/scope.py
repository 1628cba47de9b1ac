"""Resolves the names in one SELECT as DuckDB does. A name that is in doubt becomes an opaque term, and is no key."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lakemill.tables import fold
from lakemill_planner.refresh.terms import Opaque, Term
from lakemill_planner.refresh.trees import ObstacleError
from lakemill_planner.sql.ast import Tree


class Named(NamedTuple):
    """Is a column that a query can name."""

    # The alias of its table, folded.
    table: str
    name: str
    term: Term


@dataclass
class Scope:
    """Holds what the expressions of one SELECT can name."""

    outer: "Scope | None" = None
    # The query is a view or a CTE, and was written where it could see none of the queries that are now around it.
    is_inlined: bool = False
    # What `*` gives, where the two columns of a USING are one, and what can be named with its table.
    unqualified: list[Named] = field(default_factory=list)
    qualified: list[Named] = field(default_factory=list)
    aliases: dict[str, list[tuple[Term, Tree]]] = field(default_factory=dict)

    def resolve(self, parts: Sequence[str], *, alias_may_win: bool = False) -> Term:
        names = [fold(part) for part in parts]
        if not any(self._own_mentions(names)):
            # It is a lambda's parameter, or a name that DuckDB made up for a column.
            if not (self.outer and self.outer.mentions(names) and all(each.name for each in self.qualified)):
                return Opaque(tuple(self._everything()))
            if self.is_inlined:
                raise ObstacleError(f"a CTE reads {'.'.join(parts)} from a query around it")
            return self.outer.resolve(parts, alias_may_win=True)
        if len(names) == 1:
            columns = [each.term for each in self.unqualified if fold(each.name) == names[0]]
            aliases = [term for term, _ in self.aliases.get(names[0], ())]
            # A table's name stands for its whole row, and an outer column may come before an alias.
            is_doubtful = any(each.table == names[0] for each in self.qualified) or (
                self.outer and not self.is_inlined and self.outer.mentions(names)
            )
            meanings = {*columns, *(aliases if alias_may_win or not columns else ())}
            if len(meanings) == 1 and (columns or not is_doubtful):
                return meanings.pop()
        elif len(exact := [each.term for each in self.qualified if [each.table, fold(each.name)] == names]) == 1:
            return exact[0]
        return Opaque(tuple(self.mentions(names)))

    def alias_named(self, parts: Sequence[str], term: Term) -> Tree | None:
        """Returns the expression that a name stands for, if the name was resolved to `term` as an alias alone."""
        if len(parts) > 1 or any(fold(each.name) == fold(parts[0]) for each in self.unqualified):
            return None
        return next((node for meant, node in self.aliases.get(fold(parts[0]), ()) if meant == term), None)

    def mentions(self, names: Sequence[str]) -> list[Term]:
        """Returns all that a dotted name could read, here or further out."""
        return [*self._own_mentions(names), *(self.outer.mentions(names) if self.outer else ())]

    def _everything(self) -> list[Term]:
        return [*(each.term for each in self.qualified), *(self.outer._everything() if self.outer else ())]

    def _own_mentions(self, names: Sequence[str]) -> Iterator[Term]:
        # The last part of `a.b` is never looked up by itself: `a` is a table, or a column that has the field `b`.
        leading = names[:-1] or names
        for each in (*self.qualified, *self.unqualified):
            if each.table in leading or fold(each.name) in leading:
                yield each.term
        for name in leading:
            yield from (term for term, _ in self.aliases.get(name, ()))
