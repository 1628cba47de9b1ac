"""Writes a view."""

from lakemill.tables import identifier
from lakemill_common import doubles
from lakemill_runner.session.kinds import StepRun


def write(run: StepRun) -> bool:
    [(target, existing)] = run.targets.items()
    run.templates.fill("sql")
    # Replacing a view has all that reads it built again.
    if run.request.stored_sql_hash and run.request.stored_sql_hash == run.templates.sql_hash("sql"):
        return False
    sql, names = run.step.sql, ""
    # A column with no alias is named after its expression, which the lake gets in another spelling.
    if doubles.spelt_out(sql) != sql:
        shape = run.work.shape(f"FROM (\n{sql}\n)")
        names = f"({', '.join(identifier(name) for name, _ in shape)}) "
    run.work.create_view(target, f"{names}AS\n{sql}", existing)
    run.work.outcome.wrote = run.work.outcome.full = True
    return True
