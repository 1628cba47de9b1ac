"""One step inside the open transaction: build it, hold it to its contract, comment it, test it."""

import contextlib
from collections.abc import Iterator

import duckdb

from lakemill.tables import Table, fold, identifier
from lakemill.v1.session_pb2 import RunStep
from lakemill.v1.step_pb2 import MATERIALIZATION_INCREMENTAL, MATERIALIZATION_VIEW, Output
from lakemill_common.csvfile import select_seed
from lakemill_common.storage import Stored, check_watermark, is_plain, storable, stored_type
from lakemill_runner.faults import refusal
from lakemill_runner.session import freshness, python_models
from lakemill_runner.session.gates import Gates
from lakemill_runner.session.incremental import IncrementalBuild
from lakemill_runner.session.work import Work


class StepRun:
    def __init__(self, work: Work, request: RunStep, gates: Gates, drop_collations: bool) -> None:
        self._work = work
        self._request = request
        self._step = request.step
        self._gates = gates
        self._drop_collations = drop_collations
        self._existing = {Table(each.schema, each.name): each for each in request.existing}
        self._is_view = self._step.materialization == MATERIALIZATION_VIEW

    def run(self) -> None:
        replaced = self._build() if self._request.build else False
        for output in self._step.outputs:
            if output.enforce_contract:
                self._check_contract(output)
            if replaced or self._request.comment:
                self._comment(output, replaced)
        if self._step.HasField("freshness"):
            freshness.measure(self._work, self._step)
        self._gates.run(self._step.tests)

    def _build(self) -> bool:
        """Says whether the outputs were replaced, which costs them their comments."""
        outcome = self._work.outcome
        targets = [Table.of(output.target) for output in self._step.outputs]
        if self._is_view:
            self._work.create_view(targets[0], f"AS\n{self._step.sql}", self._existing.get(targets[0]))
            outcome.wrote = outcome.full = True
        elif self._step.materialization == MATERIALIZATION_INCREMENTAL:
            return self._build_incremental(targets)
        else:
            with self._queries(incremental=False) as queries:
                for target, sql in zip(targets, queries, strict=True):
                    outcome.rows += self._build_table(target, sql)
            outcome.wrote = outcome.full = True
        return True

    def _build_table(self, target: Table, sql: str) -> int:
        work, existing = self._work, self._existing.get(target)
        # Binding the query first would add 7% to a small model, so the plan is trusted, and the table checked.
        if self._step.is_plain and not self._drop_collations:
            rows = work.create_table(target, sql, existing)
            if is_plain(shape := work.columns_of(target)):
                work.note_columns(shape)
                return rows
            existing = None
        return work.create_table(target, self._store(sql).sql, existing)

    def _build_incremental(self, targets: list[Table]) -> bool:
        config = self._step.incremental
        builds = [
            IncrementalBuild(self._work, config, target, self._existing.get(target), self._store, self._gates)
            for target in targets
        ]
        if self._request.full_refresh and config.keep_history:
            self._work.note("not fully refreshed, because it sets `full_refresh: false`")
        if (config.keep_history or not self._request.full_refresh) and any(each.has_rows() for each in builds):
            with self._queries(incremental=True) as queries:
                if all(build.update(sql) for build, sql in zip(builds, queries, strict=True)):
                    return any(build.replaced for build in builds)
        with self._queries(incremental=False) as queries:
            for build, sql in zip(builds, queries, strict=True):
                build.rebuild(sql)
        return True

    @contextlib.contextmanager
    def _queries(self, incremental: bool) -> Iterator[list[str]]:
        """A query for each output."""
        step = self._step
        if step.HasField("python"):
            with python_models.results(self._work, step, incremental) as queries:
                yield queries
        elif step.HasField("seed"):
            reading = select_seed(step.seed, self._work.scratch)
            self._work.note(*reading.warnings)
            yield [reading.sql]
        else:
            yield [(incremental and step.incremental.sql) or step.sql]

    def _store(self, sql: str) -> Stored:
        shape = self._work.shape(sql)
        check_watermark(self._step.incremental.watermark, shape)
        stored = storable(sql, shape, drop_collations=self._drop_collations)
        self._work.note(*stored.notes)
        self._work.note_columns(stored.shape)
        if self._drop_collations:
            self._work.note("text is stored without its collation, since the lake has none")
        return stored

    def _check_contract(self, output: Output) -> None:
        found = {fold(name): kind for name, kind in self._work.shape(f"FROM {Table.of(output.target).sql}")}
        breaches = []
        for column in output.columns:
            kind = found.pop(fold(column.name), None)
            if kind is None:
                breaches.append(f"{identifier(column.name)} is missing")
            elif column.type and str(stored_type(kind)) != str(stored_type(duckdb.sqltype(column.type))):
                breaches.append(f"{identifier(column.name)} is {kind}, not {column.type}")
        breaches += [f"{identifier(name)} is not declared" for name in found]
        if breaches:
            raise refusal(f"{output.name} breaks its contract: {'; '.join(breaches)}. Change the model or the contract")

    def _comment(self, output: Output, replaced: bool) -> None:
        target = Table.of(output.target)
        described = {fold(column.name): column.description for column in output.columns if column.description}
        names = [name for name, _ in self._work.shape(f"FROM {target.sql}")] if described or not replaced else []
        # A table that stays may carry comments whose descriptions are gone.
        columns = {name: described.get(fold(name), "") for name in names if fold(name) in described or not replaced}
        self._work.comment(target, self._is_view, output.description or (None if replaced else ""), columns)
