"""Reads a query into operators. On the way it inlines views and CTEs in the tree, and numbers the scans there."""

import copy
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lakemill.tables import RESERVED_PREFIX, Table, fold
from lakemill.v1.refresh_pb2 import RefreshInput
from lakemill_common.lake_settings import ALIAS
from lakemill_common.refreshing import scan_name
from lakemill_planner.refresh import terms, trees
from lakemill_planner.refresh.expressions import Expressions
from lakemill_planner.refresh.from_clause import FromClause
from lakemill_planner.refresh.operators.relation import Relation, Scan
from lakemill_planner.refresh.operators.select import Select
from lakemill_planner.refresh.operators.set_operation import SetOperation
from lakemill_planner.refresh.operators.stages import Distinct, Grouping, Limit
from lakemill_planner.refresh.scope import Scope
from lakemill_planner.refresh.terms import Call, Term
from lakemill_planner.refresh.trees import ObstacleError
from lakemill_planner.sql.ast import Tree

# A CTE is inlined wherever it is read, so a chain of them can double with each link.
_MAX_QUERIES = 400


class Cte(NamedTuple):
    """Holds a CTE's definition, with the CTEs that it can read."""

    definition: Tree
    visible: Mapping[str, "Cte"]


class Reader:
    """Reads one query, with the views behind it."""

    def __init__(self, inputs: Iterable[RefreshInput]) -> None:
        self._inputs = {Table.of(each.name): each for each in inputs}
        self._queries = 0
        self.scans: list[Scan] = []

    def query(self, node: Tree, outer: Scope | None, ctes: Mapping[str, Cte], is_inlined: bool = False) -> Relation:
        self._queries += 1
        if self._queries > _MAX_QUERIES:
            raise ObstacleError(f"it has over {_MAX_QUERIES} SELECTs once its views and CTEs are inlined")
        for entry in node["cte_map"]["map"]:
            ctes = {**ctes, fold(entry["key"]): Cte(entry["value"], ctes)}
        node["cte_map"] = {"map": []}
        if node["type"] == "SELECT_NODE":
            return self._select(node, Scope(outer, is_inlined), ctes)
        if node["type"] != "SET_OPERATION_NODE":
            raise ObstacleError("it has a recursive CTE")
        return self._set_operation(node, *(self.query(node[x], outer, ctes, is_inlined) for x in ("left", "right")))

    def _named(self, reference: Tree, scope: Scope, ctes: Mapping[str, Cte]) -> Relation:
        """Reads a table, a view or a CTE, and puts what stands for it in place of its name."""
        name, aliases = reference["table_name"], reference["column_name_alias"]
        kept = {"alias": reference["alias"] or name, "column_name_alias": aliases}
        source = self._inputs.get(Table(reference["schema_name"], name))
        if cte := None if reference["schema_name"] else ctes.get(fold(name)):
            node, visible = copy.deepcopy(cte.definition["query"]["node"]), cte.visible
            kept["column_name_alias"] = [*aliases, *cte.definition["aliases"][len(aliases) :]]
        elif (
            not (source and (source.view_sql or source.columns))
            or reference["at_clause"]
            or fold(reference["catalog_name"]) not in ("", ALIAS)
        ):
            raise ObstacleError(f"it reads {name}, which is not a table of the lake")
        elif source.view_sql:
            node, visible = trees.parse(source.view_sql), {}
        elif any(fold(column.name).startswith(RESERVED_PREFIX) for column in source.columns):
            raise ObstacleError(f"a column of {name} has a name that starts with {RESERVED_PREFIX}")
        else:
            self.scans.append(scan := Scan(len(self.scans), source))
            _replace(reference, trees.table(scan_name(scan.number)) | kept)
            return scan
        _replace(reference, trees.subquery(node) | kept)
        return self.query(node, scope, visible, is_inlined=True)

    def _select(self, node: Tree, scope: Scope, ctes: Mapping[str, Cte]) -> Select:
        if node["sample"]:
            raise ObstacleError("it takes a sample")
        select = Select(node)
        read = Expressions(select, scope, lambda inner, around: self.query(inner, around, ctes))
        FromClause(select, read, lambda reference, around: self._member(reference, around, ctes)).read()
        # A subquery in the condition of a join is asked about rows that the join may then leave out.
        in_joins = set(select.subqueries)
        for name, term in [each for item in node["select_list"] for each in read.items(item)]:
            select.names.append(name)
            select.outputs.append(term)
        select.joins.where(read.equalities(node["where_clause"]))
        for each in trees.conjuncts(node["where_clause"]):
            if each.get("subquery_type") == "ANY" and each["comparison_type"] == "COMPARE_EQUAL":
                select.require_in(select.terms[id(each["child"])], select.subqueries[id(each)])
        groups = [_listed(each, select, read) for each in node["group_expressions"]]
        if node["qualify"]:
            read.deciding(node["qualify"])
        read.alias_may_win = True
        if node["having"]:
            read.deciding(node["having"])
        _read_modifiers(select, read)
        if groups_by_all := node["aggregate_handling"] == "FORCE_AGGREGATES":
            groups = [term for term in select.outputs if is_group(term)]
        if groups_by_all or node["group_sets"] or node["having"] or read.aggregates:
            has_sets = node["group_sets"] not in ([], [list(range(len(node["group_expressions"])))])
            select.stages.insert(0, Grouping(groups, read.aggregates, has_sets))
        for term in groups:
            terms.mark_read(term)
        for inner in (inner for key, inner in select.subqueries.items() if key not in in_joins):
            select.correlate(inner)
        return select

    def _member(self, reference: Tree, scope: Scope, ctes: Mapping[str, Cte]) -> Relation:
        if reference["type"] == "BASE_TABLE":
            relation = self._named(reference, scope, ctes)
        else:
            relation = self.query(reference["subquery"]["node"], scope, ctes)
        _make_distinct(relation.names)
        return relation

    def _set_operation(self, node: Tree, left: Relation, right: Relation) -> Relation:
        if re.search("'class': 'SUBQUERY'", str(node["modifiers"])):
            raise ObstacleError("a set operation is ordered or limited by a subquery")
        compares_rows = not (node["setop_all"] and node["setop_type"].startswith("UNION"))
        has_limit = any("LIMIT" in each["type"] for each in node["modifiers"])
        by_name = node["setop_type"] == "UNION_BY_NAME"
        result = SetOperation(left, right, by_name=by_name, compares_rows=compares_rows, has_limit=has_limit)
        for each in result.columns if compares_rows or node["modifiers"] else ():
            terms.mark_read(each)
        return result


def is_group(output: Term) -> bool:
    """Whether GROUP BY ALL groups by an item of the SELECT list."""
    return any(terms.leaves(output)) and not any(isinstance(part, Call) for part in terms.parts(output))


def position(node: Tree) -> int | None:
    """Returns the index of the output that a number in GROUP BY, ORDER BY or DISTINCT ON stands for."""
    is_number = node["class"] == "CONSTANT" and node["value"]["type"]["id"] == "INTEGER"
    return int(node["value"]["value"]) - 1 if is_number else None


def _listed(node: Tree, select: Select, read: Expressions) -> Term:
    index = position(node)
    if index is not None and not 0 <= index < len(select.outputs):
        raise ObstacleError("it does not bind")
    return read.deciding(node) if index is None else select.outputs[index]


def _read_modifiers(select: Select, read: Expressions) -> None:
    for modifier in select.node["modifiers"]:
        # Any column may decide which rows are kept, or their order in a list that is made of them.
        for each in select.columns:
            terms.mark_read(each)
        if modifier["type"] == "DISTINCT_MODIFIER":
            targets = [_listed(each, select, read) for each in modifier["distinct_on_targets"]]
            select.stages.append(Distinct(targets or select.outputs, bool(targets)))
        elif modifier["type"] == "ORDER_MODIFIER":
            for order in modifier["orders"]:
                if order["expression"]["class"] != "STAR" or order["expression"]["expr"]:
                    read.deciding(order["expression"])
        else:
            select.stages.append(Limit())
            for bound in filter(None, (modifier["limit"], modifier["offset"])):
                read.deciding(bound)


def _make_distinct(names: list[str]) -> None:
    """In a subquery a repeated name means its first column. DuckDB gives the others a suffix."""
    seen: set[str] = set()
    for index, name in enumerate(map(fold, list(names))):
        if name and name in seen:
            if any(fold(each).startswith((f"{name}_", f"{name}:")) for each in names):
                raise ObstacleError(f"a subquery has two columns named {name}")
            names[index] = ""
        seen.add(name)


def _replace(node: Tree, other: Tree) -> None:
    node.clear()
    node.update(other)
