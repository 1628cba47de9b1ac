"""A session: one connection to the lake, and the commands that it carries out one at a time."""

import contextlib
import functools
import shutil
from collections.abc import Callable
from pathlib import Path

import duckdb

from lakemill.kinds import kind_of
from lakemill.tables import Table, literal
from lakemill.v1.lake_pb2 import ListChangesRequest, ListChangesResponse, QueryRequest
from lakemill.v1.session_pb2 import FAULT_KIND_REPLAY, Epoch, LeaseSessionRequest, LeaseSessionResponse, RunStep
from lakemill_runner.faults import FaultError
from lakemill_runner.names import fence_table
from lakemill_runner.session import ad_hoc, diffs, exports, fencing, quirks, upkeep
from lakemill_runner.session.announcing import announcing
from lakemill_runner.session.data_tests import DataTests
from lakemill_runner.session.database import Database
from lakemill_runner.session.ducklake import WritableLake, history
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.loading import Loading, drop_table
from lakemill_runner.session.refresh import attempt, verifying, view_tests
from lakemill_runner.session.refresh.workspace import Workspace
from lakemill_runner.session.steps import run_step
from lakemill_runner.session.templates import Render, Templates
from lakemill_runner.session.temporaries import Temporaries
from lakemill_runner.session.unit_of_work import UnitOfWork

# These optimizers save work on many rows, and on few they only cost.
_NOT_FOR_SLICES = ("compressed_materialization", "late_materialization", "common_subplan", "column_lifetime")
# A join's filter has DuckLake look up each file's statistics.
_ONLY_FOR_LARGE_INPUTS = ("join_filter_pushdown", *_NOT_FOR_SLICES)
# The refresh of a table that rebuilds in less time than this is made of statements too short to profile or optimize.
_QUICK_REBUILD_SECONDS = 0.5


class Commands:
    """Carries out the commands of a session, and keeps what one leaves for the next."""

    def __init__(
        self, database: Database, lake: WritableLake, send: Callable[[LeaseSessionResponse], None], render: Render
    ) -> None:
        self._render = render
        self._database = database
        self._lake = lake
        self._send = send
        self._epoch = Epoch()
        self._schemas: set[str] = set()
        self._failures: dict[Table, Path] = {}
        # By the hash of the step that showed them.
        self._quirks: dict[str, set[quirks.Quirk]] = {}
        self._space = Workspace()
        # What the runner has small steps read in place of the lake's tables.
        self._cached = Temporaries()

    def carry_out(self, request: LeaseSessionRequest, response: LeaseSessionResponse) -> None:
        """Fills in `response` as it goes, so that a failure still shows what ran."""
        lake, work = self._lake, UnitOfWork(self._lake, self._database, response.outcome, self._schemas)
        command = request.WhichOneof("command")
        if command == "query":
            self._database.check_bounds(lake)
        # A transaction that has failed takes nothing but its rollback.
        if command not in ("abandon", "commit"):
            self._tune(request)
        match command:
            case "open":
                self._database.open(request.open)
            case "fence":
                response.snapshot = fencing.fence(work, request.fence.epoch)
                if request.fence.HasField("commits_after"):
                    response.commits.extend(lake.commits(request.fence.epoch.slot, request.fence.commits_after))
            case "begin":
                self._drop_temporary()
                work.begin()
                after = request.begin.changes_after if request.begin.HasField("changes_after") else None
                response.lake.CopyFrom(lake.state(lake.current_snapshot(), after))
                self._epoch = request.begin.epoch
                fencing.check(response.lake.objects, self._epoch)
                self._database.check_bounds(lake)
            case "look_back":
                response.lake.CopyFrom(lake.state(request.look_back.snapshot, request.look_back.changes_after))
            case "run_step":
                with announcing(work.outcome, self._send) as work.announce, work.cleanup:
                    self._run_step(work, request.run_step)
            case "restore":
                upkeep.restore(work, request.restore)
            case "drop":
                upkeep.drop(work, request.drop)
            case "commit":
                work.run(f"INSERT INTO {fence_table(self._epoch).sql} VALUES ({request.commit.attempt})")
                response.snapshot = lake.commit(request.commit)
                self._store_failures(work)
            case "abandon":
                work.roll_back()
                self._store_failures(work)
            case "export":
                exports.carry_out(work, request.export)
            case "compact":
                upkeep.compact(work, request.compact)
            case "sweep":
                upkeep.sweep(work, request.sweep)
            case "query":
                self._query(work, request.query)
            case "load":
                response.load.CopyFrom(Loading(work, request.load).run())
            case "drop_table":
                drop_table(work, request.drop_table)
            case "diff":
                response.diff.CopyFrom(diffs.diff(work, request.diff))
            case "get_storage":
                response.storage.CopyFrom(history.storage(lake, lake.folder))
            case "list_changes":
                response.list_changes.CopyFrom(self._list_changes(request.list_changes))

    def after_commit(self) -> None:
        """Does what nobody need wait for. In a large lake it would take the next run most of its time."""
        # The next command will meet the same error, and report it.
        with contextlib.suppress(duckdb.Error):
            self._drop_temporary()
            self._lake.load_schema()

    def _drop_temporary(self) -> None:
        self._space.end_transaction(self._lake.connection)
        self._cached.drop(self._lake.connection)

    def _run_step(self, work: UnitOfWork, request: RunStep) -> None:
        if request.empties_cache:
            self._cached.drop(self._lake.connection)
        for each in request.to_cache:
            (self._cached.view if each.is_view else self._cached.table)(work, each.name, each.sql)
        if request.HasField("refresh") and attempt.waits_for_recipe(work, self._space, request):
            return
        known = self._quirks.get(request.step.hash, set())
        templates = Templates(work, request.step, self._render)
        tests = DataTests(work, request, templates, self._failures)
        refresh = functools.partial(attempt.write, self._space) if request.HasField("refresh") else None
        run = StepRun(work, request, templates, tests, known, refresh)
        if refresh and kind_of(request.step).is_view:
            view_tests.narrow(self._space, run)
        if request.verify_refresh:
            request.step.tests.append(verifying.equals_a_rebuild(run))
        try:
            run_step(run, self._space)
        except duckdb.Error as error:
            if not (shown := quirks.shown_by(error) - known):
                raise
            self._quirks[request.step.hash] = known | shown
            raise FaultError.of(FAULT_KIND_REPLAY, f"the lake could not store its rows: {error}") from error
        if request.build:
            attempt.finish(self._space, run)
        work.drop_staged()

    def _query(self, work: UnitOfWork, request: QueryRequest) -> None:
        self._database.set(preserve_insertion_order="true")
        work.begin()  # It never commits.
        try:
            with self._database.wary_of_bounds(request.sql):
                work.outcome.rows = ad_hoc.answer(
                    work, request, lambda part: self._send(LeaseSessionResponse(query=part, more=True))
                )
        finally:
            work.roll_back()

    def _list_changes(self, request: ListChangesRequest) -> ListChangesResponse:
        response = ListChangesResponse(snapshot=self._lake.current_snapshot())
        after = request.after_snapshot
        if request.HasField("after_snapshot") and after < response.snapshot:
            state = self._lake.state(response.snapshot, after)
            for each in state.objects:
                if each.changes or each.created > after or state.complete_after > after:
                    response.tables.add(schema=each.schema, name=each.name)
        return response

    def _store_failures(self, work: UnitOfWork) -> None:
        while self._failures:
            table, path = self._failures.popitem()
            work.create_table(table, f"FROM read_parquet({literal(str(path))}, hive_partitioning = false)")
            shutil.rmtree(path.parent)

    def _tune(self, request: LeaseSessionRequest) -> None:
        limits, step = request.limits, request.run_step
        self._database.restore()
        was_quick = 0 < step.refresh.record.rebuild_seconds < _QUICK_REBUILD_SECONDS
        self._database.profiler.switch(request.HasField("run_step") and not (step.reads_little or was_quick))
        self._database.choose_optimizers(_ONLY_FOR_LARGE_INPUTS if step.reads_little else _NOT_FOR_SLICES * was_quick)
        self._database.set(
            enable_external_file_cache=str(step.reads_only_lake).lower(),
            parquet_metadata_cache=str(step.reads_only_lake and not step.reads_little).lower(),
            threads=str(limits.threads),
            memory_limit=f"{limits.memory_bytes}B",
            max_temp_directory_size=f"{limits.spill_bytes}B",
            preserve_insertion_order=str(limits.preserve_insertion_order or step.step.reads_in_order).lower(),
        )
