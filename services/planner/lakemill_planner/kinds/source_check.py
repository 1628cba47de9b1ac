"""Plans the steps that only check a table. They are steps so that a failed check stops the table's readers."""

from lakemill.tables import Table
from lakemill.v1.step_pb2 import MATERIALIZATION_SOURCE, Column, Step
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.files import File
from lakemill_planner.config.project import Source
from lakemill_planner.kinds import KindRules
from lakemill_planner.nodes import data_tests
from lakemill_planner.nodes.node import Node, Statement
from lakemill_planner.problems import Place, Report
from lakemill_planner.render.renderer import Renderer


class Rules(KindRules):
    """A check has no file of its own and stores nothing, so the functions below make its nodes."""


def check_node(table: Table, settings: Settings, *, in_lake: bool = True) -> Node:
    node = _node(f"source:{table}", settings)
    if in_lake:
        columns = [Column(name=each.name, description=each.description) for each in settings.columns.values()]
        description = settings.get("description", "")
        node.step.outputs.add(name=node.name, target=table.message, description=description, columns=columns)
        node.tables.append(table)
    return node


def source_node(sources: tuple[Source, ...], renderer: Renderer) -> Node:
    """Makes one node for all the sources that name one table."""
    node = check_node(sources[0].table, sources[0].settings, in_lake=not sources[0].relation.sql)
    for source in sources:
        node.sources[source.names] = source.relation
        subject = "_".join(("source", *source.names))
        data_tests.add_declared(node, subject, source.settings, source.relation, (), renderer)
        if source.freshness:
            node.step.freshness.CopyFrom(source.freshness)
            if sql := source.freshness.loaded_at_sql:
                path = ("freshness", "loaded_at_sql")
                node.statements["loaded_at"] = Statement(sql, source.settings.place, path=path)
    return node


def sql_test_node(file: File, renderer: Renderer) -> Node:
    """Makes the node of a test that is written as a query. It gets a step only if the test reads no table."""
    node = _node(f"test:{file.stem}", Settings(Place(file.path, 1)))
    data_tests.add_written(node, file, renderer)
    return node


def _node(name: str, settings: Settings) -> Node:
    step = Step(model=name, materialization=MATERIALIZATION_SOURCE, path=settings.place.path)
    return Node(name, settings, step, Report())
