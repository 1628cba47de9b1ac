"""Follows a column up to its sources and down to all that is made from it. Only the models on the way are parsed."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import ColumnEdge, ColumnLineage, ColumnName, ModelName
from lakemill.v1.planner_pb2 import TraceColumnRequest
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.problems import Place, Report, did_you_mean
from lakemill_planner.review import column_flow
from lakemill_planner.review.models import built, column_names

# A table, and a column's name in lower case.
Key = tuple[Table, str]


def trace(request: TraceColumnRequest, lake: LakeShapes) -> ColumnLineage:
    tracing, table, column = _Tracing(request, lake), Table.of(request.column.table), request.column.column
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


def _walk(start: Key, edges: Callable[[Key], Iterator[tuple[ColumnEdge, Key]]]) -> Iterator[ColumnEdge]:
    waiting, seen = [start], {start}
    for key in waiting:
        for edge, following in edges(key):
            yield edge
            if following not in seen:
                seen.add(following)
                waiting.append(following)


class _Tracing:
    def __init__(self, request: TraceColumnRequest, lake: LakeShapes) -> None:
        self.report = Report()
        made = [(each.project, *found) for each in request.projects for found in built(each.manifest.models)]
        self.producers = {table: (model, output) for _, table, model, output in made}
        self.readers: dict[Table, list[Table]] = defaultdict(list)
        for _, table, model, _ in made:
            for name in model.step.inputs:
                self.readers[Table.of(name)].append(table)
        self._lake, self._projects = lake, {table: project for project, table, _, _ in made}
        self._columns: dict[Table, list[str]] = {}
        self._edges: dict[Table, list[ColumnEdge]] = {}

    def columns(self, table: Table) -> list[str]:
        if table not in self._columns:
            self._columns |= column_names([table], self.producers, self._lake)
        return self._columns[table]

    def into(self, key: Key) -> Iterator[tuple[ColumnEdge, Key]]:
        edges = self._edges_of(key[0]) if key[0] in self.producers else ()
        return ((edge, _key(edge.source)) for edge in edges if _key(edge.target) == key)

    def out_of(self, key: Key) -> Iterator[tuple[ColumnEdge, Key]]:
        edges = (edge for reader in self.readers.get(key[0], ()) for edge in self._edges_of(reader))
        return ((edge, _key(edge.target)) for edge in edges if _key(edge.source) == key)

    def _edges_of(self, table: Table) -> list[ColumnEdge]:
        if table not in self._edges:
            self._edges[table] = list(self._traced(table))
        return self._edges[table]

    def _traced(self, table: Table) -> Iterator[ColumnEdge]:
        model, output = self.producers[table]
        if model.step.HasField("seed"):
            return
        inputs = {each: each for each in map(Table.of, model.step.inputs)}
        try:
            if not model.step.sql:
                raise column_flow.UntraceableError("it is Python")
            origins = column_flow.origins(
                model.step.sql, self.columns(table), {each: self.columns(each) for each in inputs}
            )
        except column_flow.UntraceableError as error:
            self.report.model = model.name
            self.report.warn("untraced", f"the columns of {model.name} cannot be traced: {error}", Place(model.path, 1))
            return
        for column, sources in origins.items():
            for source, name in sorted(sources, key=str):
                # sqlglot gives names in lower case.
                spelled = next((each for each in self.columns(source) if fold(each) == fold(name)), name)
                yield ColumnEdge(
                    source=ColumnName(table=inputs.get(source, source).message, column=spelled),
                    target=ColumnName(table=output.target, column=column),
                    model=ModelName(project=self._projects[table], model=model.name),
                )


def _key(name: ColumnName) -> Key:
    return Table.of(name.table), fold(name.column)
