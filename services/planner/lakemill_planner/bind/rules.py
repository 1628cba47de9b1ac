"""What a model's columns must satisfy: the lake's types, its contract and its strategy."""

import re

from lakemill.tables import fold
from lakemill.v1.step_pb2 import Output
from lakemill_common import storage
from lakemill_planner.bind.lake_shapes import Shape
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report, did_you_mean
from lakemill_planner.sql import scratch

_NAMING_COLUMNS = ("unique_key", "partition_key", "watermark", "load_key", "merge_update_columns")
_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d,]+\)")
_MOMENT = re.compile(r"DATE|TIMESTAMP[\w ]*")


def stored_shape(node: Node, bound: storage.Shape, report: Report) -> Shape | None:
    shape = []
    for name, kind in bound:
        try:
            storage.check_name(name)
            shape.append((name, str(storage.stored_type(kind))))
        except storage.UnstorableError as error:
            message, _, hint = str(error).partition(": ")
            report.error("unstorable_type", f"column {name!r}: {message}", node.settings.place, hint)
    try:
        storage.check_watermark(node.step.incremental.watermark, bound)
    except storage.UnstorableError as error:
        message, _, hint = str(error).partition(": ")
        report.error("bad_incremental", message, node.settings.place_of("watermark"), hint)
    return None if report.failed else tuple(shape)


def contract_shape(output: Output) -> Shape | None:
    if not output.enforce_contract or not all(each.type for each in output.columns):
        return None
    return tuple((each.name, _as_stored(each.type)) for each in output.columns) or None


def check_contract(node: Node, shape: Shape, report: Report) -> None:
    if not node.step.outputs or not (promised := contract_shape(node.step.outputs[0])):
        return
    actual = {fold(name): (name, _as_stored(kind)) for name, kind in shape}
    hint = "change the model, or the contract"
    for name, kind in promised:
        place, found = node.settings.columns[fold(name)].place, actual.pop(fold(name), None)
        if not found:
            report.error(
                "contract_mismatch", f"the contract has the column {name!r}, which the model lacks", place, hint
            )
        elif found[1] != kind:
            report.error(
                "contract_mismatch", f"column {name!r} is {found[1]}, but the contract says {kind}", place, hint
            )
    for name, _ in actual.values():
        message = f"the model has the column {name!r}, which the contract lacks"
        report.error("contract_mismatch", message, node.settings.place_of("contract"), hint)


def check_strategy(node: Node, shape: Shape, report: Report) -> None:
    settings, incremental = node.settings, node.step.incremental
    types = {fold(name): kind for name, kind in shape}
    for key in _NAMING_COLUMNS:
        value = getattr(incremental, key)
        for name in filter(None, [value] if isinstance(value, str) else value):
            if fold(name) not in types:
                hint = did_you_mean(name, (each for each, _ in shape), "select it in the model")
                report.error(
                    "unknown_column",
                    f"`{key}` names {name!r}, which is not a column of the model",
                    settings.place_of(key),
                    hint,
                )
    if incremental.lookback and (kind := types.get(fold(incremental.watermark))):
        is_duration = incremental.lookback.startswith("INTERVAL")
        if not (_MOMENT if is_duration else _NUMBER).fullmatch(kind):
            message = f"`lookback` is {'a duration' if is_duration else 'a number'}, but the watermark is {kind}"
            hint = "use a duration such as '6 hours' with a date or a timestamp, and a number with a number"
            report.error("bad_incremental", message, settings.place_of("lookback"), hint)


def _as_stored(kind: str) -> str:
    try:
        return str(storage.stored_type(scratch.type_named(kind)))
    except (ValueError, storage.UnstorableError):
        return kind
