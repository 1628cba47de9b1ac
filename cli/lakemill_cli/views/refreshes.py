"""This module says whether a table can be refreshed, and which way a step took."""

from lakemill.v1 import refresh_pb2 as pb
from lakemill.v1.runs_pb2 import StepResult
from lakemill_cli.listing import shown
from lakemill_cli.text import counted, some_of


def outlook(planned: pb.RefreshOutlook) -> str:
    if planned.obstacle:
        return f"no: {planned.obstacle}"
    ways = " or ".join([*[f"by {planned.key}"] * bool(planned.key), *["by its aggregates"] * planned.folds])
    exceptions = some_of([shown(table) for table in planned.rebuilt_after], 2)
    return f"{ways}, unless {exceptions} changes" if exceptions else ways


def way(step: StepResult) -> str:
    report = step.refresh
    if report.way == pb.REFRESH_WAY_REBUILD:
        return f"rebuilt: {report.detail}"
    if report.way not in (pb.REFRESH_WAY_REPLACE, pb.REFRESH_WAY_FOLD):
        return ""
    how = f"by {report.detail}" if report.way == pb.REFRESH_WAY_REPLACE else "by its aggregates"
    return f"refreshed {how}: read {counted(report.rows_read, 'row')}, -{report.rows_deleted:,} +{step.rows:,}"
