"""Plans tables, whose rows are replaced whole by each build."""

from lakemill_common import storage
from lakemill_planner.kinds import KindRules
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report
from lakemill_planner.render.adapter import Shape


class Rules(KindRules):
    """A table's columns must be ones that the lake can store."""

    def stored_shape(self, node: Node, columns: storage.Shape, report: Report) -> Shape | None:
        shape = []
        for name, kind in columns:
            try:
                storage.check_name(name)
                shape.append((name, str(storage.stored_type(kind))))
            except storage.UnstorableError as error:
                report.error("unstorable_type", f"column {name!r}: {error.message}", node.settings.place, error.hint)
        return None if report.failed else tuple(shape)
