"""Steps that share a transaction. A lake commit costs far more than a small model does."""

import time
from dataclasses import dataclass, field

from lakemill.tables import Table
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD, STEP_STATE_UNCHANGED, StepResult
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import BuildRecord, Commit
from lakemill_runner.build.staleness import LakeView
from lakemill_runner.job import Transaction


@dataclass
class Staged:
    """A step that has succeeded, and counts only once its group commits."""

    step: Step
    result: StepResult
    # Empty when the records stand as they are.
    records: list[BuildRecord] = field(default_factory=list)
    wrote: bool = False
    needs_commit: bool = False


@dataclass
class Group:
    transaction: Transaction
    lake: LakeView
    staged: dict[str, Staged] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.transaction.began

    def add(self, staged: Staged) -> None:
        self.staged[staged.step.model] = staged
        if staged.wrote:
            self.lake.note_write(staged.step, staged.result.rows)

    async def commit(self) -> int:
        """Gives a snapshot that holds every step."""
        if not self.staged:
            await self.transaction.abandon()
            return self.lake.snapshot
        staged = list(self.staged.values())
        commit = Commit(
            steps=[each.step.model for each in staged if each.wrote],
            records=[record for each in staged for record in each.records],
        )
        snapshot = await self.transaction.commit(commit, sum(each.result.rows for each in staged))
        for each in staged:
            if not each.wrote:
                self.report_unchanged(each)
        return snapshot

    def report_unchanged(self, staged: Staged) -> None:
        job = self.transaction.job
        staged.result.state = STEP_STATE_UNCHANGED
        job.reporter.steps([staged.result])
        # A run that only tests has proven nothing about what is built.
        if job.assignment.run.kind != RUN_KIND_BUILD:
            return
        if not staged.records:
            # A skip moves the record forward, so that expiry forces no rebuild.
            targets = (Table.of(output.target) for output in staged.step.outputs)
            job.reporter.verified(self.lake.snapshot, (job.records[target] for target in targets))
        elif staged.step.model not in self.staged:
            job.reporter.next.records.extend(staged.records)
            job.records.update((Table.of(record.target), record) for record in staged.records)
