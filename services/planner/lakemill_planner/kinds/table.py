"""Plans tables, which hold what their query gives."""

from collections.abc import Mapping

from lakemill.v1.step_pb2 import REFRESH_MODE_FULL, REFRESH_MODE_INCREMENTAL, REFRESH_MODE_UNSPECIFIED
from lakemill_common import storage
from lakemill_planner.config import values
from lakemill_planner.kinds import KindRules
from lakemill_planner.nodes.draft import Draft
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report
from lakemill_planner.render.adapter import Shape

_REFRESH_MODES = {"auto": REFRESH_MODE_UNSPECIFIED, "full": REFRESH_MODE_FULL, "incremental": REFRESH_MODE_INCREMENTAL}


class Rules(KindRules):
    """A table's columns must be ones that the lake can store."""

    fields: Mapping[str, values.Reader] = {"refresh_mode": values.one_of(*_REFRESH_MODES)}

    def configure(self, draft: Draft) -> None:
        draft.node.step.refresh_mode = _REFRESH_MODES[draft.node.settings.get("refresh_mode", "auto")]

    def stored_shape(self, node: Node, columns: storage.Shape, report: Report) -> Shape | None:
        shape = []
        for name, kind in columns:
            try:
                storage.check_name(name)
                shape.append((name, str(storage.stored_type(kind))))
            except storage.UnstorableError as error:
                report.error("unstorable_type", f"column {name!r}: {error.message}", node.settings.place, error.hint)
        return None if report.failed else tuple(shape)
