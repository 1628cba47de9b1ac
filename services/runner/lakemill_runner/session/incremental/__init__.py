"""Incremental models: choose a batch, stage it once, and put it in the place of the rows that it replaces."""

from collections.abc import Callable

from lakemill.tables import Table, fold
from lakemill.v1.session_pb2 import LakeObject
from lakemill.v1.step_pb2 import STRATEGY_DELETE_INSERT, STRATEGY_MERGE, Incremental
from lakemill_common.storage import Stored
from lakemill_runner.faults import refusal
from lakemill_runner.session.gates import Gates, Written
from lakemill_runner.session.incremental import columns
from lakemill_runner.session.incremental.batches import BATCH, Batch, choose_batch
from lakemill_runner.session.incremental.keys import column_list
from lakemill_runner.session.incremental.loads import Loads
from lakemill_runner.session.incremental.staging import Staging
from lakemill_runner.session.work import Work


class IncrementalBuild:
    def __init__(
        self,
        work: Work,
        config: Incremental,
        target: Table,
        existing: LakeObject | None,
        store: Callable[[str], Stored],
        gates: Gates,
    ) -> None:
        self._work = work
        self._config = config
        self._target = target
        self._existing = existing
        self._is_table = existing is not None and not existing.is_view
        self._store = store
        self._gates = gates
        self._loads: Loads | None = None
        # The other strategies replace groups of rows, so their keys may repeat.
        self._one_row_per_key = config.strategy == STRATEGY_MERGE or (
            config.strategy == STRATEGY_DELETE_INSERT and bool(config.watermark or config.load_key)
        )
        self.replaced = False

    def has_rows(self) -> bool:
        return self._is_table and bool(self._work.run(f"SELECT 1 FROM {self._target.sql} LIMIT 1"))

    def rebuild(self, sql: str) -> None:
        """Straight into the table, with no staging copy."""
        outcome, stored = self._work.outcome, self._prepare(sql)
        rows = self._loads.finished_rows(stored.sql) if self._loads else stored.sql
        outcome.rows += self._work.create_table(self._target, rows, self._existing)
        outcome.wrote = outcome.full = self.replaced = True
        self._require_unique(self._target.sql)
        if self._loads:
            self._loads.start_over()
        self._vouch(None, by_key=self._one_row_per_key)

    def update(self, sql: str) -> bool:
        """False, with nothing written, when it takes a rebuild."""
        if not self._is_table:
            return False
        if not sql:  # A Python model returned no rows, and the types of an empty frame mean nothing.
            return True
        stored = self._prepare(sql)
        change = columns.Change.between(self._work.shape(f"FROM {self._target.sql}"), stored.shape)
        if change.calls_for_rebuild(self._config, self._target):
            self._work.note(f"rebuilt in full, because {change}")
            return False
        altered = change.apply(self._work, self._config, self._target)
        self.replaced = bool(change.retyped)
        if batch := choose_batch(self._work, self._config, self._target, stored.sql, self._loads):
            self._write(batch, change.kept_on_merge(self._config, stored.shape), stored.sql)
            if not altered:
                key = list(self._config.unique_key)
                self._vouch(BATCH, by_key=any(keys.columns == key for keys in batch.replaces))
        if self._loads:
            self._loads.mark_processed()
        return True

    def _prepare(self, sql: str) -> Stored:
        stored = self._store(sql)
        columns.require(self._config, stored.shape)
        if self._config.load_key:
            self._loads = Loads(self._work, self._config, self._target, stored.shape)
        return stored

    def _write(self, batch: Batch, kept: list[str], sql: str) -> None:
        staging = Staging(self._work, self._target, batch)
        self._require_unique(BATCH)
        if self._loads and self._config.unique_key and (rivals := self._loads.rivals(BATCH, sql)):
            self._refuse_keys(rivals)
        if kept:
            staging.keep_stored_values(kept, list(self._config.unique_key))
        # A merge that keeps a row's first load id no longer knows which load last gave the row.
        if batch.superseded and fold(self._config.load_key) not in map(fold, kept):
            staging.replace_loads(batch.superseded, list(self._config.unique_key) if self._one_row_per_key else [])
        if self._one_row_per_key and batch.window:
            key = set(map(fold, self._config.unique_key))
            staging.leave_out_stored_rows(batch.window, set(map(fold, self._config.volatile_columns)) - key)
        elif not batch.superseded and staging.equals_what_it_replaces():
            return
        staging.write()

    def _require_unique(self, rows: str) -> None:
        if self._one_row_per_key:
            key = column_list(self._config.unique_key)
            self._refuse_keys(f"SELECT {key} FROM {rows} GROUP BY ALL HAVING count(*) > 1")

    def _refuse_keys(self, repeated_keys: str) -> None:
        key = column_list(self._config.unique_key)
        if repeated := self._work.run(f"SELECT to_json(k) FROM ({repeated_keys} LIMIT 5) AS k"):
            raise refusal(
                f"unique_key ({', '.join(self._config.unique_key)}) is not unique: several rows have "
                f"{', '.join(text for (text,) in repeated)}. Add a column to the key, or keep one row for each, "
                f"as with `qualify row_number() over (partition by {key} order by … desc) = 1`"
            )

    def _vouch(self, batch: str | None, by_key: bool) -> None:
        key = frozenset(map(fold, self._config.unique_key if by_key else ()))
        self._gates.written[self._target] = Written(batch, key, self._one_row_per_key)
