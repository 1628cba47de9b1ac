"""Binds queries to find their columns. What cannot be known is said once, and not for each descendant."""

import contextlib
import glob
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from lakemill.tables import Table, fold
from lakemill.v1.step_pb2 import Output
from lakemill_common import storage
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.renames import with_new_names
from lakemill_planner import kinds
from lakemill_planner.bind.contracts import check_contract, contract_shape
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.bind.table_layout import check_layout
from lakemill_planner.bind.workbench import UnreachableError, Workbench
from lakemill_planner.config.project import Project
from lakemill_planner.memo import Memo
from lakemill_planner.nodes.hooks import alters
from lakemill_planner.nodes.node import BODY, DataTest, Node, Statement
from lakemill_planner.problems import ProjectError, Report
from lakemill_planner.render.adapter import Described, Shape, ShapeQuestion
from lakemill_planner.sql import scratch
from lakemill_planner.sql.vetting import Query

Shapes = dict[Table, Shape | None]


@dataclass(eq=False)
class Bound:
    """Holds what binding found out about a node or a test."""

    report: Report
    # The columns of each of the node's tables, as the lake will hold them.
    shapes: list[Shape | None] = field(default_factory=list)
    # Why it could not be bound, if it could not.
    unchecked: str = ""
    # The query gives two columns one name, which DuckDB makes distinct once the query is wrapped.
    needs_wrapping: bool = False
    # No column needs a cast or a check to be stored.
    is_plain: bool = False


class Binder(contextlib.ExitStack):
    """Binds nodes one by one, parents first, and is the adapter that tells templates what it has found."""

    def __init__(self, project: Project, settings: LakeSettings, lake: LakeShapes, memo: Memo) -> None:
        super().__init__()
        self._project, self._settings, self._lake, self._memo = project, settings, lake, memo
        self._benches: dict[tuple[bool, frozenset[str]], Workbench] = {}
        # The lake's tables that templates asked about, as they are now.
        self._stored: dict[Table, Described | None] = {}
        self._producers: Mapping[Table, Node] = {}
        # The tables as queries will find them. One whose columns are not known has None, and a missing one is absent.
        self.shapes: Shapes = {}

    def look_up(self, nodes: list[Node], produced: Mapping[Table, Node]) -> None:
        """Fetches from the lake, in one go, the other tables that these nodes read or ask about."""
        read = {table for node in nodes for query in node.queries() for table in query.tables}
        queries = (test.statement.query for node in nodes for test in node.tests)
        read.update(table for query in queries if query for table in query.tables)
        self.shapes |= self._lake.of({table for table in read if table not in produced and table not in self.shapes})
        self._producers = produced
        asked = (each.table for node in nodes for each in (*node.answers, *node.test_answers))
        self._fetch({table for table in asked if table not in produced})

    def describe(self, question: ShapeQuestion) -> Described | None:
        table = question.table
        if not (node := self._producers.get(table)):
            self._fetch({table})
            return self._stored[table]
        # What a model's table holds before the model is built changes with each run, and an ephemeral one has none.
        shape = self.shapes.get(table) if question.is_planned and not node.is_ephemeral else None
        return Described(shape, node.kind.is_view) if shape else None

    def bind_node(self, node: Node) -> Bound:
        bound = self._remembered(node, node.queries(), self._node)
        if not node.is_check:
            self.shapes.update(zip(node.tables, bound.shapes, strict=True))
        for output in node.step.outputs if node.kind.keeps_versions else ():
            self._add_stored_columns(output)
        return bound

    def _add_stored_columns(self, output: Output) -> None:
        """A table of versions keeps its columns, in their order, so readers may name one that its query has lost."""
        self._fetch({table := Table.of(output.target)})
        if (shape := self.shapes[table]) and (stored := self._stored[table]) and not stored.is_view:
            columns = {fold(column[0]): column for column in (*with_new_names(stored.shape, output), *shape)}
            self.shapes[table] = tuple(columns.values())

    def bind_test(self, test: DataTest, gated: Node) -> Bound:
        return self._remembered(test, filter(None, [test.statement.query]), lambda _: self._test(test, gated))

    def bind_on(self, statement: Statement, tables: Shapes, report: Report) -> storage.Shape | None:
        """Binds a query as if its tables had these columns. Returns None if it is wrong, or cannot be bound."""
        return self._bind(statement, Bound(report, needs_wrapping=True), tables)

    def _fetch(self, tables: set[Table]) -> None:
        if missing := {table for table in tables if table not in self._stored}:
            shapes, stored = self._lake.of(missing), self._lake.of(missing, views=False)
            self._stored |= dict.fromkeys(missing)
            self._stored |= {table: Described(shape, table not in stored) for table, shape in shapes.items() if shape}

    def _remembered(self, subject: Hashable, queries: Iterable[Query], work: Callable[..., Bound]) -> Bound:
        key: list[Hashable] = ["bound", subject]
        seen = True
        for query in queries:
            key += map(self.shapes.get, query.tables)
            seen &= not query.reads_unseen
            if query.files and seen:
                key += _stamps(query.files)
        if not (bound := self._memo.get(tuple(key))):
            bound = work(subject)
            if seen and bound.report.reusable:
                self._memo.keep(tuple(key), bound)
        return bound  # type: ignore[no-any-return]

    def _node(self, node: Node) -> Bound:
        bound, body, rules = Bound(Report(node.name)), kinds.of_body(node), kinds.of_materialization(node)
        shape = self._body(node, bound) or body.columns(node, self._memo, bound.report)
        if shape and node.kind.is_data:
            bound.is_plain = storage.is_plain([(name, scratch.type_named(kind)) for name, kind in shape])
        if alters(node.hooks, node.tables):
            shape, bound.unchecked = None, "a hook changes its columns"
            bound.report.note("unchecked", f"what reads this went unchecked: {bound.unchecked}", node.settings.place)
        if shape:
            check_contract(node, shape, bound.report)
        # A contract tells the columns even where binding cannot.
        bound.shapes = [shape or contract_shape(output) for output in node.step.outputs] or [shape] * len(node.tables)
        if body.unchecked and not all(bound.shapes):
            bound.unchecked = body.unchecked
        for each in filter(None, bound.shapes):
            rules.check_columns(node, each, bound.report)
            if len(node.step.outputs) == 1 and node.step.outputs[0].HasField("layout"):
                check_layout(node, each, bound.report)
        own = {} if node.is_check else dict(zip(node.tables, bound.shapes, strict=True))
        for role, statement in node.statements.items():
            if role != BODY and (columns := self._bind(statement, Bound(bound.report), own)):
                rules.check_query(node, role, columns, bound.report)
        return bound

    def _body(self, node: Node, bound: Bound) -> Shape | None:
        if not (body := node.statements.get(BODY)):
            return self._foreign_body(node, bound.report) if node.kind.foreign_language else None
        if not (columns := self._bind(body, bound)):
            return None
        if repeated := [name for name, count in Counter(fold(name) for name, _ in columns).items() if count > 1]:
            message = f"two columns are named {repeated[0]!r}"
            if not (self._project.conventions.tolerates_mistakes or node.is_ephemeral):
                bound.report.error("duplicate_column", message, node.settings.place, "rename or drop one")
                return None
            bound.report.warn("duplicate_column", f"{message}: the second becomes {repeated[0]}_1", node.settings.place)
            bound.needs_wrapping = True
            columns = self._bind(body, bound) or ()
        bound.is_plain = node.kind.stores_rows and storage.is_plain(columns)
        return kinds.of_materialization(node).stored_shape(node, columns, bound.report)

    def _foreign_body(self, node: Node, report: Report) -> Shape | None:
        # What is wrong with an input is told when the node's further queries are bound.
        columns = kinds.of_body(node).analyze(node, lambda each: self._bind(each, Bound(Report())), report)
        return kinds.of_materialization(node).stored_shape(node, columns, report) if columns else None

    def _test(self, test: DataTest, gated: Node) -> Bound:
        bound, query = Bound(Report(gated.name)), test.statement.query
        # Most tests name only their own columns, and finding those is much quicker than binding.
        if query and test.names_only_columns and test.test.HasField("scan"):
            columns = {fold(name) for name, _ in self.shapes.get(Table.of(test.test.scan.table)) or ()}
            if query.parsed.column_names <= columns:
                return bound
        self._bind(test.statement, bound)
        return bound

    def _bind(self, statement: Statement, bound: Bound, own: Shapes | None = None) -> storage.Shape | None:
        """`own` holds the node's own tables, which its further queries may read."""
        if not (query := statement.query):
            return None
        tables = {table: (own or {}).get(table) or self.shapes.get(table) or () for table in query.tables}
        if unknown := [table for table, shape in tables.items() if not shape]:
            bound.unchecked = f"it reads {unknown[0]}, whose columns are not known"
            return None
        try:
            if query.unbindable:
                return self._skip(statement, bound, query.unbindable, bound.report.note)
            bench = self._bench(query)
            for alias, cause in bench.detached.items():
                if any(fold(read.raw).strip('"').startswith(fold(alias)) for read in query.reads):
                    raise UnreachableError(f"the database {alias} cannot be opened: {cause}")
            return bench.bind(f"FROM ({query.sql}\n)" if bound.needs_wrapping else query.sql, tables, query.definitions)
        except UnreachableError as error:
            return self._skip(statement, bound, str(error), bound.report.warn)
        except ProjectError as error:
            called = {call.name for call in query.parsed.functions}
            if macro := min(called & self._lake.macros(), default=""):
                bound.report.uncacheable = True
                return self._skip(statement, bound, f"it calls {macro}(), a macro of the lake", bound.report.note)
            bound.report.add(error, statement.locate(error.place.line))
            bound.unchecked = "it does not bind"
            return None

    @staticmethod
    def _skip(statement: Statement, bound: Bound, why: str, say: Callable[..., None]) -> None:
        bound.unchecked = why
        say("unchecked", f"this and what reads it went unchecked: {why}", statement.place)

    def _bench(self, query: Query) -> Workbench:
        outside = bool(query.files or query.reads_unseen or query.extensions)
        if (key := (outside, query.extensions)) not in self._benches:
            settings, folder, attachments = self._settings, self._project.folder, self._project.attachments
            bench = (
                Workbench.open(settings, folder, attachments, query.extensions)
                if outside
                else Workbench.closed(settings)
            )
            self._benches[key] = self.enter_context(bench.in_use())
        return self._benches[key]


def _stamps(patterns: list[str]) -> list[Hashable]:
    """Changes when a file that the patterns match does."""
    stamps: list[Hashable] = []
    for pattern in map(os.path.expanduser, patterns):
        for path in sorted({*glob.glob(pattern, recursive=True, include_hidden=True), pattern}):  # noqa: PTH207
            with contextlib.suppress(OSError):
                status = os.stat(path)  # noqa: PTH116
                stamps.append((path, status.st_mtime_ns, status.st_size))
    return stamps
