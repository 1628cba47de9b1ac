"""Finds the rows of a view that may have changed since its tests held, so that they need look at no others."""

import contextlib

from lakemill.tables import fold
from lakemill_runner.session.data_tests import Written
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.refresh import replacing
from lakemill_runner.session.refresh.changes import Changes
from lakemill_runner.session.refresh.slices import Slicer
from lakemill_runner.session.refresh.table_refresh import TableRefresh, falling_back
from lakemill_runner.session.refresh.workspace import DeclinedError, Workspace


def narrow(space: Workspace, run: StepRun) -> None:
    refresh, task = TableRefresh.of(space, run), run.request.refresh
    refresh.sign()
    if task.recipe.replacements and refresh.follows_last_build():
        with falling_back(), contextlib.suppress(DeclinedError):
            run.tests.written[refresh.target] = _changed_rows(refresh)


def _changed_rows(refresh: TableRefresh) -> Written:
    if not (changed := Changes(refresh.inputs, refresh.limits).by_scan(refresh.recipe)):
        return refresh.no_changed_rows
    key, _, sql = replacing.rows_of_changed_keys(refresh, Slicer(refresh.inputs, refresh.recipe, changed), changed)
    return Written(refresh.inputs.stage(sql).name, frozenset({fold(key)}), key_checked=False)
