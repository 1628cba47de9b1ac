"""A step of a project's own hooks, or of `run-operation`, has no table. Its hooks are all that it runs."""

from lakemill_runner.session.kinds import StepRun


def write(run: StepRun) -> bool:
    return False
