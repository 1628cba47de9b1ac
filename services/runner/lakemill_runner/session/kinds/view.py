"""Writes a view."""

from lakemill_runner.session.kinds import StepRun


def write(run: StepRun) -> bool:
    [(target, existing)] = run.targets.items()
    run.templates.fill("sql")
    # Replacing a view has all that reads it built again.
    if run.request.stored_sql_hash and run.request.stored_sql_hash == run.templates.sql_hash("sql"):
        return False
    run.work.create_view(target, f"AS\n{run.step.sql}", existing)
    run.work.outcome.wrote = run.work.outcome.full = True
    return True
