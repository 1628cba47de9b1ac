"""What a plan says of the project as a whole."""

from collections import defaultdict
from collections.abc import Container

from lakemill.tables import Table, fold
from lakemill.v1.step_pb2 import Materialization
from lakemill_common.column_rules import ColumnChange
from lakemill_planner.bind.binder import Bound
from lakemill_planner.bind.lake_shapes import LakeShapes, Shape
from lakemill_planner.config.project import Project
from lakemill_planner.graph import Graph
from lakemill_planner.nodes.node import BODY, Node, Statement
from lakemill_planner.problems import Place, Report, closest

_SUGGESTIONS = 20
_NAMES_SHOWN = 10


def on_outside_tables(
    graph: Graph, existing: Container[Table], project: Project, lake: LakeShapes, report: Report
) -> None:
    readers: dict[Table, dict[Node, Statement]] = defaultdict(dict)
    for node in graph.order:
        for statement in (*node.statements.values(), *(test.statement for test in graph.tests.get(node, ()))):
            for table in statement.query.tables if statement.query else ():
                if table not in graph.producers:
                    readers[table].setdefault(node, statement)
    written = {fold(table.schema) for table, node in graph.producers.items() if not node.is_ephemeral}
    declared = {source.table for source in project.sources.values()}
    missing = [table for table in readers if table not in existing]
    known = [*graph.producers, *lake.tables()] if missing else []
    for index, table in enumerate(missing):
        hint = f"load it with `lakemill load {project.dbt_file or f'FILE --table {table}'}`"
        if index < _SUGGESTIONS and (match := _nearest(table, known)):
            hint = f"did you mean {match}? Else {hint}"
        message = f"there is no table {table}, so its readers went unchecked: {_listed(readers[table])}"
        report.warn("missing_table", message, _first_place(table, readers[table]), hint)
    for table, nodes in readers.items():
        if fold(table.schema) in written and table not in declared and not all(node.is_check for node in nodes):
            message = f"no model produces {table}, though the project writes to that schema; read by {_listed(nodes)}"
            hint = "if a model was renamed or removed, its readers see a stale table; else declare it under `sources`"
            report.warn("unproduced_table", message, _first_place(table, nodes), hint)


def on_models(graph: Graph, bound: dict[Node, Bound], report: Report) -> None:
    read = {parent for parents in graph.parents.values() for parent in parents}
    for node in graph.order:
        if node.step.HasField("python") and bound[node].unchecked and node in read:
            message = f"what reads {node.name} went unchecked: {bound[node].unchecked}"
            report.note("unchecked", message, node.settings.place, "give it a contract with typed columns")
        if not (body := node.statements.get(BODY)) or not body.query:
            continue
        parsed, is_view = body.query.parsed, node.step.materialization == Materialization.MATERIALIZATION_VIEW
        if parsed.degraded and is_view:
            hint = "set `materialized: table`, or list the values with IN (...)"
            report.error(
                "pivot_in_view", "a view cannot hold a PIVOT that takes its columns from the data", body.place, hint
            )
        if parsed.ends_in_order_by and not is_view and not node.is_ephemeral:
            place = Place(
                body.place.path, body.written.lower().count("\n", 0, max(body.written.lower().rfind("order by"), 0)) + 1
            )
            hint = "it only costs time: remove it, and order where the table is read"
            report.note("order_by", "the final ORDER BY does not order the stored table", place, hint)


def on_changed_columns(bound: dict[Node, Bound], lake: LakeShapes, report: Report) -> None:
    """An environment builds its tables anew, so only production's build would fail on these."""
    incremental = [node for node in bound if node.step.materialization == Materialization.MATERIALIZATION_INCREMENTAL]
    stored = lake.of([table for node in incremental for table in node.tables], views=False)
    for node in incremental:
        for table, shape in zip(node.tables, bound[node].shapes, strict=True):
            if shape and (old := stored.get(table)) and (columns := _refused_columns(node, old, shape)):
                message = f"{node.name} will fail on the rows in {table}, whose columns differ: {', '.join(columns)}"
                first = "remove `full_refresh: false`, and " if node.step.incremental.keep_history else ""
                hint = (
                    f"{first}build it with `--full-refresh --select {node.name}`; "
                    "to keep its rows, set `on_schema_change: sync_all_columns`"
                )
                report.warn("columns_changed", message, node.settings.place, hint)


def _refused_columns(node: Node, stored: Shape, shape: Shape) -> list[str]:
    refused = set(map(fold, ColumnChange.between(stored, shape).refused(node.step.incremental)))
    return [name for name in dict.fromkeys(fold(name) for name, _ in (*stored, *shape)) if name in refused]


def _nearest(table: Table, known: list[Table]) -> str:
    namesakes = (str(each) for each in known if fold(each.name) == fold(table.name))
    return closest(str(table), map(str, known), cutoff=0.85) or next(namesakes, "")


def _listed(nodes: dict[Node, Statement]) -> str:
    names = [node.name for node in nodes]
    return ", ".join(names[:_NAMES_SHOWN]) + (
        f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    )


def _first_place(table: Table, readers: dict[Node, Statement]) -> Place:
    statement = next(iter(readers.values()))
    return statement.locate(statement.query.tables[table] if statement.query else 0)
