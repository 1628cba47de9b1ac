"""This module guards the tables that a step would replace, and finds those that it takes over from an old name.

Nothing here does any I/O.
"""

from collections.abc import Collection

from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD
from lakemill.v1.session_pb2 import Move, RunStep
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import Assignment
from lakemill_common.history import threat_to_history
from lakemill_common.renames import predecessor
from lakemill_runner.coordinator.execution import starting
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.faults import refusal


def refuse_if_unsafe(step: Step, lake: LakeView, assignment: Assignment, adopt: Collection[Table]) -> None:
    """Raises FaultError if the step would replace a table that is not the project's, or lose a table's history."""
    run = assignment.run
    for target in lake.targets_of(step) if kind_of(step).owns_tables and run.kind == RUN_KIND_BUILD else ():
        # Whoever gave --adopt did not agree to lose a table that was made afterwards.
        if lake.is_foreign(target) and (
            target not in adopt or lake.objects[target].created > assignment.adopt_snapshot
        ):
            raise refusal(
                f"{target} exists, and this project did not build it. Give the model another name or schema, "
                "or take the table over with --adopt"
            )
        # An environment has no history worth keeping, but may be asked what production would say.
        at_stake = [lake.records[target]] if not run.environment and lake.holds_history(target) else []
        at_stake += starting.production_records(step, lake, assignment) if run.options.check_deployment else []
        for record in at_stake:
            if threat := threat_to_history(step, record, run.options.full_refresh):
                raise refusal(threat)


def note_renames(step: Step, lake: LakeView, assignment: Assignment) -> None:
    """Only a build in production takes a table over, and only one that is the slot's own."""
    run = assignment.run
    for output in step.outputs:
        if not output.HasField("renamed_from") or run.kind != RUN_KIND_BUILD or run.environment:
            continue
        own = (record for table, record in lake.records.items() if lake.owns(table))
        if Table.of(output.target) not in lake.objects and (record := predecessor(output, own)):
            old = Table.of(record.target)
            if lake.holds_history(old) and (threat := threat_to_history(step, record, run.options.full_refresh)):
                raise refusal(threat)
            lake.note_rename(old, Table.of(output.target))


def ask_for_moves(step: Step, request: RunStep, lake: LakeView) -> None:
    for table in filter(lake.renamed.__contains__, lake.targets_of(step)):
        source = lake.objects[lake.renamed[table]]
        keeps_rows = kind_of(step).holds_history and not (request.full_refresh or source.is_view)
        request.moves.append(Move(source=source, target=table.message, keeps_rows=keeps_rows))
        if not keeps_rows:
            request.existing.remove(lake.objects[table])
