"""The build records that a step leaves when it succeeds, and those that a rollback leaves."""

import copy
import hashlib
from collections.abc import Iterable, Sequence

from google.protobuf.timestamp_pb2 import Timestamp

from lakemill.kinds import kind_of, materialized_as
from lakemill.step_sql import template_key, templates_of
from lakemill.tables import Table
from lakemill.v1.hooks_pb2 import Setup
from lakemill.v1.refresh_pb2 import RefreshRecord
from lakemill.v1.rendering_pb2 import Reads
from lakemill.v1.runs_pb2 import VERDICT_PASSED, StepResult
from lakemill.v1.session_pb2 import StepOutcome
from lakemill.v1.step_pb2 import MATERIALIZATION_HOOK_TABLE, Attachment, Output, Step
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.changes import placed_hash, refresh_drops_history
from lakemill_common.history import has_older_rows
from lakemill_runner.coordinator.execution import added_columns
from lakemill_runner.coordinator.execution.lake_view import LakeView, as_rendered

# This equals no logic, so that going back to the first logic does not hide the rows of the second.
_MIXED = "mixed"


def after_step(
    step: Step, logic: str, result: StepResult, outcome: StepOutcome, lake: LakeView, attachments: Iterable[Attachment]
) -> list[BuildRecord]:
    # A test that warned is left out, so that it runs and warns again.
    warned = {test.name for test in result.tests if test.verdict != VERDICT_PASSED}
    is_view, records = kind_of(step).is_view, []
    for output in step.outputs:
        before = lake.records.get(Table.of(output.target), BuildRecord())
        reads = _reads(step, outcome, before)
        inputs, volatility = as_rendered(step, step.deferred, reads) if is_view else ([], "")
        records.append(
            BuildRecord(
                target=output.target,
                model=step.model,
                materialization=step.materialization,
                hash=placed_hash(step),
                step_hash=step.placed_hash and step.hash,
                logic_hash=logic,
                full_build_hash=_logic_of_rows(step, logic, outcome, before),
                earlier_full_build_hash=before.full_build_hash if outcome.wrote else before.earlier_full_build_hash,
                read_snapshot=lake.snapshot,
                # An adopted table that needed no change is the slot's from here on.
                write_snapshot=0 if kind_of(step).is_check else lake.snapshot,
                adopted=outcome.wrote and lake.is_foreign(Table.of(output.target)),
                passed_tests=[placed_hash(test) for test in step.tests if test.name not in warned],
                warned_tests=[placed_hash(test) for test in step.tests if test.name in warned],
                may_drop_history=refresh_drops_history(step),
                attachments=attachments,
                comments_hash=comments_hash(output),
                inputs=inputs,
                volatility=volatility,
                reads=reads,
                refresh=_refresh(step, outcome, before),
                resume_time=_resume_time(step, outcome, before),
                is_behind=outcome.HasField("slice") and not outcome.slice.caught_up,
                exports_hash=exports_hash(step),
                export_receipts=before.export_receipts,
                seconds=result.seconds if outcome.wrote else before.seconds,
                sample=step.sample,
                column_count=step.column_count,
                stores_in_order=step.stores_in_order,
                gained_columns=added_columns.has_gained(step, before) if outcome.wrote else before.gained_columns,
            )
        )
    return records


def of_hook_tables(step: Step, outcome: StepOutcome, lake: LakeView) -> list[BuildRecord]:
    """Nothing can compute the rows of such a table again, and what such a view reads is not followed."""
    return [
        BuildRecord(
            target=table.message,
            model=step.model,
            materialization=MATERIALIZATION_HOOK_TABLE,
            write_snapshot=lake.snapshot,
            may_drop_history=True,
            volatility="a hook made",
        )
        for table in dict.fromkeys(map(Table.of, outcome.hook_writes))
    ]


def note_setup(record: BuildRecord, setup: Setup) -> None:
    """Stored rows can be read without the extensions that computed them."""
    kind = materialized_as(record.materialization)
    extensions = setup.extensions if kind.is_view or kind.is_hook else ()
    if extensions or setup.settings:
        record.setup.CopyFrom(Setup(extensions=extensions, settings=setup.settings))


def are_current(
    step: Step, logic: str, records: Iterable[BuildRecord | None], attachments: Sequence[Attachment]
) -> bool:
    """Whether a step that did nothing can keep its records. A removed test must go, or it could come back unrun."""
    hashes = set(map(placed_hash, step.tests[:]))
    facts = (step.model, logic, refresh_drops_history(step), exports_hash(step), attachments)
    return all(
        record
        and (record.model, record.logic_hash, record.may_drop_history, record.exports_hash, record.attachments) == facts
        and hashes.issuperset(record.passed_tests[:] + record.warned_tests[:])
        for record in records
    )


def earlier(old: BuildRecord | None, new: BuildRecord) -> list[BuildRecord]:
    """Returns what a rollback must know of a target's old record, or nothing where the new record tells the same."""
    return [_essence(old)] if old and _essence(old) != _essence(new) else []


def restored(undone: BuildRecord, was: BuildRecord | None, snapshot: int) -> BuildRecord:
    """The table is still the project's, but nothing is known of its rows, so the next build runs its model."""
    record = _essence(was or undone)
    record.model, record.volatility, record.restored_snapshot = undone.model, "was rolled back", snapshot
    record.logic_hash = record.full_build_hash = undone.earlier_full_build_hash
    return record


def exports_hash(step: Step) -> str:
    return " ".join(each.hash for each in step.exports) if step.exports else ""


def comments_hash(output: Output) -> str:
    return hashlib.blake2b(output.SerializeToString(deterministic=True), digest_size=8).hexdigest()


def _reads(step: Step, outcome: StepOutcome, before: BuildRecord) -> dict[str, Reads]:
    """A build replaces all that is known of the step's own templates. A test's is kept until that test runs again."""
    was_built = outcome.wrote or any(template_key(each) in outcome.reads for each in step.deferred)
    kept = map(template_key, templates_of(step)[len(step.deferred) if was_built else 0 :])
    return {key: before.reads[key] for key in kept if key in before.reads} | dict(outcome.reads)


def _refresh(step: Step, outcome: StepOutcome, before: BuildRecord) -> RefreshRecord | None:
    if outcome.HasField("refresh_record"):
        return outcome.refresh_record
    # A view is checked also when its inputs have changed.
    if outcome.wrote or kind_of(step).is_view or not before.HasField("refresh"):
        return None
    # The step was only checked, and found its inputs as they were at the start of this transaction.
    kept = copy.deepcopy(before.refresh)
    kept.ClearField("written_with")
    return kept


def _resume_time(step: Step, outcome: StepOutcome, before: BuildRecord) -> Timestamp | None:
    known = outcome.slice if outcome.HasField("slice") else before
    return known.resume_time if step.incremental.HasField("microbatch") and known.HasField("resume_time") else None


def _logic_of_rows(step: Step, logic: str, outcome: StepOutcome, before: BuildRecord) -> str:
    # An environment starts over whenever the logic changes.
    if outcome.full or step.placed_hash or not has_older_rows(step, logic, before):
        return logic
    return _MIXED if outcome.wrote else before.full_build_hash


def _essence(record: BuildRecord) -> BuildRecord:
    """Keeps what a record says about the nature of its target, and drops what it says about its state."""
    return BuildRecord(
        target=record.target,
        materialization=record.materialization,
        sample=record.sample,
        may_drop_history=record.may_drop_history,
        inputs=record.inputs,
        attachments=record.attachments,
        setup=record.setup if record.HasField("setup") else None,
        resume_time=record.resume_time if record.HasField("resume_time") else None,
    )
