"""A table that the project only checks is a step too, so that a failed check stops its readers."""

from lakemill.tables import Table
from lakemill.v1.step_pb2 import Column, Materialization, Output, Step
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.project import Source
from lakemill_planner.nodes import data_tests
from lakemill_planner.nodes.node import LOADED_AT, Node, Statement
from lakemill_planner.problems import Report
from lakemill_planner.render.renderer import Renderer


def check_node(table: Table, settings: Settings, *, in_lake: bool = True) -> Node:
    step = Step(
        model=f"source:{table}", materialization=Materialization.MATERIALIZATION_SOURCE, path=settings.place.path
    )
    if in_lake:
        columns = [Column(name=each.name, description=each.description) for each in settings.columns.values()]
        step.outputs.append(
            Output(name=step.model, target=table.message, description=settings.get("description", ""), columns=columns)
        )
    return Node(step.model, settings, step, Report(), [table] if in_lake else [])


def source_node(sources: list[Source], renderer: Renderer) -> Node:
    """For the sources that name one table."""
    node = check_node(sources[0].table, sources[0].settings, in_lake=sources[0].is_in_lake)
    for source in sources:
        node.sources[source.names] = source.relation
        data_tests.add_declared(
            node, "_".join(("source", *source.names)), source.settings, source.relation, (), renderer
        )
        if source.freshness:
            node.step.freshness.CopyFrom(source.freshness)
            if source.freshness.loaded_at_sql:
                node.statements[LOADED_AT] = Statement(source.freshness.loaded_at_sql, source.settings.place)
    return node
