"""Decides how a table is brought up to date, does it, and records what the next run must know."""

import contextlib
import time

from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1 import refresh_pb2 as pb
from lakemill.v1.session_pb2 import RunStep
from lakemill_common.refreshing import STORED_IN_ORDER, must_keep_order
from lakemill_runner.names import state_table
from lakemill_runner.session.kinds import StepRun, table
from lakemill_runner.session.refresh import folding, limits, replacing
from lakemill_runner.session.refresh.changes import Changes
from lakemill_runner.session.refresh.deadline import interrupted_after
from lakemill_runner.session.refresh.inputs import Inputs
from lakemill_runner.session.refresh.slices import Slicer
from lakemill_runner.session.refresh.table_refresh import TableRefresh, falling_back
from lakemill_runner.session.refresh.workspace import DeclinedError, Workspace
from lakemill_runner.session.unit_of_work import UnitOfWork


def waits_for_recipe(work: UnitOfWork, space: Workspace, request: RunStep) -> bool:
    """Puts the recipe into the request of a step that needs one. Lacking it, it puts the question into the outcome."""
    task, inputs = request.refresh, Inputs(work, space, request.refresh)
    with falling_back():
        may_put_off = not (task.HasField("record") or limits.Limits.of(request.step).is_eager)
        if may_put_off and inputs.total_rows() < limits.MANY_ROWS:
            return False
        question = inputs.question(request.step.sql)
    key = question.SerializeToString(deterministic=True)
    if task.HasField("recipe"):
        space.recipes[key] = pb.RefreshRecipe.FromString(task.recipe.SerializeToString())
    elif key in space.recipes:
        task.recipe.CopyFrom(space.recipes[key])
    else:
        work.outcome.refresh_question.CopyFrom(question)
    return not task.HasField("recipe")


def write(space: Workspace, run: StepRun) -> bool:
    """Refreshes the table, or else builds it so that the next run can. Says whether it replaced the table."""
    task, outcome, planned = run.request.refresh, run.work.outcome, run.step.sql
    run.templates.fill("sql")
    if run.step.sql != planned:
        outcome.refresh.CopyFrom(pb.RefreshReport(way=pb.REFRESH_WAY_REBUILD, detail="its template gave other SQL"))
        return table.rebuild(run)
    if task.HasField("recipe") and must_keep_order(run.step):
        task.recipe.ClearField("replacements")
        task.recipe.obstacle = "" if task.recipe.foldings else task.recipe.obstacle or STORED_IN_ORDER
    refresh = TableRefresh.of(space, run)
    with falling_back():
        replaced = _attempt(refresh)
    if replaced is None:
        started, replaced = time.perf_counter(), table.rebuild(run)
        outcome.refresh_record.rebuild_seconds = time.perf_counter() - started
    if outcome.full:
        space.rebuilt[refresh.target] = outcome.rows
    if outcome.full and _is_small(refresh):
        outcome.ClearField("refresh_record")
    else:
        refresh.sign()
    if not outcome.wrote:
        run.tests.written[refresh.target] = refresh.no_changed_rows
    return replaced


def finish(space: Workspace, run: StepRun) -> None:
    """After a build of any kind: drops the states that it did not keep up, and tells later steps how it wrote."""
    outcome, step = run.work.outcome, run.step
    kept = {
        state_table(target, number) for target in run.targets for number in range(len(outcome.refresh_record.states))
    }
    for state in run.request.states:
        if Table(state.schema, state.name) not in kept:
            run.work.drop(state)
            outcome.annotated = True
    for target in run.targets:
        space.forget(target)
        if outcome.wrote and kind_of(step).is_view:
            space.views[target] = step.sql


def _is_small(refresh: TableRefresh) -> bool:
    """Tells whether the inputs are small. The runner also asks to refresh any table whose last build was slow."""
    record = refresh.work.outcome.refresh_record
    if refresh.limits.is_eager or record.states or record.rebuild_seconds >= limits.QUICK_SECONDS:
        return False
    return refresh.inputs.total_rows() <= limits.FEW_ROWS


def _attempt(refresh: TableRefresh) -> bool | None:
    """Returns nothing if the table is still to be built, as any other is."""
    task, outcome, lasting = refresh.task, refresh.work.outcome, refresh.inputs.space.lasting
    seconds = limits.SPARE_SECONDS + limits.TIMES_A_REBUILD * task.record.rebuild_seconds
    stopped = ("stopped", refresh.target)
    try:
        if task.HasField("record"):
            with interrupted_after(seconds, refresh.work.lake.connection, lambda: lasting.update({stopped: True})):
                return _apply_changes(refresh)
    except DeclinedError as declined:
        outcome.refresh.CopyFrom(pb.RefreshReport(way=pb.REFRESH_WAY_REBUILD, detail=str(declined)))
    # The rebuild that followed the stop left no record of it.
    if lasting.pop(stopped, False) and not refresh.limits.is_eager:
        outcome.refresh_record.slow_refreshes = limits.SLOW_REFRESHES
    is_worth_preparing = outcome.refresh_record.slow_refreshes < limits.SLOW_REFRESHES
    if is_worth_preparing and (number := refresh.chooser.folding()) is not None:
        with contextlib.suppress(DeclinedError):
            started = time.perf_counter()
            folding.build(refresh, number)
            outcome.refresh_record.rebuild_seconds = time.perf_counter() - started
            return True
    return None


def _apply_changes(refresh: TableRefresh) -> bool:
    """Says whether it replaced the table. Raises DeclinedError."""
    before, outcome = refresh.task.record, refresh.work.outcome
    changes, record, started = Changes(refresh.inputs, refresh.limits), outcome.refresh_record, time.perf_counter()
    record.slow_refreshes = 0 if refresh.limits.is_eager else before.slow_refreshes
    _require_promise(refresh, changes)
    changed = changes.by_scan(refresh.recipe)
    slicer, replaced = Slicer(refresh.inputs, refresh.recipe, changed), False
    if not changed:
        record.CopyFrom(before)
        record.ClearField("written_with")
        outcome.refresh.way = pb.REFRESH_WAY_NONE
        return False
    if refresh.recipe.obstacle:
        raise DeclinedError(refresh.recipe.obstacle)
    if before.lacks_recipe and refresh.chooser.folding() is not None:
        raise DeclinedError("its aggregates are kept from this first change on")
    try:
        if not before.states:
            raise DeclinedError("its groups are too many to keep")
        replaced = folding.fold(refresh, slicer, changed)
    except DeclinedError as declined:
        if not refresh.recipe.replacements:
            raise
        try:
            replacing.replace(refresh, slicer, changed)
        except DeclinedError as again:
            raise (declined if before.states else again) from None
    outcome.refresh.rows_read = slicer.rows_read
    is_slow = time.perf_counter() - started - changes.shared_seconds > before.rebuild_seconds
    record.rebuild_seconds = before.rebuild_seconds
    record.slow_refreshes = before.slow_refreshes + 1 if is_slow and not refresh.limits.is_eager else 0
    return replaced


def _require_promise(refresh: TableRefresh, changes: Changes) -> None:
    """Raises DeclinedError if it is plain, before any change is read, that the table will be rebuilt."""
    before, recipe, record = refresh.task.record, refresh.recipe, refresh.work.outcome.refresh_record
    if not recipe.signature:
        raise DeclinedError(recipe.obstacle)
    if not refresh.follows_last_build():
        record.slow_refreshes = 0
        known = "a view or a column that it reads is not what it was"
        raise DeclinedError(known if before.signature else "its last build prepared no refresh")
    touched = set(filter(changes.is_touched, (Table.of(scan.table.name) for scan in recipe.scans)))
    if recipe.obstacle and any(map(changes.has_other_count, touched)):
        raise DeclinedError(recipe.obstacle)
    if refresh.limits.is_eager:
        return
    if before.slow_refreshes >= limits.SLOW_REFRESHES:
        record.slow_refreshes = (before.slow_refreshes + 1) % (limits.SLOW_REFRESHES + limits.REBUILDS_BEFORE_RETRY)
        raise DeclinedError("its last refreshes took longer than a rebuild")
    if before.rebuild_seconds < limits.QUICK_SECONDS and not all(map(changes.is_worth_reading, touched)):
        raise DeclinedError("a rebuild is quicker than finding what changed")
