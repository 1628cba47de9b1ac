"""Reads the expressions of one SELECT into terms, and notes the aggregates, windows and subqueries among them."""

from collections.abc import Callable, Iterator

from lakemill.tables import fold
from lakemill_planner.refresh import functions, terms, trees
from lakemill_planner.refresh.operators.joins import Equality
from lakemill_planner.refresh.operators.relation import Relation
from lakemill_planner.refresh.operators.select import Select
from lakemill_planner.refresh.operators.stages import Window
from lakemill_planner.refresh.scope import Named, Scope
from lakemill_planner.refresh.terms import Call, Opaque, Term
from lakemill_planner.refresh.trees import ObstacleError
from lakemill_planner.sql.ast import Tree

_OPERATIONS = ("BETWEEN", "CASE", "CAST", "COMPARISON", "CONJUNCTION", "CONSTANT", "OPERATOR")
_REFUSED = {"STAR": "it has COLUMNS(...), or * inside an expression", "COLLATE": "it has COLLATE"}


class Expressions:
    """Reads expressions in the scope of one SELECT."""

    def __init__(self, select: Select, scope: Scope, read_query: Callable[[Tree, Scope], Relation]) -> None:
        self._select, self._read_query = select, read_query
        self.scope = scope
        self.aggregates: dict[Call, Tree] = {}
        # In HAVING and ORDER BY, DuckDB may take a name for an alias although a column has it too.
        self.alias_may_win = False

    def term(self, node: Tree) -> Term:
        self._select.terms[id(node)] = term = self._term(node)
        return term

    def deciding(self, node: Tree) -> Term:
        """Reads an expression that decides which rows there are."""
        terms.mark_read(term := self.term(node))
        return term

    def equalities(self, condition: Tree | None) -> list[Equality]:
        """Reads a condition, and returns the equalities that every row which meets it has."""
        if condition:
            self.deciding(condition)
        known, equal = self._select.terms, (x for x in trees.conjuncts(condition) if x["type"] == "COMPARE_EQUAL")
        return [(known[id(each["left"])], known[id(each["right"])]) for each in equal]

    def items(self, node: Tree) -> Iterator[tuple[str, Term]]:
        """Reads one item of a SELECT list into its columns. One that DuckDB names for its text has no name here."""
        if node["class"] == "STAR":
            yield from self._star(node)
        else:
            yield node["alias"] or node.get("column_names", [""])[-1], self._aliased(node["alias"], node)

    def _aliased(self, alias: str, node: Tree) -> Term:
        term = self.term(node)
        if alias:
            self.scope.aliases.setdefault(fold(alias), []).append((term, node))
        return term

    def _star(self, node: Tree) -> Iterator[tuple[str, Term]]:
        table, renames = fold(node["relation_name"]), node["rename_list"]
        columns = [each for each in self.scope.qualified if each.table == table] if table else self.scope.unqualified
        if node["columns"] or node["expr"] or not columns or any(each["key"]["table"] for each in renames):
            raise ObstacleError("it has COLUMNS(...), or a * over a pattern or a struct")
        excluded = {("", fold(name)) for name in node["exclude_list"]}
        excluded |= {(fold(each["table"]), fold(each["column"])) for each in node["qualified_exclude_list"]}
        kept = [each for each in columns if not excluded & {("", fold(each.name)), (each.table, fold(each.name))}]
        replaced = {fold(each["key"]): each["value"] for each in node["replace_list"]}
        renamed = {fold(each["key"]["column"]): each["value"] for each in renames}
        self._refuse_doubt(kept, {*replaced, *renamed}, columns, {name for _, name in excluded}, node)
        for _, name, term in kept:
            if new_name := renamed.get(fold(name)):
                self.scope.aliases.setdefault(fold(new_name), []).append((Opaque((term,)), node))
            yield new_name or name, self._aliased(name, replaced[fold(name)]) if fold(name) in replaced else term

    def _refuse_doubt(
        self, kept: list[Named], changed: set[str], columns: list[Named], excluded: set[str], node: Tree
    ) -> None:
        names = [fold(each.name) for each in kept]
        has_merged = len(self.scope.unqualified) != len(self.scope.qualified)
        if (
            any(names.count(name) != 1 for name in changed)
            or not excluded <= {fold(each.name) for each in columns}
            or (has_merged and node["qualified_exclude_list"])
        ):
            raise ObstacleError("it is not certain which columns its * gives")

    def _term(self, node: Tree) -> Term:
        match node["class"]:
            case "COLUMN_REF":
                term = self.scope.resolve(node["column_names"], alias_may_win=self.alias_may_win)
                if meant := self.scope.alias_named(node["column_names"], term):
                    self._select.aliased[id(node)] = meant
                return term
            case "FUNCTION":
                return self._function(node)
            case "WINDOW":
                call = Call(terms.operation(node, self.term))
                partitions = [self._select.terms[id(each)] for each in node["partitions"]]
                self._select.stages.append(Window(call, node, partitions))
                terms.mark_read(call)
                return call
            case "SUBQUERY":
                return self._subquery(node)
            case "LAMBDA":
                # Its parameters hide columns and aliases. `->` on JSON has the same node.
                aliased, term = dict(self._select.aliased), Opaque(terms.operation(node, self.term).operands)
                self._select.aliased = aliased
                return term
            case kind if kind in _OPERATIONS and node["type"] != "GROUPING_FUNCTION":
                return terms.operation(node, self.term)
        raise ObstacleError(_REFUSED.get(node["class"], "it has GROUPING(), or names a column by its position"))

    def _function(self, node: Tree) -> Term:
        name, outside = fold(node["function_name"]), self.alias_may_win
        self.alias_may_win &= not functions.is_aggregate(name)
        term: Term = terms.operation(node, self.term)
        assert isinstance(term, terms.Operation)
        self.alias_may_win = outside
        if node["catalog"] or node["schema"] not in ("", "main"):
            if functions.is_aggregate(name) or functions.multiplies_rows(name):
                raise ObstacleError(f"it calls {name}() with a dot")
            # In `x.lower()` the first argument stands where a schema would.
            return Opaque((*term.operands, *self.scope.mentions([fold(node["catalog"]), fold(node["schema"]), ""])))
        if functions.is_aggregate(name):
            read = {each.relation for each in terms.columns(term)}
            if read and read.isdisjoint(self._select.joins.members):
                raise ObstacleError("a subquery aggregates the rows of the query around it")
            self.aggregates[term := Call(term)] = node
            terms.mark_read(term)
        elif functions.multiplies_rows(name):
            terms.mark_read(term := Call(term))
            if not terms.type_of(term) or "STRUCT" in terms.type_of(term.operation.operands[0]):
                raise ObstacleError(f"it is not certain which columns its {name}() gives")
        return term

    def _subquery(self, node: Tree) -> Term:
        operands = terms.operation(node, self.term).operands
        self._select.subqueries[id(node)] = inner = self._read_query(node["subquery"]["node"], self.scope)
        for each in inner.columns if node["subquery_type"] != "EXISTS" else ():
            terms.mark_read(each)
        return Opaque(operands)
