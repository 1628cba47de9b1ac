"""This module follows a column up to its sources, and down to all that is made from it.

Only the models on the way are bound.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from lakemill.errors import LakemillError, Reason
from lakemill.kinds import kind_of
from lakemill.step_sql import sql_fields
from lakemill.tables import Table, fold, identifier
from lakemill.v1.manifest_pb2 import (
    SOURCE_KIND_FILE,
    SOURCE_KIND_TABLE,
    ColumnEdge,
    ColumnLineage,
    ColumnName,
    Model,
    ModelName,
    ProjectManifest,
)
from lakemill.v1.planner_pb2 import TraceColumnRequest
from lakemill.v1.step_pb2 import Output
from lakemill_common.versioning import first_versions
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.problems import Place, Report, did_you_mean
from lakemill_planner.review.column_flow import ColumnFlows
from lakemill_planner.review.models import TableShapes, built, ephemeral_tables
from lakemill_planner.sql import rewriting
from lakemill_planner.sql.logical_plan import Origin, UntraceableError

# A table, and a column's name in lower case.
_Key = tuple[Table, str]


class _Producer(NamedTuple):
    project: ProjectManifest
    model: Model
    output: Output


def trace(request: TraceColumnRequest, lake: LakeShapes) -> ColumnLineage:
    table, column = Table.of(request.column.table), request.column.column
    with _Tracing(request.projects, table, lake) as tracing:
        known = tracing.columns(table)
        if not known and table not in tracing.producers and table not in tracing.readers:
            hint = did_you_mean(str(table), map(str, [*tracing.producers, *tracing.readers]))
            raise LakemillError(Reason.NOT_FOUND, f"there is no table {table}" + (hint and f": {hint}"))
        if known and fold(column) not in map(fold, known):
            hint = did_you_mean(column, known, f"it has {', '.join(known)}")
            raise LakemillError(Reason.NOT_FOUND, f"{table} has no column {column!r}: {hint}")
        start = (table, fold(column))
        upstream, downstream = list(_walk(start, tracing.into)), list(_walk(start, tracing.out_of))
    return ColumnLineage(upstream=upstream, downstream=downstream, warnings=tracing.report.in_order())


def _walk(start: _Key, edges: Callable[[_Key], Iterator[tuple[ColumnEdge, _Key]]]) -> Iterator[ColumnEdge]:
    waiting, seen = [start], {start}
    for key in waiting:
        for edge, following in edges(key):
            yield edge
            if following not in seen:
                seen.add(following)
                waiting.append(following)


class _Tracing(contextlib.ExitStack):
    """Finds the edges of each model when the walk first comes to it."""

    def __init__(self, projects: Iterable[ProjectManifest], start: Table, lake: LakeShapes) -> None:
        super().__init__()
        self.report = Report()
        self.producers: dict[Table, _Producer] = {}
        self.readers: dict[Table, list[Table]] = defaultdict(list)
        self._ctes_as_tables: dict[str, Table] = {}
        for project in projects:
            self._add(project, start)
        self._shapes = TableShapes({table: (each.model, each.output) for table, each in self.producers.items()}, lake)
        self._flows = self.enter_context(ColumnFlows(lake, self._shapes, self._ctes_as_tables))
        self._edges: dict[Table, list[tuple[_Key, _Key, ColumnEdge]]] = {}

    def _add(self, project: ProjectManifest, start: Table) -> None:
        # An ephemeral model is part of its readers' SQL, so they are traced through it, unless the walk starts there.
        cte = ""
        for table, model in ephemeral_tables(project.manifest):
            self.producers.setdefault(table, _Producer(project, model, Output(target=table.message)))
            if table == start:
                cte = rewriting.inlined_name(model.name)
                self._ctes_as_tables[cte] = table
        for table, model, output in built(project.manifest.models):
            self.producers[table] = _Producer(project, model, output)
            read = [*map(Table.of, model.step.inputs)]
            if kind_of(model.step).holds_history:  # A batch may read the rows that the table has.
                read.append(table)
            if cte and any(identifier(cte) in sql for sql in _row_queries(model)):
                read.append(start)
            for each in read:
                self.readers[each].append(table)

    def columns(self, table: Table) -> list[str]:
        return [name for name, _ in self._shapes.of([table])[table]]

    def into(self, key: _Key) -> Iterator[tuple[ColumnEdge, _Key]]:
        edges = self._edges_of(key[0]) if key[0] in self.producers else ()
        return ((edge, source) for source, target, edge in edges if target == key)

    def out_of(self, key: _Key) -> Iterator[tuple[ColumnEdge, _Key]]:
        edges = (edge for reader in self.readers.get(key[0], ()) for edge in self._edges_of(reader))
        return ((edge, target) for source, target, edge in edges if source == key)

    def _edges_of(self, table: Table) -> list[tuple[_Key, _Key, ColumnEdge]]:
        if table not in self._edges:
            # The SQL for the first build and that for a batch give most edges twice.
            edges = {(_key(edge.source), _key(edge.target)): edge for edge in self._traced(table)}
            self._edges[table] = [(*ends, edge) for ends, edge in edges.items() if ends[0] != ends[1]]
        return self._edges[table]

    def _traced(self, table: Table) -> Iterator[ColumnEdge]:
        project, model, output = self.producers[table]
        writer = ModelName(project=project.project, model=model.name)
        try:
            if language := kind_of(model.step).foreign_language:
                raise UntraceableError(f"it is {language}")
            if cause := next((each.cause for each in model.step.deferred if each.path == ["sql"]), ""):
                raise UntraceableError(f"its template {cause}")
            for sql in _row_queries(model):
                flow = self._flows.flow(sql, project.manifest, self.columns(table))
                for column, origins in flow.outputs.items():
                    target = ColumnName(table=output.target, column=column, kind=SOURCE_KIND_TABLE)
                    for origin in sorted(origins, key=lambda each: (each.table.key, each.column)):
                        yield ColumnEdge(source=_named(origin, project.manifest.folder), target=target, model=writer)
        except UntraceableError as error:
            self.report.model = model.name
            self.report.warn("untraced", f"the columns of {model.name} cannot be traced: {error}", Place(model.path, 1))


def _row_queries(model: Model) -> list[str]:
    """Lists the queries that give the model's rows: that of a full build, and that of a batch."""
    queries = [each.sql for each in sql_fields(model.step) if each.path in (("sql",), ("incremental", "sql"))]
    if kind_of(model.step).keeps_versions:
        return [first_versions(model.step.versioning, sql) for sql in queries]
    return queries


def _named(origin: Origin, folder: str) -> ColumnName:
    """A file within the project's folder goes by its path from there, as the model names it."""
    table = origin.table.message
    if origin.kind == SOURCE_KIND_FILE and folder:
        table.name = ", ".join(path.removeprefix(f"{folder}/") for path in table.name.split(", "))
    return ColumnName(table=table, column=origin.column, kind=origin.kind)


def _key(name: ColumnName) -> _Key:
    return Table.of(name.table), fold(name.column)
