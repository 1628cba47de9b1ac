"""Writes a view."""

from lakemill_runner.session.kinds import StepRun


def write(run: StepRun) -> bool:
    [(target, existing)] = run.targets.items()
    run.work.create_view(target, f"AS\n{run.step.sql}", existing)
    run.work.outcome.wrote = run.work.outcome.full = True
    return True
