"""This module does the exports of committed steps. A build record keeps them as due until they have succeeded.

It also keeps a receipt for each export that a model declares. That tells whether the target has the rows already, and
whether what is there now is still the export's own to replace.
"""

import copy
from collections.abc import Sequence

from lakemill.exports import place_of
from lakemill.tables import Table
from lakemill.v1 import exports_pb2 as pb
from lakemill.v1 import runs_pb2 as runs
from lakemill.v1.exports_pb2 import Export, ExportReceipt, ExportResult
from lakemill.v1.session_pb2 import (
    FAULT_KIND_FENCED,
    FAULT_KIND_KILLED,
    FAULT_KIND_USER,
    LeaseSessionRequest,
    RunExport,
    StepOutcome,
)
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_runner.coordinator import results
from lakemill_runner.coordinator.context import RunContext
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.coordinator.execution.records import exports_hash
from lakemill_runner.coordinator.sessions.handles import Session, checked
from lakemill_runner.faults import FaultError, refusal

# A path may hold a date, and then each day leaves a receipt.
_EARLIER_RECEIPTS = 100


def may_be_stale(step: Step, lake: LakeView) -> bool:
    """Whether the step's declared exports may lack rows that it has, even if it writes nothing now."""
    record = lake.records_of(step)[0]
    if not record or record.exports_hash != exports_hash(step) or any(each.hash for each in record.due_exports):
        return True
    return lake.change_since(step, record, (output.target for output in step.outputs)) is not None


class Delivery:
    """A delivery does one step's exports from one lake snapshot, and adds what it did to the step's result."""

    def __init__(self, context: RunContext, session: Session, result: runs.StepResult, snapshot: int) -> None:
        self._context, self._session, self._result, self._snapshot = context, session, result, snapshot
        # A step that only runs hooks has no table, and so no record of its own.
        self._records = [record for record in context.records.values() if record.model == result.model]

    async def run(self, exports: Sequence[Export]) -> str:
        """Returns why some failed, if they did, and then those stay due."""
        context, errors = self._context, []
        # The catalog must know of the commit first, or it would take the step for built after it had failed here.
        await context.reporter.flush()
        for export in exports:
            done = self._result.exports.add(target=place_of(export), state=pb.EXPORT_STATE_FAILED)
            try:
                # A DuckDB file takes one process at a time.
                async with context.export_locks[export.path]:
                    await (self._bring_up_to_date(export, done) if export.hash else self._write(export, done))
            except FaultError as error:
                # The next attempt completes what a kill has broken off.
                is_worth_an_attempt = error.kind == FAULT_KIND_KILLED and not context.assignment.is_last_attempt
                if error.kind == FAULT_KIND_FENCED or is_worth_an_attempt:
                    raise
                errors.append(results.explain(error.fault))
                if not self._session.is_usable:
                    break
            else:
                self._note_done(export)
        return f"its tables are committed, but its export failed and stays due: {'; '.join(errors)}" if errors else ""

    async def _bring_up_to_date(self, export: Export, done: ExportResult) -> None:
        kept = (each for record in self._context.records.values() for each in record.export_receipts)
        last = copy.copy(next((each for each in kept if each.target == done.target), ExportReceipt(target=done.target)))
        is_trusted = last.stamp and not (last.is_pending or self._context.assignment.run.options.force)
        is_due = any(export in record.due_exports for record in self._records)
        if is_trusted and not is_due and (await self._ask(export, RunExport.ACTION_FIND)).export_receipt.stamp:
            done.state = pb.EXPORT_STATE_UNCHANGED
            return
        found = (await self._ask(export, RunExport.ACTION_COMPARE)).export_receipt
        if is_trusted and found.stamp and found.rows_hash == last.rows_hash:
            done.state = pb.EXPORT_STATE_UNCHANGED
            return
        self._refuse_if_foreign(export, found, last)
        # If the runner dies in the write, its successor must know that the target may have a new stamp.
        self._keep(ExportReceipt(target=done.target, is_pending=True))
        await self._context.reporter.flush()
        try:
            written = (await self._write(export, done)).export_receipt
        except FaultError as error:
            if error.kind == FAULT_KIND_USER:
                self._keep(last)
            raise
        written.rows_hash = found.rows_hash
        self._keep(written)

    def _refuse_if_foreign(self, export: Export, found: ExportReceipt, last: ExportReceipt) -> None:
        # A folder may hold anything, even the project itself, so --adopt does not reach that far.
        may_adopt = not export.clears_folder
        is_adopted = may_adopt and self._result.target in self._context.assignment.adopt
        if found.stamp in ("", last.stamp) or last.is_pending or export.adds_to_folder or is_adopted:
            return
        whose = "was changed since it was exported" if last.stamp else "exists, and this project did not export it"
        raise refusal(f"{found.target} {whose}. Move it away{', or replace it with --adopt' * may_adopt}")

    async def _write(self, export: Export, done: ExportResult) -> StepOutcome:
        outcome = await self._ask(export, RunExport.ACTION_WRITE)
        done.state, done.rows = pb.EXPORT_STATE_WRITTEN, outcome.rows
        self._result.notes.append(f"exported {done.rows:,} {'row' if done.rows == 1 else 'rows'} to {done.target}")
        return outcome

    async def _ask(self, export: Export, action: "RunExport.Action.ValueType") -> StepOutcome:
        request = RunExport(export=export, snapshot=self._snapshot, action=action)
        response = await self._session.exchange(LeaseSessionRequest(export=request))
        self._result.statements.extend(response.outcome.statements)
        return checked(response).outcome

    def _keep(self, receipt: ExportReceipt) -> None:
        """Makes this the slot's only receipt for its target, which another of its models may have had before."""
        own = self._context.records[Table.of(self._result.target)]
        for record in self._context.records.values():
            others = [each for each in record.export_receipts if each.target != receipt.target]
            if record is own or len(others) < len(record.export_receipts):
                record.ClearField("export_receipts")
                record.export_receipts.extend([*others[-_EARLIER_RECEIPTS:], receipt] if record is own else others)
                self._save(record)

    def _note_done(self, export: Export) -> None:
        for record in self._records:
            if export in record.due_exports:
                record.due_exports.remove(export)
                self._save(record)

    def _save(self, record: BuildRecord) -> None:
        """A report may name a record only once."""
        reported = self._context.reporter.next.records
        if earlier := next((each for each in reported if each.target == record.target), None):
            reported.remove(earlier)
        reported.append(record)


async def resume(context: RunContext, session: Session) -> None:
    """An earlier attempt may have ended between a step's commit and its exports."""
    built = {each.model: each for each in context.assignment.run.steps if each.state == runs.STEP_STATE_BUILT}
    due = [record for record in context.records.values() if record.due_exports and record.model in built]
    for record in due:
        result = built[record.model]
        if error := await Delivery(context, session, result, record.commit_snapshot).run(list(record.due_exports)):
            result.state, result.error = runs.STEP_STATE_FAILED, error
        context.reporter.steps([result])
