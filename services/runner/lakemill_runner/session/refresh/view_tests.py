"""Finds the rows of a view that may have changed since its tests held, so that they need look at no others."""

import contextlib

from lakemill.tables import fold
from lakemill_runner.session.data_tests import Written
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.refresh import replacing
from lakemill_runner.session.refresh.changes import Changes
from lakemill_runner.session.refresh.job import Job, falling_back
from lakemill_runner.session.refresh.slices import Slicer
from lakemill_runner.session.refresh.workspace import DeclinedError, Workspace


def narrow(space: Workspace, run: StepRun) -> None:
    job, task = Job.of(space, run), run.request.refresh
    job.sign()
    if task.recipe.replacements and job.follows_last_build():
        with falling_back(), contextlib.suppress(DeclinedError):
            run.tests.written[job.target] = _changed_rows(job)


def _changed_rows(job: Job) -> Written:
    if not (changed := Changes(job.inputs, job.limits).by_scan(job.recipe)):
        return job.no_changed_rows
    key, _, sql = replacing.rows_of_changed_keys(job, Slicer(job.inputs, job.recipe, changed), changed)
    return Written(job.inputs.stage(sql).name, frozenset({fold(key)}), key_checked=False)
