"""Checks a model's columns against its contract."""

import functools

from lakemill.tables import fold
from lakemill.v1.step_pb2 import Output
from lakemill_common import column_rules
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report
from lakemill_planner.render.adapter import Shape
from lakemill_planner.sql import scratch

_as_stored = functools.partial(column_rules.as_stored, parse_type=scratch.type_named)


def contract_shape(output: Output) -> Shape | None:
    if not output.enforce_contract or not all(each.type for each in output.columns):
        return None
    return tuple((each.name, _as_stored(each.type)) for each in output.columns) or None


def check_contract(node: Node, shape: Shape, report: Report) -> None:
    if not node.step.outputs or not contract_shape(node.step.outputs[0]):
        return
    for name, promised, actual in column_rules.contract_breaches(node.step.outputs[0], shape, scratch.type_named):
        if not promised:
            message = f"the model has the column {name!r}, which the contract lacks"
        elif not actual:
            message = f"the contract has the column {name!r}, which the model lacks"
        else:
            message = f"column {name!r} is {_as_stored(actual)}, but the contract says {_as_stored(promised)}"
        place = node.settings.columns[fold(name)].place if promised else node.settings.place_of("contract")
        report.error("contract_mismatch", message, place, "change the model, or the contract")
