"""Checks the bound project as a whole, and against the tables that the lake has now."""

import functools
from collections import defaultdict

from lakemill.tables import Table, fold
from lakemill.v1.step_pb2 import Output
from lakemill_common.renames import names_of, predecessor, with_new_names
from lakemill_planner import kinds
from lakemill_planner.bind.binder import Bound, Shapes
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.config.project import Project
from lakemill_planner.graph import Graph
from lakemill_planner.nodes.node import BODY, Node, Statement
from lakemill_planner.problems import Place, Report, closest
from lakemill_planner.render.adapter import Shape

_SUGGESTIONS = 20
_NAMES_SHOWN = 10


def on_outside_tables(graph: Graph, found: Shapes, project: Project, lake: LakeShapes, report: Report) -> None:
    readers: dict[Table, dict[Node, Statement]] = defaultdict(dict)
    for node in graph.order:
        for statement in (*node.statements.values(), *(test.statement for test in graph.tests.get(node, ()))):
            for table in statement.query.tables if statement.query else ():
                if table not in graph.producers and table not in graph.hook_tables:
                    readers[table].setdefault(node, statement)
    written = {fold(table.schema) for table, node in graph.producers.items() if not node.is_ephemeral}
    missing = [table for table in readers if table not in found]
    known = [*graph.producers, *lake.tables()] if missing else []
    for index, table in enumerate(missing):
        hint = f"load it with `lakemill load {project.dbt_file or f'FILE --table {table}'}`"
        if index < _SUGGESTIONS and (match := _nearest(table, known)):
            hint = f"did you mean {match}? Else {hint}"
        message = f"there is no table {table}, so its readers went unchecked: {_listed(readers[table])}"
        report.warn("missing_table", message, _first_place(table, readers[table]), hint)
    for table, nodes in readers.items():
        is_source = table in project.source_tables or all(node.is_check for node in nodes)
        if fold(table.schema) in written and not is_source:
            message = f"no model produces {table}, though the project writes to that schema; read by {_listed(nodes)}"
            hint = "if a model was renamed or removed, its readers see a stale table; else declare it under `sources`"
            report.warn("unproduced_table", message, _first_place(table, nodes), hint)


def on_models(graph: Graph, bound: dict[Node, Bound], report: Report) -> None:
    read = {parent for parents in graph.parents.values() for parent in parents}
    for node in graph.order:
        if bound[node].unchecked and node in read and kinds.of_body(node).unchecked:
            message = f"what reads {node.name} went unchecked: {bound[node].unchecked}"
            report.note("unchecked", message, node.settings.place, "give it a contract with typed columns")
        if body := node.statements.get(BODY):
            kinds.of_materialization(node).check_body(body, report)
    _check_renames(bound, report)


def _check_renames(bound: dict[Node, Bound], report: Report) -> None:
    """An earlier name must be free, or a build would take the rows of a model or a column that still needs them."""
    current = functools.cache(lambda: names_of(node.step for node in bound))
    heirs: dict[Table, str] = {}
    for node in (node for node in bound if node.has_renames and node.kind.owns_tables):
        place = node.settings.place_of("renamed_from")
        for output, shape in zip(node.step.outputs, bound[node].shapes, strict=True):
            if output.HasField("renamed_from"):
                if taken := predecessor(output, current()):
                    message = f"`renamed_from` names {Table.of(taken.target)}, which the model {taken.model} builds"
                    report.error(
                        "bad_rename",
                        message,
                        place,
                        "to use a name again, build the rename first, then remove `renamed_from`",
                    )
                elif (other := heirs.setdefault(Table.of(output.renamed_from), output.name)) != output.name:
                    report.error("bad_rename", f"{other} has the same `renamed_from`", place, "keep it on one of them")
            _check_column_renames(node, output, shape or (), report)


def _check_column_renames(node: Node, output: Output, shape: Shape, report: Report) -> None:
    names, earlier = {fold(name) for name, _ in shape}, set[str]()
    for column in (column for column in output.columns if column.renamed_from):
        declared, old = node.settings.columns.get(fold(column.name)), fold(column.renamed_from)
        place = declared.place if declared else node.settings.place
        if old in names or old in earlier:
            whose = "the model still gives" if old in names else "another column is renamed from too"
            report.error("bad_rename", f"`renamed_from` names {column.renamed_from!r}, which {whose}", place)
        elif names and fold(column.name) not in names:
            report.error("bad_rename", f"{column.name!r} has `renamed_from`, but is not a column of the model", place)
        earlier.add(old)


def on_changed_columns(bound: dict[Node, Bound], lake: LakeShapes, report: Report) -> None:
    """An environment builds its tables anew, so only production's build would fail on these."""
    nodes = [node for node in bound if node.kind.holds_history]
    stored = lake.of([table for node in nodes for table in node.tables], views=False)
    for node in nodes:
        for table, output, shape in zip(node.tables, node.step.outputs, bound[node].shapes, strict=True):
            if shape and (old := stored.get(table)):
                kinds.of_materialization(node).check_history(node, table, with_new_names(old, output), shape, report)


def _nearest(table: Table, known: list[Table]) -> str:
    namesakes = (str(each) for each in known if fold(each.name) == fold(table.name))
    return closest(str(table), map(str, known), cutoff=0.85) or next(namesakes, "")


def _listed(nodes: dict[Node, Statement]) -> str:
    names = [node.name for node in nodes]
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _first_place(table: Table, readers: dict[Node, Statement]) -> Place:
    statement = next(iter(readers.values()))
    return statement.locate(statement.query.tables[table] if statement.query else 0)
