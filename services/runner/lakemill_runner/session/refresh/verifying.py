"""The test of `lakemill test --verify-refresh`, which finds the rows in which a table and a rebuild differ."""

from lakemill.tables import Table, identifier
from lakemill.v1.step_pb2 import SEVERITY_ERROR, Test
from lakemill_common.storage import storable
from lakemill_runner.session.kinds import StepRun

# Two rebuilds differ in the last digits of a floating-point sum.
_DIGITS = 9


def equals_a_rebuild(run: StepRun) -> Test:
    run.templates.fill("sql")
    target = Table.of(run.step.outputs[0].target)
    rebuilt = storable(run.step.sql, run.work.shape(run.step.sql))
    columns = []
    for name, kind in rebuilt.shape:
        column = identifier(name)
        columns.append(f"printf('%.{_DIGITS}g', {column}) AS {column}" if kind.id in ("float", "double") else column)
    listed, surplus = ", ".join(columns), "sum(_lakemill_copies)"
    sql = (
        f"SELECT * EXCLUDE (_lakemill_copies), {surplus} AS more_than_in_a_rebuild FROM (\n"
        f"SELECT {listed}, 1 AS _lakemill_copies FROM {target.sql}\n"
        f"UNION ALL SELECT {listed}, -1 FROM (\n{rebuilt.sql}\n)\n) GROUP BY ALL HAVING {surplus} <> 0"
    )
    return Test(name=f"{run.step.model}_equals_a_rebuild", kind="sql", severity=SEVERITY_ERROR, sql=sql)
