"""Binds the models, parents first. What cannot be known is said once, where it starts, and not for each descendant."""

import contextlib
import glob
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from lakemill.errors import LakemillError
from lakemill.tables import Table, fold
from lakemill.v1.step_pb2 import Materialization
from lakemill_common import csvfile, storage
from lakemill_common.lake_settings import LakeSettings
from lakemill_planner.bind import rules
from lakemill_planner.bind.lake_shapes import LakeShapes, Shape
from lakemill_planner.bind.workbench import UnreachableError, Workbench
from lakemill_planner.config.project import Project
from lakemill_planner.graph import Graph
from lakemill_planner.memo import Memo
from lakemill_planner.nodes.node import BODY, DELTA_KEYS, LOADS, DataTest, Node, Statement
from lakemill_planner.problems import ProjectError, Report
from lakemill_planner.sql.vetting import Query


@dataclass(eq=False)
class Bound:
    report: Report
    # Of each of the node's tables, as the lake will hold it.
    shapes: list[Shape | None] = field(default_factory=list)
    unchecked: str = ""
    # The query gives two columns one name, which DuckDB makes distinct once the query is wrapped.
    needs_wrapping: bool = False
    is_plain: bool = False


class Binder(contextlib.ExitStack):
    def __init__(self, project: Project, settings: LakeSettings, lake: LakeShapes, memo: Memo) -> None:
        super().__init__()
        self._project, self._settings, self._lake, self._memo = project, settings, lake, memo
        self._benches: dict[bool, Workbench] = {}
        # None for a table whose columns are not known. One that does not exist is absent.
        self.shapes: dict[Table, Shape | None] = {}

    def bind(self, graph: Graph, report: Report) -> dict[Node, Bound]:
        tests = [test for node in graph.order for test in graph.tests.get(node, ())]
        statements = [
            *(each for node in graph.order for each in node.statements.values()),
            *(each.statement for each in tests),
        ]
        read = {table for each in statements if each.query for table in each.query.tables}
        self.shapes = self._lake.of(read - graph.producers.keys())
        results = {}
        for node in graph.order:
            results[node] = bound = self._remembered(node, node.queries(), self._node)
            if not node.is_check:
                self.shapes.update(zip(node.tables, bound.shapes, strict=True))
            report.include(bound.report)
        for test in tests:
            report.include(self._remembered(test, filter(None, [test.statement.query]), self._test).report)
        return results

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
        bound, step = Bound(Report(node.name)), node.step
        shape = self._seed(node, bound) if step.HasField("seed") else self._body(node, bound)
        if shape:
            rules.check_contract(node, shape, bound.report)
        elif step.HasField("python"):
            bound.unchecked = "it is Python, whose columns are known only when it runs"
        # A contract tells the columns even where binding cannot.
        bound.shapes = [shape or rules.contract_shape(output) for output in step.outputs] or [shape] * len(node.tables)
        if step.HasField("python") and all(bound.shapes):
            bound.unchecked = ""
        for each in filter(None, bound.shapes):
            rules.check_strategy(node, each, bound.report)
        own = {} if node.is_check else dict(zip(node.tables, bound.shapes, strict=True))
        for role, statement in node.statements.items():
            if role != BODY and (columns := self._bind(statement, Bound(bound.report), own)):
                wanted = {DELTA_KEYS: len(step.incremental.unique_key), LOADS: 1}.get(role)
                if wanted and len(columns) != wanted:
                    hint = (
                        "select the columns of `unique_key`, in its order"
                        if role == DELTA_KEYS
                        else "select the load id alone"
                    )
                    bound.report.error(
                        "bad_incremental", f"`{role}` gives {len(columns)} columns, not {wanted}", statement.place, hint
                    )
        return bound

    def _seed(self, node: Node, bound: Bound) -> Shape | None:
        key = ("seed", node.fingerprint)
        try:
            columns, warnings = found = self._memo.get(key) or csvfile.seed_columns(node.step.seed)
        except LakemillError as error:
            bound.report.error("bad_seed", error.message, node.settings.place)
            return None
        self._memo.keep(key, found)
        for warning in warnings:
            bound.report.warn("seed", warning, node.settings.place)
        return tuple((column.name, column.type) for column in columns)

    def _body(self, node: Node, bound: Bound) -> Shape | None:
        if not (body := node.statements.get(BODY)) or not (columns := self._bind(body, bound)):
            return None
        if repeated := [name for name, count in Counter(fold(name) for name, _ in columns).items() if count > 1]:
            message = f"two columns are named {repeated[0]!r}"
            if not (self._project.dbt or node.is_ephemeral):
                bound.report.error("duplicate_column", message, node.settings.place, "rename or drop one")
                return None
            bound.report.warn("duplicate_column", f"{message}: the second becomes {repeated[0]}_1", node.settings.place)
            bound.needs_wrapping = True
            columns = self._bind(body, bound, wrapped=True) or ()
        if node.step.materialization in (
            Materialization.MATERIALIZATION_VIEW,
            Materialization.MATERIALIZATION_EPHEMERAL,
        ):
            return tuple((name, str(kind)) for name, kind in columns)
        bound.is_plain = storage.is_plain(columns)
        return rules.stored_shape(node, columns, bound.report)

    def _test(self, test: DataTest) -> Bound:
        bound, query = Bound(Report()), test.statement.query
        # Most tests name only their own columns, and finding those is much quicker than binding.
        if query and test.is_plain and test.test.HasField("scan"):
            columns = {fold(name) for name, _ in self.shapes.get(Table.of(test.test.scan.table)) or ()}
            if query.parsed.column_names <= columns:
                return bound
        self._bind(test.statement, bound)
        return bound

    def _bind(
        self, statement: Statement, bound: Bound, own: dict[Table, Shape | None] | None = None, *, wrapped: bool = False
    ) -> storage.Shape | None:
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
            return bench.bind(f"FROM ({query.sql}\n)" if wrapped else query.sql, tables)
        except UnreachableError as error:
            return self._skip(statement, bound, str(error), bound.report.warn)
        except ProjectError as error:
            called = {call.name for call in query.parsed.functions}
            if macro := min(called & self._lake.macros(), default=""):
                bound.report.fleeting = True
                return self._skip(statement, bound, f"it calls {macro}(), a macro of the lake", bound.report.note)
            bound.report.add(error, statement.locate(error.place.line))
            bound.unchecked = "it does not bind"
            return None

    @staticmethod
    def _skip(statement: Statement, bound: Bound, why: str, say: Callable[..., None]) -> None:
        bound.unchecked = why
        say("unchecked", f"this and what reads it went unchecked: {why}", statement.place)

    def _bench(self, query: Query) -> Workbench:
        outside = bool(query.files or query.reads_unseen)
        if outside not in self._benches:
            project, settings = self._project, self._settings
            bench = (
                Workbench.open(settings, project.folder, project.attachments) if outside else Workbench.closed(settings)
            )
            self._benches[outside] = self.enter_context(bench.in_use())
        return self._benches[outside]


def _stamps(patterns: list[str]) -> list[Hashable]:
    """Changes when a file that the patterns match does."""
    stamps: list[Hashable] = []
    for pattern in map(os.path.expanduser, patterns):
        for path in sorted({*glob.glob(pattern, recursive=True, include_hidden=True), pattern}):  # noqa: PTH207
            with contextlib.suppress(OSError):
                status = os.stat(path)  # noqa: PTH116
                stamps.append((path, status.st_mtime_ns, status.st_size))
    return stamps
