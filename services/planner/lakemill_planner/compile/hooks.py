"""Puts a project's own hooks into a run, and finds the steps that an environment's hooks need."""

from collections.abc import Sequence

from lakemill.hooks import RUN_END, RUN_START, hook_tables
from lakemill.v1.step_pb2 import Snapshot, Step


def add_run_hooks(snapshot: Snapshot, run_hooks: Sequence[Step]) -> None:
    """Every step waits for `on-run-start`. The runner keeps `on-run-end` until all the others have ended."""
    profile = snapshot.steps[0].compute_profile if snapshot.steps else ""
    for step in run_hooks:
        if step.model == RUN_START:
            for first in (each for each in snapshot.steps if not each.after):
                first.after.append(RUN_START)
            snapshot.steps.insert(0, step)
            snapshot.steps[0].compute_profile = profile
        elif step.model == RUN_END:
            snapshot.steps.append(step)
            snapshot.steps[-1].compute_profile = profile


def with_creators(moved: set[int], steps: Sequence[Step], run_hooks: Sequence[Step]) -> set[int]:
    """Adds the steps whose hooks create a table that the environment's hooks only write to."""
    running = [*run_hooks, *(steps[index] for index in moved)]
    if not (lacking := set(hook_tables(running)).difference(hook_tables(running, created=True))):
        return moved
    return moved | {
        index for index, step in enumerate(steps) if lacking.intersection(hook_tables([step], created=True))
    }
