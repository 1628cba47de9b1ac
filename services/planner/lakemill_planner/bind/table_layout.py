"""Checks a table's `partitioned_by` and `sorted_by` against its columns."""

from lakemill.tables import fold
from lakemill_planner.config.table_layout import FIELDS
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report, did_you_mean
from lakemill_planner.render.adapter import Shape


def check_layout(node: Node, shape: Shape, report: Report) -> None:
    types = {fold(name): kind for name, kind in shape}
    for field, read in FIELDS.items():
        for key in read(node.settings.get(field, [])):
            place = node.settings.place_of(field)
            if not (kind := types.get(fold(key.column))):
                message = f"`{field}` names the column {key.column!r}, which the model lacks"
                report.error("unknown_column", message, place, did_you_mean(key.column, [name for name, _ in shape]))
            elif key.needs_time and not kind.startswith(("DATE", "TIMESTAMP")):
                report.error(
                    "bad_value", f"{key.sql} needs a date or a timestamp, not {kind}", place, "cast the column"
                )
