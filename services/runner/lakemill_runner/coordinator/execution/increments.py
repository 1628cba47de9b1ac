"""This module decides which rows a model that holds history goes on from. Nothing here does any I/O."""

from lakemill.kinds import kind_of, materialized_as
from lakemill.v1.session_pb2 import RunStep
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import Assignment, BuildRecord
from lakemill_common.changes import placed_hash
from lakemill_runner.coordinator.execution import starting
from lakemill_runner.coordinator.execution.lake_view import LakeView


def ask_for_increment(
    step: Step, logic: str, request: RunStep, notes: list[str], lake: LakeView, assignment: Assignment
) -> list[BuildRecord | None]:
    """Returns the records of the tables whose rows the step goes on from."""
    run, records = assignment.run, lake.records_of(step)
    own = [lake.records[table] for table in lake.targets_of(step) if lake.owns(table)]
    if starts_over := bool(run.environment) and starting.starts_over(step, logic, lake, assignment):
        own = starting.production_records(step, lake, assignment)
        records = [*own] or records
    if starts_over and not own:
        request.full_refresh = bool(request.existing)
    elif kind_of(step).keeps_versions:
        _plan_versions(request, notes, own, run.options.full_refresh)
    elif run.options.full_refresh:
        notes.append("not fully refreshed, because it sets `full_refresh: false`")
    if starts_over and own and not request.full_refresh:
        starting.ask_for_copies(request, assignment)
    # Tests that hold for an untouched table may need to look only at the new rows.
    if (first := records[0]) and all(records) and not (starts_over or run.options.force):
        is_untouched = not lake.change_since(step, first, [output.target for output in step.outputs])
        request.proven_tests.extend(first.passed_tests if is_untouched else ())
        request.is_intact = is_untouched and first.hash == placed_hash(step)
    return records


def _plan_versions(request: RunStep, notes: list[str], own: list[BuildRecord], full_refresh: bool) -> None:
    """Versions are never replaced. A table of another kind gives way, as far as its own rules allow."""
    request.full_refresh = bool(own) and all(
        not materialized_as(each.materialization).holds_history or (full_refresh and each.may_drop_history)
        for each in own
    )
    if own and full_refresh and not request.full_refresh:
        notes.append("not fully refreshed, because nothing could compute its history again")
