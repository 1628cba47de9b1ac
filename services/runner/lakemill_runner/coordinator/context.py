"""What every kind of run works with: its assignment, its reporter, and fenced transactions."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from opentelemetry.trace import StatusCode

from lakemill.kinds import materialized_as
from lakemill.tables import Table
from lakemill.v1.session_pb2 import (
    FAULT_KIND_REPLAY,
    FAULT_KIND_TRANSIENT,
    Abandon,
    Begin,
    Epoch,
    Fence,
    LakeState,
    OpenSession,
)
from lakemill.v1.step_pb2 import Attachment
from lakemill.v1.workers_pb2 import Assignment, BuildRecord, Commit
from lakemill_common.telemetry import tracer
from lakemill_runner.coordinator.config import DEFAULT_PROFILE, RunnerSettings
from lakemill_runner.coordinator.reporter import Reporter
from lakemill_runner.coordinator.sessions.fleet import Fleet
from lakemill_runner.coordinator.sessions.handles import Session
from lakemill_runner.faults import FaultError


@dataclass
class RunContext:
    """One attempt's assignment, and its ways to sessions, to the lake and to the catalog."""

    assignment: Assignment
    reporter: Reporter
    fleet: Fleet
    settings: RunnerSettings
    # The runner is shutting down, or the run lets others in: finish the step at hand, commit, and start nothing.
    draining: bool = False
    # The slot's build records, as of its last commit.
    records: dict[Table, BuildRecord] = field(default_factory=dict)
    # The newest snapshot that the attempt has seen or made.
    latest_snapshot: int = 0
    # By the path of the file or the database that an executor is exporting to.
    export_locks: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    @property
    def epoch(self) -> Epoch:
        return Epoch(slot=self.assignment.slot, number=self.assignment.epoch)

    def span_attributes(self) -> dict[str, str | int]:
        run = self.assignment.run
        return {
            "lakemill.project": run.project,
            "lakemill.environment": run.environment,
            "lakemill.version": run.version,
            "lakemill.run": run.id,
            "lakemill.profile": run.compute_profile,
        }

    def opening(self, profile: str = "", python: bool = False, attachments: Sequence[Attachment] = ()) -> OpenSession:
        """By default, for the run's own profile and its project's attachments."""
        snapshot = self.assignment.snapshot
        profile = profile or self.assignment.run.compute_profile or DEFAULT_PROFILE
        attachments = attachments or snapshot.attachments
        return OpenSession(
            profile=profile, python=python, folder=snapshot.folder, attachments=attachments, setup=snapshot.setup
        )

    async def lease(self, opening: OpenSession) -> Session:
        waiting = f"waiting for a free session of the profile {opening.profile!r}"
        return await self.fleet.lease(opening, lambda: self.reporter.log("warning", waiting))

    async def take_over(self, session: Session) -> None:
        """Fences out any earlier attempt, and only then catches the catalog up with what the lake holds."""
        assignment, reporter = self.assignment, self.reporter
        synced = assignment.synced_snapshot if assignment.HasField("synced_snapshot") else None
        fenced = await session.call(fence=Fence(epoch=self.epoch, commits_after=synced))
        self.latest_snapshot = reporter.next.synced_snapshot = fenced.snapshot
        if fenced.commits:
            reporter.next.commits.extend(_stamped(commit, commit.snapshot) for commit in fenced.commits)
            reporter.next.reassign = True
            self.assignment = (await reporter.flush()).assignment
        self.records = {Table.of(record.target): record for record in self.assignment.records}

    async def begin(self, session: Session, changes_after: int | None = None) -> "Transaction":
        lake = (await session.call(begin=Begin(epoch=self.epoch, changes_after=changes_after))).lake
        self.latest_snapshot = max(self.latest_snapshot, lake.snapshot)
        return Transaction(self, session, lake)


@dataclass
class Transaction:
    """An open lake transaction in a session, with the lake as it saw it at its start."""

    context: RunContext
    session: Session
    lake: LakeState
    began: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    @property
    def seconds_left(self) -> float:
        return self.context.settings.transaction_seconds - self.seconds

    async def abandon(self) -> None:
        if self.session.is_usable:
            await self.session.call(abandon=Abandon())

    async def commit(self, commit: Commit, rows: int = 0) -> int:
        """Raises a fault of the kind REPLAY if it surely did not happen, and TRANSIENT if it may have."""
        assignment = self.context.assignment
        commit.run_id, commit.attempt, commit.slot = assignment.run.id, assignment.run.attempt, assignment.slot
        # First the catalog gets the statements, so that a crash cannot leave a commit unexplained.
        await self.context.reporter.flush()
        if self.seconds_left <= 0:
            raise FaultError.of(FAULT_KIND_TRANSIENT, "the transaction outlasted LAKEMILL_TRANSACTION_TIME")
        committing = asyncio.create_task(self._commit(commit, rows))
        try:
            return await asyncio.shield(committing)
        except asyncio.CancelledError:
            await committing  # Stopping it now would leave its outcome unknown.
            raise

    async def _commit(self, commit: Commit, rows: int) -> int:
        context = self.context
        attributes = {**context.span_attributes(), "lakemill.steps": len(commit.steps), "lakemill.rows": rows}
        # Errors may quote rows, so spans get only the outcome.
        with tracer.start_span(
            "commit", attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                snapshot = (await self.session.call(commit=commit)).snapshot
            except FaultError as error:
                error.fault.kind = error.kind if error.kind == FAULT_KIND_REPLAY else FAULT_KIND_TRANSIENT
                span.set_attribute("lakemill.outcome", "conflict" if error.kind == FAULT_KIND_REPLAY else "unknown")
                span.set_status(StatusCode.ERROR)
                raise
            span.set_attributes({"lakemill.outcome": "committed", "lakemill.snapshot": snapshot})
        context.reporter.next.commits.append(_stamped(commit, snapshot))
        context.reporter.log("info", f"committed {len(commit.steps)} steps as lake snapshot {snapshot}")
        context.records.update((Table.of(record.target), record) for record in commit.records)
        context.latest_snapshot = max(context.latest_snapshot, snapshot)
        return snapshot


def _stamped(commit: Commit, snapshot: int) -> Commit:
    """A commit learns its snapshot only after it is written."""
    commit.snapshot, written = snapshot, {*commit.steps, *(m for m, done in commit.batches.items() if done.wrote)}
    for record in commit.records:
        record.commit_snapshot = snapshot
        # A table of hooks has a record only in a commit that wrote it, which its step's own table need not have.
        if record.model in written or materialized_as(record.materialization).is_hook:
            record.write_snapshot = snapshot
    return commit
