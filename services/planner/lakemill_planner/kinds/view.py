"""Plans views, which store their query and no rows."""

from lakemill_planner.kinds import KindRules
from lakemill_planner.nodes.node import Statement
from lakemill_planner.problems import Report


class Rules(KindRules):
    """A view takes any query that DuckDB can bind without reading rows."""

    def check_body(self, body: Statement, report: Report) -> None:
        if body.query and body.query.parsed.degraded:
            message = "a view cannot hold a PIVOT that takes its columns from the data"
            hint = "set `materialized: table`, or list the values with IN (...)"
            report.error("pivot_in_view", message, body.place, hint)
