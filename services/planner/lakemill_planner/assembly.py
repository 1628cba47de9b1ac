"""Turns nodes, their edges and their columns into the manifest's models."""

import functools
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import EDGE_ORIGIN_DEPENDS_ON, Edge, Model
from lakemill.v1.step_pb2 import Deferred, Step
from lakemill_planner import kinds
from lakemill_planner.bind.binder import Bound
from lakemill_planner.graph import Graph
from lakemill_planner.hook_assembly import add_hooks
from lakemill_planner.inlining import Inlined, Inliner
from lakemill_planner.memo import Memo, digest
from lakemill_planner.nodes.node import BODY, DataTest, Node
from lakemill_planner.row_order import ordered_nodes
from lakemill_planner.source_refs import ast_summary, source_refs
from lakemill_planner.sql.vetting import Query
from lakemill_planner.unit_tests import UnitTest


class Assembly:
    """Makes the models of one plan, or finds them in the memo."""

    def __init__(self, graph: Graph, bound: dict[Node, Bound], units: dict[Node, list[UnitTest]], memo: Memo) -> None:
        self._units = units
        self._graph, self._bound, self._memo = graph, bound, memo
        bodies = {node: node.statements.get(BODY) for node in graph.order if node.is_ephemeral}
        self._inliner = Inliner({node: body.query for node, body in bodies.items() if body and body.query})
        self._test_names: dict[str, int] = {}
        self._ordered = ordered_nodes(graph)

    def models(self) -> list[Model]:
        return [self._remembered(node) for node in self._graph.order]

    def _remembered(self, node: Node) -> Model:
        graph = self._graph
        tests = {self._distinct_name(each): each for each in graph.tests.get(node, ())}
        own = () if node.is_ephemeral else node.queries()
        queries = [*own, *(each.statement.query for each in tests.values() if each.statement.query)]
        parents = tuple((parent.name, origin) for parent, origin in graph.parents[node].items())
        declared = tuple(self._declared_inputs(node))
        added = kinds.of_materialization(node).from_views(node, self._queries_behind(node)).SerializeToString()
        given = (self._bound[node], parents, declared, added, node in self._ordered)
        key = (node, *given, *tests.items(), *self._units.get(node, ()), *self._inliner.needed_by(queries))
        if (model := self._memo.get(key)) is None:
            model = self._model(node, tests, added)
            self._memo.keep(key, model)
        return model  # type: ignore[no-any-return]

    def _queries_behind(self, node: Node) -> Iterator[Query]:
        """Yields the node's queries, and those of the models that store no rows and lead to it."""
        waiting = [node]
        for each in waiting:
            yield from each.queries()
            parents = (parent for parent in self._graph.parents[each] if parent.kind.is_view or parent.is_ephemeral)
            waiting += [parent for parent in parents if parent not in waiting]

    def _distinct_name(self, test: DataTest) -> str:
        name = test.test.name
        while (count := self._test_names.get(name, 0)) > 0:
            self._test_names[name] += 1
            name = f"{name}_{count + 1}"
        self._test_names[name] = 1
        return name

    def _declared_inputs(self, node: Node) -> list[Table]:
        """Code may read what `depends_on` names in ways that the planner cannot see."""
        origins = self._graph.parents[node].items()
        parents = [each for each, origin in origins if origin == EDGE_ORIGIN_DEPENDS_ON]
        return [table for each in parents if node.kind.runs_code and not each.is_ephemeral for table in each.tables]

    def _model(self, node: Node, tests: dict[str, DataTest], added: bytes) -> Model:
        settings, bound, parents = node.settings, self._bound[node], self._graph.parents[node]
        model = Model(
            name=node.name,
            path=node.step.path,
            description=settings.get("description", "").strip(),
            tags=settings.get("tags", ()),
            owner=settings.get("owner") or str(settings.get("meta", {}).get("owner", "")),
            config_json=settings.to_json(),
            step=node.step,
            parents=[Edge(parent=parent.name, origin=origin) for parent, origin in parents.items()],
            source_refs=source_refs(node, self._graph.producers),
            unchecked=bound.unchecked,
        )
        self._fill_step(model.step, node)
        model.step.MergeFromString(added)
        model.step.is_plain = bound.is_plain and not model.step.volatility
        model.step.stores_in_order = node.kind.stores_rows and node in self._ordered
        model.step.after.extend(parent.name for parent in parents)
        model.step.tests.extend(each.test for each in self._units.get(node, ()))
        for name, test in tests.items():
            if test.statement.query:
                self._add_test(model.step, name, test, test.statement.query)
        add_hooks(model.step, node)
        # An edit may change only the order of the rows, which their hash does not show.
        for export in model.step.exports if node in self._ordered else ():
            export.hash = digest(export.hash, model.step.hash)
        if len(bound.shapes) == 1 and not node.is_check:
            described = {name: column.description for name, column in settings.columns.items()}
            for name, kind in bound.shapes[0] or ():
                model.columns.add(name=name, type=kind, description=described.get(fold(name), ""))
        if (body := node.statements.get(BODY)) and body.query:
            model.ast.CopyFrom(ast_summary(node, body.query, self._graph.producers))
        model.content_hash = digest(model.SerializeToString(deterministic=True))
        return model

    def _fill_step(self, step: Step, node: Node) -> None:
        # Inlining into an ephemeral model's own step, which never runs, would make a chain of them quadratic.
        inline = Inlined.as_it_is if node.is_ephemeral else self._inliner.inline
        inlined = {role: inline(each.query) for role, each in node.statements.items() if each.query}
        for role, each in inlined.items():
            path = node.statements[role].path
            # Only the fields called `sql` give the model's own columns.
            wraps = path[-1] == "sql" and self._bound[node].needs_wrapping
            set_sql(step, path, "" if each.deferral else f"FROM (\n{each.sql}\n)" if wraps else each.sql)
            if (each.deferral or each.shapes) and not node.is_ephemeral:
                step.deferred.add(model=node.name, path=path, cause=each.deferral, shapes=each.shapes)
        # Inlining adds lines at the start, so the query's own are counted from its end.
        if (
            (body := node.statements.get(BODY))
            and body.query
            and step.sql
            and node.kind.stores_rows
            and not self._bound[node].needs_wrapping
        ):
            step.source_lines.extend(body.source_lines()[-1 - body.query.sql.strip().count("\n") :])
        read = [*(table for each in inlined.values() for table in each.tables), *self._declared_inputs(node)]
        step.inputs.extend(table.message for table in dict.fromkeys(read) if node.is_check or table not in node.tables)
        if body and body.query and not (step.deferred or node.hooks):
            _add_mentions(step, body.query)
        step.volatility = step.volatility or next(filter(None, (each.volatility for each in inlined.values())), "")
        hashes = (role + each.hash for role, each in sorted(inlined.items()))
        step.hash = digest(str(step.materialization), node.fingerprint, *(table.sql for table in node.tables), *hashes)

    def _add_test(self, step: Step, name: str, declared: DataTest, query: Query) -> None:
        inlined, test = self._inliner.inline(query), step.tests.add()
        test.CopyFrom(declared.test)
        test.name, test.sql, test.volatility = name, inlined.sql, inlined.volatility
        test.inputs.extend(table.message for table in inlined.tables)
        test.hash = digest(inlined.hash, str(test.severity), test.warn_if, test.error_if)
        if inlined.deferral or inlined.shapes:
            test.deferred.CopyFrom(declared.template)
            test.deferred.MergeFrom(Deferred(cause=inlined.deferral, shapes=inlined.shapes))
            test.sql = "" if inlined.deferral else test.sql
            test.ClearField("scan")
        if len(query.reads) != 1 or inlined.hash != query.hash or inlined.volatility or query.parsed.long_columns:
            test.ClearField("scan")


def _add_mentions(step: Step, query: Query) -> None:
    """A query that was wrapped, or had ephemeral models put into it, gets none."""
    inputs = {Table.of(name): index for index, name in enumerate(step.inputs)}
    indent = len(query.sql) - len(query.sql.lstrip())
    for name, end, table in query.mentions if step.sql == query.sql.strip() else ():
        if table in inputs:
            step.mentions.add(
                start=name.start - indent, end=end - indent, input=inputs[table], has_alias=name.has_alias
            )


def set_sql(step: Step, path: tuple[str, ...], sql: str) -> None:
    """Stores a query at a path of `lakemill.step_sql`: in a field, or as what can follow FROM in a map."""
    holder: Any = functools.reduce(getattr, path[:-1], step)
    if isinstance(holder, Message):
        setattr(holder, path[-1], sql)
    else:
        holder[path[-1]] = sql.removeprefix("FROM ") if sql.startswith("FROM ") or not sql else f"({sql}\n)"
