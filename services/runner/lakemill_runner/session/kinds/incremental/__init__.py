"""Writes an incremental model: chooses a batch, stages it once, and puts it in the place of the rows that it replaces.

Each strategy has the module of its name here, with the functions `has_one_row_per_key` and `batch`.
"""

import importlib

from lakemill.jsonform import word
from lakemill.tables import Table, fold, identifier
from lakemill.v1.session_pb2 import LakeObject
from lakemill.v1.step_pb2 import Strategy
from lakemill_common.column_rules import ColumnChange, missing_key_columns
from lakemill_common.storage import Stored
from lakemill_runner.faults import refusal
from lakemill_runner.session.data_tests import Written
from lakemill_runner.session.kinds import Rows, StepRun, sql_rows
from lakemill_runner.session.kinds.incremental import columns
from lakemill_runner.session.kinds.incremental.batches import BATCH, Batch, NewRows
from lakemill_runner.session.kinds.incremental.keys import Keys, column_list
from lakemill_runner.session.kinds.incremental.loads import Loads
from lakemill_runner.session.kinds.incremental.staging import Staging


def write(run: StepRun, rows: Rows = sql_rows) -> bool:
    builds = [_Build(run, target, existing) for target, existing in run.targets.items()]
    if not run.request.full_refresh and any(each.has_rows() for each in builds):
        with rows(run, True) as queries:
            if all(build.update(sql) for build, sql in zip(builds, queries, strict=True)):
                return any(build.replaced for build in builds)
    with rows(run, False) as queries:
        for build, sql in zip(builds, queries, strict=True):
            build.rebuild(sql)
    return True


class _Build:
    """Brings one output's table up to date."""

    def __init__(self, run: StepRun, target: Table, existing: LakeObject | None) -> None:
        self._run, self._work, self._config = run, run.work, run.step.incremental
        self._target, self._existing = target, existing
        self._is_table = existing is not None and not existing.is_view
        self._loads: Loads | None = None
        self._strategy = importlib.import_module(f"{__name__}.{word(Strategy, self._config.strategy)}")
        self._one_row_per_key: bool = self._strategy.has_one_row_per_key(self._config)
        self.replaced = False

    def has_rows(self) -> bool:
        return self._is_table and bool(self._work.run(f"SELECT 1 FROM {self._target.sql} LIMIT 1"))

    def rebuild(self, sql: str) -> None:
        """Writes every row straight into the table, with no staging copy."""
        outcome, stored = self._work.outcome, self._prepare(sql)
        rows = self._loads.finished_rows(stored.sql) if self._loads else stored.sql
        outcome.rows += self._work.create_table(self._target, rows, self._existing)
        outcome.wrote = outcome.full = self.replaced = True
        self._require_unique(self._target.sql)
        if self._loads:
            self._loads.start_over()
        self._record_proven_tests(None, by_key=self._one_row_per_key)

    def update(self, sql: str) -> bool:
        """Writes a batch. It returns False, with nothing written, when the table needs a rebuild."""
        if not self._is_table:
            return False
        if not sql:  # A Python model returned no rows, and the types of an empty frame mean nothing.
            return True
        stored = self._prepare(sql)
        change = ColumnChange.between(self._work.shape(f"FROM {self._target.sql}"), stored.shape)
        if change.calls_for_rebuild(self._config):
            self._work.note(f"rebuilt in full, because {columns.described(change)}")
            return False
        made = columns.apply(change, self._work, self._config, self._target)
        self.replaced = bool(made.retyped)
        names, left_behind = [name for name, _ in stored.shape], [] if made.removed else change.removed
        new = NewRows(self._work, self._config, self._target, stored.sql, stored.sql, names, left_behind, self._loads)
        if new.narrow():
            self._write(new, batch := self._strategy.batch(new))
            # Predicates leave stored rows beside new ones of the same key.
            if not made and not self._config.replaceable_sql:
                key = list(self._config.unique_key)
                self._record_proven_tests(BATCH, by_key=any(keys.columns == key for keys in batch.replaces))
        if self._loads:
            self._loads.mark_processed()
        return True

    def _prepare(self, sql: str) -> Stored:
        stored = self._run.storable(sql)
        # The planner checks this too, but only for the models that it can bind.
        for _, name in missing_key_columns(self._config, (name for name, _ in stored.shape)):
            raise refusal(f"the model's settings name the column {identifier(name)}, which is not in its output")
        if self._config.load_key:
            self._loads = Loads(self._work, self._config, self._target, stored.shape)
        return stored

    def _write(self, new: NewRows, batch: Batch) -> None:
        config, staging = self._config, Staging(self._work, self._target, batch)
        key = list(config.unique_key)
        self._require_unique(BATCH)
        if self._loads and key and (rivals := self._loads.rivals(BATCH, new.model)):
            self._refuse_keys(rivals)
        if batch.kept:
            staging.keep_stored_values(batch.kept, Keys(BATCH, key, config.replaceable_sql))
        # A merge that keeps a row's first load id no longer knows which load last gave the row.
        if new.superseded and fold(config.load_key) not in map(fold, batch.kept):
            staging.replace_loads(new.superseded, key if self._one_row_per_key else [])
        if self._one_row_per_key and new.window:
            staging.leave_out_stored_rows(new.window, set(map(fold, config.volatile_columns)) - set(map(fold, key)))
        elif not new.superseded and staging.equals_what_it_replaces():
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

    def _record_proven_tests(self, batch: str | None, by_key: bool) -> None:
        key = frozenset(map(fold, self._config.unique_key if by_key else ()))
        self._run.tests.written[self._target] = Written(batch, key, self._one_row_per_key)
