"""What a model's columns must satisfy: the lake's types, its contract and its strategy."""

import re

from lakemill.tables import fold
from lakemill.v1.step_pb2 import Output
from lakemill_common import column_rules, storage
from lakemill_planner.bind.lake_shapes import Shape
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report, did_you_mean
from lakemill_planner.sql import scratch

_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d,]+\)")
_MOMENT = re.compile(r"DATE|TIMESTAMP[\w ]*")


def stored_shape(node: Node, bound: storage.Shape, report: Report) -> Shape | None:
    shape = []
    for name, kind in bound:
        try:
            storage.check_name(name)
            shape.append((name, str(storage.stored_type(kind))))
        except storage.UnstorableError as error:
            report.error("unstorable_type", f"column {name!r}: {error.message}", node.settings.place, error.hint)
    try:
        storage.check_watermark(node.step.incremental.watermark, bound)
    except storage.UnstorableError as error:
        report.error("bad_incremental", error.message, node.settings.place_of("watermark"), error.hint)
    return None if report.failed else tuple(shape)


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


def check_strategy(node: Node, shape: Shape, report: Report) -> None:
    settings, incremental = node.settings, node.step.incremental
    types, names = {fold(name): kind for name, kind in shape}, [name for name, _ in shape]
    for key, name in column_rules.missing_key_columns(incremental, names):
        message = f"`{key}` names {name!r}, which is not a column of the model"
        report.error(
            "unknown_column", message, settings.place_of(key), did_you_mean(name, names, "select it in the model")
        )
    if incremental.lookback and (kind := types.get(fold(incremental.watermark))):
        is_duration = incremental.lookback.startswith("INTERVAL")
        if not (_MOMENT if is_duration else _NUMBER).fullmatch(kind):
            message = f"`lookback` is {'a duration' if is_duration else 'a number'}, but the watermark is {kind}"
            hint = "use a duration such as '6 hours' with a date or a timestamp, and a number with a number"
            report.error("bad_incremental", message, settings.place_of("lookback"), hint)


def _as_stored(kind: str) -> str:
    return column_rules.as_stored(kind, scratch.type_named)
