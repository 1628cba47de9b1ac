"""Has an environment do to a copy of production's table what production's next build will do to the table itself.

This is for the models that hold history. Nothing here does any I/O.
"""

from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.session_pb2 import RunStep
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import Assignment, BuildRecord
from lakemill_runner.coordinator.execution.lake_view import LakeView


def production_records(step: Step, lake: LakeView, assignment: Assignment) -> list[BuildRecord]:
    """Returns production's record for each of the step's outputs, or none if it lacks a table for one of them."""
    if not any(output.HasField("starts_from") for output in step.outputs):
        return []
    known = {Table.of(record.target): record for record in assignment.starting_records}
    records = []
    for source in (Table.of(output.starts_from) for output in step.outputs):
        record, found = known.get(source), lake.objects.get(source)
        if not (record and found and not found.is_view and found.created <= record.write_snapshot):
            return []
        records.append(record)
    return records


def starts_over(step: Step, logic: str, lake: LakeView, assignment: Assignment) -> bool:
    """Whether the environment's tables no longer show what the step would make of production's."""
    if assignment.run.options.full_refresh and kind_of(step).keeps_versions:
        return True
    return any(
        not record or lake.loss(record) or record.logic_hash != logic or lake.change_to_start(step, record)
        for record in lake.records_of(step)
    )


def ask_for_copies(request: RunStep, assignment: Assignment) -> None:
    conditions = {Table.of(each.table): each.condition for each in assignment.snapshot.sampled_inputs}
    for output in request.step.outputs:
        condition = conditions.get(Table.of(output.target), "") if request.step.sample else ""
        request.starting_copies.add(source=output.starts_from, target=output.target, condition=condition)
    request.checks_full_query = assignment.run.options.check_deployment
    request.reads_little = False
