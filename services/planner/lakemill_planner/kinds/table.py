"""Plans tables, whose rows are replaced whole by each build."""

from lakemill_common import storage
from lakemill_planner.kinds import KindRules
from lakemill_planner.nodes.node import Node, Statement
from lakemill_planner.problems import Place, Report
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

    def check_body(self, body: Statement, report: Report) -> None:
        if body.query and body.query.parsed.ends_in_order_by:
            before = body.written.lower().rpartition("order by")[0]
            place = Place(body.place.path, before.count("\n") + 1)
            hint = "it only costs time: remove it, and order where the table is read"
            report.note("order_by", "the final ORDER BY does not order the stored table", place, hint)
