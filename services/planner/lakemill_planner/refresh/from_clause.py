"""Reads the FROM clause of one SELECT: its members, the names that they bring, and how they are joined."""

from collections.abc import Callable
from typing import NamedTuple

from lakemill.tables import fold
from lakemill_planner.refresh import terms, trees
from lakemill_planner.refresh.expressions import Expressions
from lakemill_planner.refresh.operators.relation import Generated, Relation
from lakemill_planner.refresh.operators.select import Select
from lakemill_planner.refresh.scope import Named, Scope
from lakemill_planner.refresh.terms import Opaque, Term
from lakemill_planner.refresh.trees import ObstacleError
from lakemill_planner.sql.ast import Tree

# Each gives one column, which has the function's name.
_GENERATORS = ("range", "generate_series", "unnest")


class Side(NamedTuple):
    """Holds one side of a join: its members, and their columns as `Scope` lists them."""

    members: list[Relation]
    unqualified: list[Named]
    qualified: list[Named]


_NOTHING = Side([], [], [])


class FromClause:
    """Fills in the joins of a SELECT and its scope."""

    def __init__(self, select: Select, read: Expressions, member: Callable[[Tree, Scope], Relation]) -> None:
        self._select, self._read, self._member = select, read, member

    def read(self) -> None:
        self._see(self._side(self._select.node["from_table"], _NOTHING))

    def _see(self, *sides: Side) -> None:
        self._read.scope.unqualified = [each for side in sides for each in side.unqualified]
        self._read.scope.qualified = [each for side in sides for each in side.qualified]

    def _side(self, node: Tree, before: Side) -> Side:
        """`before` holds the members to its left, which a subquery or a table function may read."""
        if node["sample"]:
            raise ObstacleError("it takes a sample")
        if node["type"] == "EMPTY":
            return _NOTHING
        if node["type"] == "JOIN":
            return self._join(node, before)
        self._see(before)
        relation = self._relation(node)
        self._select.joins.members.append(relation)
        table = fold(node["alias"] or node.get("function", {}).get("function_name", "unnamed_subquery"))
        aliases = node.get("column_name_alias", [])
        names = [*aliases, *relation.names[len(aliases) :]]
        if len(names) > len(relation.names) or (aliases and len(set(map(fold, names))) < len(names)):
            raise ObstacleError(f"it is not certain which columns {table} has")
        columns = [Named(table, name, term) for name, term in zip(names, relation.columns, strict=True)]
        return Side([relation], columns, columns)

    def _relation(self, node: Tree) -> Relation:
        if node["type"] in ("BASE_TABLE", "SUBQUERY"):
            return self._member(node, self._read.scope)
        if node["type"] == "EXPRESSION_LIST":
            arguments = [value for row in node["values"] for value in row]
            names = node["expected_names"] or [f"col{index}" for index in range(len(node["values"][0]))]
        elif node["type"] != "TABLE_FUNCTION":
            raise ObstacleError("it has a PIVOT, an UNPIVOT or a DESCRIBE")
        elif (name := fold(node["function"]["function_name"])) in _GENERATORS:
            arguments = node["function"]["children"]
            names = [name, *(["ordinality"] if node["with_ordinality"] == "WITH_ORDINALITY" else [])]
        else:
            raise ObstacleError(f"it reads {name}()")
        for argument in arguments:
            self._read.deciding(argument)
        return Generated(names, node)

    def _join(self, node: Tree, before: Side) -> Side:
        kind, is_asof = node["join_type"], node["ref_type"] == "ASOF"
        if node["ref_type"] == "POSITIONAL" or node["alias"] or (is_asof and kind not in ("INNER", "LEFT")):
            raise ObstacleError("it has a positional join, a join with an alias, or an unusual ASOF join")
        left = self._side(node["left"], before)
        earlier = Side(
            [*before.members, *left.members], before.unqualified + left.unqualified, before.qualified + left.qualified
        )
        right = self._side(node["right"], earlier)
        shared = self._shared(node, left, right)
        self._see(left, right)
        self._refuse_lateral_names(node["condition"], before)
        equalities = [*self._read.equalities(node["condition"]), *shared.values()]
        if is_asof:
            # The last column of its USING is compared with >=.
            self._select.joins.join_asof(kind, left.members, right.members, equalities[: -1 if shared else None])
        else:
            self._select.joins.join(kind, left.members, right.members, equalities)
        members = [*left.members, *right.members]
        if kind in ("SEMI", "ANTI"):
            return Side(members, left.unqualified, left.qualified)
        merged = [
            each._replace(term=_merged(kind, *shared[fold(each.name)])) if fold(each.name) in shared else each
            for each in left.unqualified
        ]
        rest = [each for each in right.unqualified if fold(each.name) not in shared]
        return Side(members, [*merged, *rest], [*left.qualified, *right.qualified])

    def _shared(self, node: Tree, left: Side, right: Side) -> dict[str, tuple[Term, Term]]:
        """Returns the two columns of each name that USING or NATURAL joins on."""
        names = [fold(name) for name in node["using_columns"]]
        if node["ref_type"] == "NATURAL":
            on_right = {fold(each.name) for each in right.unqualified}
            names = [fold(each.name) for each in left.unqualified if fold(each.name) in on_right]
        shared = {}
        for name in names:
            found = [[each.term for each in side.unqualified if fold(each.name) == name] for side in (left, right)]
            if not name or any(len(each) != 1 for each in found):
                raise ObstacleError("it is not certain which columns its USING or NATURAL join compares")
            shared[name] = found[0][0], found[1][0]
            terms.mark_read(Opaque(shared[name]))
        return shared

    def _refuse_lateral_names(self, condition: Tree | None, before: Side) -> None:
        """In `a, b JOIN c ON ...` the condition may name `a`, which is in the scope of neither side."""
        earlier, own = Scope(None, False, before.unqualified, before.qualified), self._read.scope

        def check(node: Tree) -> None:
            names = [fold(part) for part in node.get("column_names", ())]
            if (
                names
                and earlier.mentions(names)
                and not Scope(None, False, own.unqualified, own.qualified).mentions(names)
            ):
                raise ObstacleError("the condition of a join names a table outside it")

        if before.members:
            trees.replaced(condition, check)


def _merged(kind: str, left: Term, right: Term) -> Term:
    return Opaque((left, right)) if kind == "FULL" else right if kind == "RIGHT" else left
