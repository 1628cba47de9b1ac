"""Steps that share a transaction. A lake commit costs far more than a small model does."""

import time
from dataclasses import dataclass, field

from lakemill.tables import Table
from lakemill.v1.runs_pb2 import RUN_KIND_BUILD, STEP_STATE_UNCHANGED, StepResult
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import BuildRecord, Commit
from lakemill_runner.build import records
from lakemill_runner.build.staleness import LakeView
from lakemill_runner.job import Transaction

# DuckLake quotes a commit's metadata in quadratic time: 100 tables of 40 columns commit in 1 s, and 400 in 14 s.
_QUOTING_SECONDS_PER_SQUARED_BYTE = 0.6e-12
# What one more commit costs. Part of it is for each step, since a table is slower to read once it is committed.
_COMMIT_SECONDS, _COMMIT_SECONDS_PER_STEP = 0.5, 0.003
# A step's build record, and the lake's rows for its table and its file.
_STEP_BYTES = 400


@dataclass
class Staged:
    """A step that has succeeded, and counts only once its group commits."""

    step: Step
    result: StepResult
    # Empty when the records stand as they are.
    records: list[BuildRecord] = field(default_factory=list)
    wrote: bool = False
    needs_commit: bool = False
    metadata_bytes: int = 0


@dataclass
class Group:
    transaction: Transaction
    lake: LakeView
    staged: dict[str, Staged] = field(default_factory=dict)
    # Of the staged steps that need the commit.
    _changes: int = 0
    _metadata_bytes: int = 0

    @property
    def is_full(self) -> bool:
        if time.monotonic() - self.transaction.began > self.transaction.job.settings.group_seconds:
            return True
        quoting = _QUOTING_SECONDS_PER_SQUARED_BYTE * self._metadata_bytes**2
        return quoting > _COMMIT_SECONDS + _COMMIT_SECONDS_PER_STEP * self._changes

    def add(self, staged: Staged) -> None:
        self.staged[staged.step.model] = staged
        if staged.needs_commit:
            self._changes += 1
            self._metadata_bytes += _STEP_BYTES + staged.metadata_bytes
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
        known = self.transaction.job.records
        for record in commit.records:
            commit.earlier.extend(records.earlier(known.get(Table.of(record.target)), record))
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
