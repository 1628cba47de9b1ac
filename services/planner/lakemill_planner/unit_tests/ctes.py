"""Turns models into the CTEs of unit tests. The tests of one plan share this work."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import duckdb

from lakemill.tables import Table
from lakemill.v1.step_pb2 import Seed
from lakemill_common import csvfile, storage
from lakemill_planner import limits
from lakemill_planner.bind.binder import Binder, Shapes
from lakemill_planner.config.project import Source
from lakemill_planner.gather.gathering import Gathering
from lakemill_planner.graph import Graph
from lakemill_planner.nodes.node import BODY, Node, Statement
from lakemill_planner.problems import Place, ProjectError, Report
from lakemill_planner.render.adapter import Shape
from lakemill_planner.render.deferring import follow
from lakemill_planner.sql import rewriting, scratch, vetting
from lakemill_planner.unit_tests.definitions import Overrides
from lakemill_planner.unit_tests.fixtures import Fixture
from lakemill_planner.unit_tests.overriding import FixtureInquiry, OverridingRenderer


class Cte(NamedTuple):
    """Holds the query that stands for one table in a unit test."""

    sql: str
    # Absent when only running the query would tell.
    shape: Shape | None
    volatility: str = ""
    # Covers what the query means beyond its text, such as the SQL macros that it calls.
    hash: str = ""


class Columns(NamedTuple):
    """Holds what is known of the columns of a real table."""

    shape: Shape
    # It has no others. Otherwise these are the ones that were declared with a type.
    is_whole: bool


def cte_name(table: Table) -> str:
    return f"_unit {table.schema}.{table.name}"


class CteCompiler:
    """Renders and binds models on tables other than their real ones. It runs none."""

    def __init__(self, graph: Graph, gathering: Gathering, binder: Binder) -> None:
        self.producers, self.renderer = graph.producers, gathering.renderer
        self._scope, self._binder = gathering.scope, binder
        self._sources = {source.table: source for source in self.renderer.project.sources.values()}
        self._renderers: dict[str, OverridingRenderer] = {}
        self._rendered: dict[tuple[Node, OverridingRenderer, bool], tuple[Statement, Report]] = {}
        self._vetted: dict[str, vetting.Query] = {}
        self._ctes: dict[tuple[object, ...], Cte] = {}
        self._columns: dict[Table, Columns] = {}
        self._seeds: dict[Node, Fixture] = {}

    def overriding(self, overrides: Overrides) -> OverridingRenderer:
        if (key := repr(overrides)) not in self._renderers:
            self._renderers[key] = OverridingRenderer(self.renderer, overrides)
        return self._renderers[key]

    def render(
        self, node: Node, renderer: OverridingRenderer, shape_of: Callable[[Table], Shape | None], report: Report
    ) -> Statement:
        """Returns the model's query. `shape_of` answers its template's questions. Raises ProjectError."""
        key, body = (node, renderer, renderer.tested in node.tables), node.statements[BODY]
        if not (found := self._rendered.get(key)):
            assert body.planned
            inquiry = FixtureInquiry(shape_of, own := Report(node.name))
            rendering = follow(body.planned.recipe, renderer, own, inquiry)
            take_over(own, report)
            found = self.vet(Statement(rendering.sql, body.place, body.written), body.query), own
            if not inquiry.has_asked:
                self._rendered[key] = found
        take_over(found[1], report)
        return found[0]

    def vet(self, statement: Statement, usual: vetting.Query | None = None) -> Statement:
        """Gives the statement its query. Most often that is the model's `usual` one, which is already parsed."""
        if (text := vetting.prepared(statement.text)) not in self._vetted:
            try:
                self._vetted[text] = usual if usual and usual.sql == text else vetting.vet_text(text, self._scope)
            except ProjectError as error:
                error.place = statement.locate(error.place.line)
                raise
        statement.query = self._vetted[text]
        return statement

    def cte(self, statement: Statement, inputs: Shapes, *, is_stored: bool) -> Cte:
        """Points a query at the CTEs of its inputs. A stored model's columns get the types that the lake gives them."""
        query = statement.query
        assert query
        if unseen := [table for macro in query.macros for table in macro.tables]:
            message = f"no rows can be given for {unseen[0]}, since a hook's SQL macro reads it"
            raise ProjectError("unsupported", message, "read the table in the model itself", statement.place)
        if (key := (query.sql, is_stored, *inputs.values())) not in self._ctes:
            sql = rewriting.reading_ctes(query.sql.strip(), {table: cte_name(table) for table in inputs})
            columns = self._bind(statement, inputs)
            if columns and is_stored:
                try:
                    stored = storage.storable(sql, columns)
                except storage.UnstorableError as error:
                    raise ProjectError("unstorable_type", error.message, error.hint, statement.place) from None
                sql, columns = stored.sql, stored.shape
            self._ctes[key] = Cte(sql, _as_text(columns) if columns else None, query.volatility, query.hash)
        return self._ctes[key]

    def columns(self, table: Table) -> Columns:
        """Goes by the plan and the lake. Where a source has not been loaded, it goes by the types that are declared."""
        waiting = [table]
        while waiting:  # A chain of models may be too long for recursion.
            if (last := waiting[-1]) in self._columns:
                waiting.pop()
            elif parents := [each for each in self._untyped_reads(last) if each not in self._columns]:
                waiting.append(parents[0])
            else:
                self._columns[last] = self._known_columns(last)
        return self._columns[table]

    def seed_rows(self, node: Node) -> Fixture:
        if node not in self._seeds:
            self._seeds[node] = _seed_rows(node.step.seed, node.settings.place)
        return self._seeds[node]

    def _untyped_reads(self, table: Table) -> list[Table]:
        """Returns what the table's model reads, if the plan could not tell that model's columns."""
        node = None if self._binder.shapes.get(table) else self.producers.get(table)
        query = node.statements[BODY].query if node and is_its_query(node) else None
        return [each for each in query.tables if each != table] if query else []

    def _known_columns(self, table: Table) -> Columns:
        node, source = self.producers.get(table), self._sources.get(table)
        if shape := self._binder.shapes.get(table) or self._derived(node, source):
            return Columns(shape, is_whole=True)
        return Columns(_declared(owner) if (owner := node or source) else (), is_whole=False)

    def _derived(self, node: Node | None, source: Source | None) -> Shape | None:
        """Binds a model on the declared columns of what it reads, or a source on the files that it stands for."""
        try:
            if source and source.relation.sql and not node:
                return self.cte(self.vet(Statement(f"FROM {source.relation}", Place())), {}, is_stored=False).shape
            if node and is_its_query(node) and (body := node.statements[BODY]).query and not body.query.deferral:
                known = {table: self._columns.get(table, Columns((), False)) for table in body.query.tables}
                inputs: Shapes = {table: each.shape for table, each in known.items()}
                are_whole = all(each.is_whole for each in known.values())
                # With a star, columns that were not declared would be taken not to exist.
                is_partial = "*" in body.query.sql.replace("(*)", "") and not are_whole
                return None if is_partial else self.cte(body, inputs, is_stored=node.kind.stores_rows).shape
        except ProjectError:
            pass  # Too little is declared.
        return None

    def _bind(self, statement: Statement, inputs: Shapes) -> storage.Shape | None:
        if not all(inputs.values()):
            return None
        columns = self._binder.bind_on(statement, inputs, report := Report())
        take_over(report, Report())
        return columns


def is_its_query(node: Node) -> bool:
    """Whether a first build of the model gives just the rows of its query."""
    return BODY in node.statements and (node.step.HasField("incremental") or not node.kind.holds_history)


def _seed_rows(seed: Seed, place: Place) -> Fixture:
    """Reads a seed just as a build would."""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        rows = connection.sql(f"SELECT COLUMNS(*)::VARCHAR FROM ({csvfile.select_seed(seed, Path(folder)).sql})")
        names, found = rows.columns, rows.limit(limits.FIXTURE_ROWS + 1).fetchall()
    return Fixture.of([dict(zip(names, row, strict=True)) for row in found], place, names)


def take_over(own: Report, report: Report) -> None:
    """Passes on what a piece of work depends on, and raises its first fault, which fails the test and not the plan."""
    report.include_needs(own)
    report.uncacheable |= own.uncacheable
    if own.failed:
        first = own.in_order()[0]
        raise ProjectError(first.code, first.message, first.hint, Place(first.path, first.line))


def _declared(owner: Node | Source) -> Shape:
    shape = []
    for column in owner.settings.columns.values():
        try:
            shape.append((column.name, str(scratch.type_named(column.type))))
        except ValueError:
            continue  # It has no type, or another warehouse's.
    return tuple(shape)


def _as_text(columns: storage.Shape) -> Shape:
    """A bare NULL is stored as an INTEGER, and its own type has no name that a cast would take."""
    return tuple((name, str(kind).replace('"NULL"', "INTEGER")) for name, kind in columns)
