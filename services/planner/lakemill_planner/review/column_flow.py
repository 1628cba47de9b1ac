"""This module tells which columns a step reads and where they end up, by having DuckDB bind it over empty tables."""

import contextlib
import re
from collections.abc import Hashable, Mapping, Sequence

import duckdb

from lakemill.step_sql import sql_fields
from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import Manifest
from lakemill.v1.step_pb2 import Step
from lakemill_common.session_setup import SqlMacros
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.bind.workbench import UnreachableError, Workbench
from lakemill_planner.problems import ProjectError
from lakemill_planner.render.adapter import Shape
from lakemill_planner.review.lake_macros import macro_definitions
from lakemill_planner.review.models import TableShapes
from lakemill_planner.sql import ast, logical_plan, scratch
from lakemill_planner.sql.detaching import ANY_VALUE, OpenPivots, OutsideRead, could_be_named, detached
from lakemill_planner.sql.logical_plan import Flow, Origin, UntraceableError

_MISSING_COLUMN = re.compile(r'[Cc]olumn (?:named )?"(.+?)"')
# A table cannot be without columns.
_NO_COLUMNS: Shape = (("_lakemill_nothing", "BOOLEAN"),)


class ColumnFlows(contextlib.ExitStack):
    """This class answers questions about the columns of steps. It holds DuckDB instances, so use it in `with`."""

    def __init__(self, lake: LakeShapes, shapes: TableShapes, ctes_as_tables: Mapping[str, Table] = {}) -> None:
        """A flow starts at a CTE that `ctes_as_tables` names, as if it were that table."""
        super().__init__()
        self._settings, self._shapes, self._ctes_as_tables = lake.settings, shapes.of, ctes_as_tables
        self._macros_to_copy = lake.macros()
        self._connection = scratch.connect()
        logical_plan.prepare(self._connection)
        self._bench = self.enter_context(Workbench(self._connection, self._settings).in_use())
        self._outside_benches: dict[Hashable, Workbench] = {}

    def flow(self, sql: str, manifest: Manifest, names: Sequence[str]) -> Flow:
        """Gives the flow into those of the columns `names` that the query has, or into all when `names` is empty."""
        flow = self._flow(sql, manifest, names, {})
        pivoted = {column: origins for column, origins in flow.outputs.items() if ANY_VALUE in column}
        if not names:
            if pivoted:
                raise UntraceableError("its PIVOT takes its columns from the data, so build it first")
            return flow
        outputs = {fold(column): origins for column, origins in flow.outputs.items()}
        for name in (name for name in map(fold, names) if name not in outputs):
            outputs[name] = frozenset().union(*(pivoted[each] for each in pivoted if could_be_named(each, name)))
        return Flow({name: outputs[fold(name)] for name in names}, flow.deciding_rows)

    def columns_read(self, step: Step, manifest: Manifest, table: Table) -> set[str] | None:
        """Gives, in lower case, the columns of a table that the step needs, or None when it may need any of them.

        Any other column can change or go, and the step still runs and gives the same rows. Its tests do not count.
        """
        if not step.sql or any(each.cause for each in step.deferred):
            return None
        queries = (each.sql for each in sql_fields(step) if each.path[0] != "tests")
        try:
            return {fold(name) for sql in queries for name in self._columns_read(sql, manifest, table)}
        except UntraceableError:
            return None

    def _columns_read(self, sql: str, manifest: Manifest, table: Table) -> set[str]:
        shape = self._shapes([table])[table]
        flow = self._flow(sql, manifest, (), {table: shape})

        def can_do_without(names: set[str]) -> bool:
            rest = tuple(column for column in shape if column[0] not in names) or _NO_COLUMNS
            with contextlib.suppress(UntraceableError):
                return self._flow(sql, manifest, (), {table: rest}) == flow
            return False

        read = {origin.column for origin in flow.read if origin.table == table}
        # A query also needs a column that it names and then drops, or that it counts past in `t(a, b)`.
        unused = {name for name, _ in shape} - read
        if not unused or can_do_without(unused):
            return read
        return read | {name for name in unused if not can_do_without({name})}

    def _flow(self, sql: str, manifest: Manifest, names: Sequence[str], altered: Mapping[Table, Shape]) -> Flow:
        """`altered` holds the tables that are to have other columns than they really do."""
        shapes: dict[Table, Shape] = {}
        try:
            parsed = ast.parse(sql)
            self._copy_macros(parsed)
            sql, stand_ins = detached(sql, parsed, {fold(each.alias) for each in manifest.attachments})
            outside = {read.name for read in stand_ins.values()}
            shapes |= self._shapes([table for table in _tables(parsed) if table not in outside])
            shapes |= {table: self._outside_shape(read, manifest, parsed) for table, read in stand_ins.items()}
            self._copy({**shapes, **altered})
            SqlMacros(manifest.setup.macros).define(sql, self._connection.execute)
            flow = self._pivoted_flow(OpenPivots(sql), names) if parsed.degraded else self._planned(sql)
        except (UntraceableError, UnreachableError, ProjectError, duckdb.Error, RecursionError) as error:
            unknown = (f"it reads {table}, whose columns are not known" for table in shapes if not shapes[table])
            raise UntraceableError(next(unknown, str(error))) from error

        def really(origin: Origin) -> Origin:
            read = stand_ins.get(origin.table)
            return Origin(read.name, origin.column, read.kind) if read else origin

        return flow.renamed(really) if stand_ins else flow

    def _planned(self, sql: str) -> Flow:
        return logical_plan.flow_of(self._connection, sql, self._ctes_as_tables)

    def _pivoted_flow(self, pivots: OpenPivots, names: Sequence[str]) -> Flow:
        """The query may name columns that its PIVOT makes, so values are added to the lists until it binds."""
        wanted: set[str] = set()
        while True:
            try:
                flow = self._planned(pivots.listing(wanted))
                break
            except UntraceableError as error:
                if not (missing := set(_MISSING_COLUMN.findall(str(error)) or names) - wanted):
                    raise
                wanted |= missing
        listing = (self._planned(each).read for each in pivots.subqueries)
        return Flow(flow.outputs, flow.deciding_rows.union(*listing))

    def _outside_shape(self, read: OutsideRead, manifest: Manifest, parsed: ast.Parsed) -> Shape:
        surroundings = (manifest.folder, *(each.SerializeToString() for each in manifest.attachments))
        if surroundings not in self._outside_benches:
            bench = Workbench.open(self._settings, manifest.folder, manifest.attachments)
            self._outside_benches[surroundings] = self.enter_context(bench.in_use())
        columns = self._outside_benches[surroundings].bind(f"FROM {read.sql}", {})
        shape = {name: str(kind) for name, kind in columns}
        # A file has these without showing them in `*`.
        hidden = {"filename": "VARCHAR", "file_row_number": "BIGINT", "file_index": "UBIGINT"}
        wanted = () if read.name.schema else parsed.column_names - set(map(fold, shape))
        return (*shape.items(), *((name, kind) for name, kind in hidden.items() if name in wanted))

    def _copy_macros(self, parsed: ast.Parsed) -> None:
        """Copies all of the lake's macros, which may call each other, when the first one is called."""
        if self._macros_to_copy.isdisjoint(call.name for call in parsed.functions):
            return
        self._macros_to_copy = set()
        for body, statement in macro_definitions(self._settings):
            # A macro that does not bind fails only the queries that call it.
            with contextlib.suppress(UnreachableError, ProjectError, duckdb.Error):
                self._copy(self._shapes(_tables(ast.parse(f"SELECT {body}"))))
                self._connection.execute(statement)

    def _copy(self, shapes: Mapping[Table, Shape]) -> None:
        self._bench.bind("SELECT 1", {table: shape for table, shape in shapes.items() if shape})


def _tables(parsed: ast.Parsed) -> list[Table]:
    return [Table(*name.parts) for name in parsed.tables if len(name.parts) == 2]
