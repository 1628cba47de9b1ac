"""Splits a query at an aggregate: beneath it a state that partial results add up to, and above it all the rest."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from lakemill.tables import fold
from lakemill.v1 import refresh_pb2 as pb
from lakemill_common.refreshing import state_name
from lakemill_planner.refresh import reader, slicings, terms, trees
from lakemill_planner.refresh.aggregates import State
from lakemill_planner.refresh.operators.relation import ALL_KEYS, Key, Relation
from lakemill_planner.refresh.operators.select import Select
from lakemill_planner.refresh.operators.stages import Grouping, Window
from lakemill_planner.refresh.terms import Call, Term
from lakemill_planner.refresh.trees import ObstacleError
from lakemill_planner.sql.ast import Tree


class Split(NamedTuple):
    """Holds a fold, and the SELECT that gives the original's rows from its state."""

    select: Select
    fold: pb.Fold
    above: Tree


def folding(root: Tree, splits: list[Split]) -> pb.Folding:
    numbers = {id(each.select.node): number for number, each in enumerate(splits)}

    def over_state(node: Tree) -> Tree | None:
        if (number := numbers.get(id(node))) is None:
            return None
        # Its own subqueries may be folded too.
        above = splits[number].above | {"from_table": trees.table(state_name(number))}
        return trees.replaced(above, over_state)  # type: ignore[no-any-return]

    return pb.Folding(folds=[each.fold for each in splits], sql=trees.printed(trees.replaced(root, over_state)))


class Splitter:
    """Splits one aggregating SELECT. Raises ObstacleError."""

    def __init__(self, select: Select, grouping: Grouping) -> None:
        self._select, self._grouping, self._node = select, grouping, select.node
        self._state = State()
        # The expression over the state that stands for each group and each aggregate.
        self._values: dict[Term, str] = {}

    def split(self) -> Split:
        select, state = self._select, self._state
        if self._grouping.has_sets:
            raise ObstacleError("it has ROLLUP, CUBE or GROUPING SETS")
        if any(item["class"] == "STAR" for item in self._node["select_list"]):
            raise ObstacleError("it has * beside an aggregate")
        beneath = [each for source in self._sources() for each in source.walk()]
        if instability := next(filter(None, [select.joins.instability(), *(x.instability() for x in beneath)]), ""):
            raise ObstacleError(f"beneath its aggregate, {instability}")
        for term, node in self._groups():
            if not terms.is_exact(kind := terms.type_of(term)):
                raise ObstacleError(f"it groups by a value of {f'the type {kind}' if kind else 'an unknown type'}")
            self._values[term] = state.keep(self._without_aliases(node), kind, pb.STATE_ROLE_GROUP)
        state.keep(trees.expression("count(*)"), "BIGINT", pb.STATE_ROLE_ROWS)
        for call, node in self._grouping.aggregates.items():
            self._values[call] = state.value_of(call, self._without_aliases(node))
        fold_ = pb.Fold(
            sql=trees.printed(self._partial()),
            columns=[each.column for each in state.columns.values()],
            scans=sorted(scan.number for source in self._sources() for scan in source.scans()),
            tie_checks=[check for each in beneath if isinstance(each, Select) for check in _tie_checks(each)],
            limits=state.limits,
        )
        above = self._above()
        fold_.parts.extend(self._parts())
        return Split(select, fold_, above)

    def _sources(self) -> list[Relation]:
        """Returns what is read before the rows are grouped."""
        select, found = self._select, dict.fromkeys(self._select.joins.members)

        def visit(node: Tree) -> None:
            if inner := select.subqueries.get(id(node)):
                found[inner] = None
            trees.replaced(select.aliased.get(id(node)), visit)

        clauses = [self._node["from_table"], self._node["where_clause"], *self._grouping.aggregates.values()]
        trees.replaced([*clauses, *(node for _, node in self._groups())], visit)
        return list(found)

    def _groups(self) -> list[tuple[Term, Tree]]:
        items, outputs = self._node["select_list"], self._select.outputs
        if self._node["aggregate_handling"] != "FORCE_AGGREGATES":
            listed = self._node["group_expressions"]
            nodes = [each if (index := reader.position(each)) is None else items[index] for each in listed]
            return list(zip(self._grouping.groups, nodes, strict=True))
        if not self._grouping.groups and not all(any(terms.leaves(each)) for each in outputs):
            raise ObstacleError("its GROUP BY ALL has only constants to group by")
        return [(term, item) for term, item in zip(outputs, items, strict=True) if reader.is_group(term)]

    def _without_aliases(self, part: Any) -> Any:
        """The state's query has another SELECT list, so a name that means an item of this one must be spelled out."""

        def spelled_out(node: Tree) -> Tree | None:
            meant = self._select.aliased.get(id(node))
            return meant and self._without_aliases(meant) | {"alias": node["alias"]}

        return trees.replaced(part, spelled_out)

    def _partial(self) -> Tree:
        kept = list(self._state.columns.values())
        groups = [trees.expression(str(n)) for n, each in enumerate(kept, 1) if each.column.role == pb.STATE_ROLE_GROUP]
        return trees.select(
            [each.node | {"alias": each.column.name} for each in kept],
            from_table=self._node["from_table"],
            where_clause=self._without_aliases(self._node["where_clause"]),
            group_expressions=groups,
            group_sets=[list(range(len(groups)))] if groups else [],
        )

    def _parts(self) -> Iterator[pb.FoldPart]:
        joins, names = self._select.joins, dict[Term | None, list[str]]()
        for each in self._state.columns.values():
            if each.column.role != pb.STATE_ROLE_GROUP:
                names.setdefault(each.distinct, []).append(each.column.name)
        for distinct, columns in names.items():
            keys = [Key("", functools.partial(joins.restrict, distinct, ALL_KEYS))] if distinct else joins.keys()
            try:
                found = slicings.best(keys, exactly=True)
            except ObstacleError as error:
                raise ObstacleError(f"beneath its aggregate, {error}") from None
            yield pb.FoldPart(columns=columns, slicings=found)

    def _above(self) -> Tree:
        node = self._node
        names = zip(node["select_list"], self._select.names, strict=True)
        return trees.select(
            [self._over_state(item) | {"alias": name} for item, name in names],
            where_clause=node["having"] and self._over_state(node["having"]),
            qualify=node["qualify"] and self._over_state(node["qualify"]),
            modifiers=[trees.with_operands(each, self._ordering) for each in node["modifiers"]],
        )

    def _ordering(self, node: Tree) -> Tree:
        """In ORDER BY and DISTINCT ON, a name by itself means the output of that name before all else."""
        parts, aliases = node.get("column_names", ()), {fold(item["alias"]) for item in self._node["select_list"]}
        is_output = node["class"] == "STAR" or (len(parts) == 1 and fold(parts[0]) in aliases)
        return node if is_output or reader.position(node) is not None else self._over_state(node)

    def _over_state(self, node: Tree) -> Tree:
        term = self._select.terms[id(node)]
        if term in self._values and any(terms.leaves(term)):
            return trees.expression(self._values[term]) | {"alias": node["alias"]}
        if meant := self._select.aliased.get(id(node)):
            return self._over_state(meant) | {"alias": node["alias"]}
        if node["class"] in ("COLUMN_REF", "LAMBDA") or (isinstance(term, Call) and node["class"] != "WINDOW"):
            raise ObstacleError("it is not certain what a name or a call beside its aggregates means")
        if (inner := self._select.subqueries.get(id(node))) and self._reads_own_rows(inner):
            raise ObstacleError("a subquery beside its aggregates reads their groups")
        return trees.with_operands(node, self._over_state)

    def _reads_own_rows(self, inner: Relation) -> bool:
        used = (term for each in inner.walk() if isinstance(each, Select) for term in each.terms.values())
        return any(column.relation in self._select.joins.members for term in used for column in terms.columns(term))


def _tie_checks(select: Select) -> Iterator[str]:
    """Yields a query for each window that has to choose between rows, which finds those that it cannot tell apart."""
    for window in (stage for stage in select.stages if isinstance(stage, Window) and stage.breaks_ties):
        peers = [*window.node["partitions"], *(order["expression"] for order in window.node["orders"])]
        count = trees.expression("count(*) OVER ()") | {"partitions": peers}
        yield trees.printed(select.node | {"qualify": trees.expression("x > 1", x=count), "modifiers": []})
