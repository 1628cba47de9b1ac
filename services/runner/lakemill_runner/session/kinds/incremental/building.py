"""Brings the table of an incremental model up to date: stages a batch once, and has it replace stored rows."""

import importlib

from lakemill.jsonform import word
from lakemill.tables import Table, fold, identifier
from lakemill.v1.session_pb2 import LakeObject
from lakemill.v1.step_pb2 import SCHEMA_CHANGE_IGNORE, Step, Strategy
from lakemill_common.column_rules import ColumnChange, missing_key_columns
from lakemill_common.storage import Stored
from lakemill_runner.faults import refusal
from lakemill_runner.session.data_tests import Written
from lakemill_runner.session.kinds import Rows, StepRun
from lakemill_runner.session.kinds.incremental import columns
from lakemill_runner.session.kinds.incremental.batches import BATCH, Batch, NewRows, WatermarkWindow
from lakemill_runner.session.kinds.incremental.keys import Keys, column_list
from lakemill_runner.session.kinds.incremental.loads import Loads
from lakemill_runner.session.kinds.incremental.staging import staging_of


def reads_own_rows(step: Step) -> bool:
    """Whether the model has another query under is_incremental(), which may read the model's own table."""
    return bool(step.incremental.sql) or any(each.path == ["incremental", "sql"] for each in step.deferred)


def bring_up_to_date(run: StepRun, builds: "list[Build]", rows: Rows) -> bool:
    """Says whether it replaced a table."""
    if not run.request.full_refresh and any(each.has_rows() for each in builds):
        with rows(run, True) as queries:
            if all(build.update(sql) for build, sql in zip(builds, queries, strict=True)):
                return any(build.replaced for build in builds)
    with rows(run, False) as queries:
        for build, sql in zip(builds, queries, strict=True):
            build.rebuild(sql)
    return True


class Build:
    """Brings one output's table up to date."""

    def __init__(self, run: StepRun, target: Table, existing: LakeObject | None) -> None:
        self._run, self._work, self._config = run, run.work, run.step.incremental
        self.target, self._existing = target, existing
        # An earlier slice may have made the table in this very transaction.
        self._is_table = (existing is not None and not existing.is_view) or run.request.slice.HasField("progress")
        self._loads: Loads | None = None
        self._strategy = importlib.import_module(f"{__package__}.{word(Strategy, self._config.strategy)}")
        self._one_row_per_key: bool = self._strategy.has_one_row_per_key(self._config)
        self.replaced = False
        # The table was replaced or its columns changed, so no earlier test holds for it.
        self.is_altered = False

    def has_rows(self) -> bool:
        return self._is_table and bool(self._work.run(f"SELECT 1 FROM {self.target.sql} LIMIT 1"))

    def rebuild(self, sql: str) -> None:
        """Writes every row straight into the table, with no staging copy."""
        rows = self.finished_rows(self.prepare(sql))
        written = self._work.written_behind(rows)
        self.create(written.engine.pick(written, rows).sql if written else rows)
        self.require_unique(self.target.sql)
        if self._loads:
            self._loads.start_over()
        self.record_proven_tests(None, by_key=self._one_row_per_key)

    def create(self, rows: str) -> None:
        outcome = self._work.outcome
        outcome.rows += self._work.create_table(self.target, rows, self._existing)
        outcome.wrote = outcome.full = self.replaced = self.is_altered = True

    def finished_rows(self, stored: Stored) -> str:
        return self._loads.finished_rows(stored.sql) if self._loads else stored.sql

    def update(self, sql: str, window: WatermarkWindow | None = None) -> bool:
        """Writes a batch. It returns False, with nothing written, when the table needs a rebuild.

        `window` takes the place of the one that the table's watermark gives.
        """
        if not self._is_table:
            return False
        if not sql:  # A Python model returned no rows, and the types of an empty frame mean nothing.
            return True
        if self.needs_rebuild(stored := self.without_ignored(self.prepare(sql))):
            return False
        if (new := self.align(stored)).narrow(window):
            self._write(new, batch := self._strategy.batch(new))
            # Predicates leave stored rows beside new ones of the same key.
            if not self.is_altered and not self._config.replaceable_sql:
                key = list(self._config.unique_key)
                self.record_proven_tests(BATCH, by_key=any(keys.columns == key for keys in batch.replaces))
        if self._loads:
            self._loads.mark_processed()
        return True

    def without_ignored(self, stored: Stored) -> Stored:
        """Leaves out the columns that the table lacks, if `on_schema_change` says so."""
        is_ignoring = self._config.on_schema_change == SCHEMA_CHANGE_IGNORE
        if not (ignored := is_ignoring and self._column_change(stored).ignored(self._config)):
            return stored
        self._work.note(f"left out {', '.join(ignored)}, which the table lacks until a full refresh")
        sql = f"SELECT * EXCLUDE ({', '.join(map(identifier, ignored))}) FROM (\n{stored.sql}\n)"
        return Stored(sql, [column for column in stored.shape if column[0] not in ignored], stored.notes)

    def needs_rebuild(self, stored: Stored) -> bool:
        if calls := (change := self._column_change(stored)).calls_for_rebuild(self._config):
            self._work.note(f"rebuilt in full, because {columns.described(change)}")
        return calls

    def align(self, stored: Stored) -> NewRows:
        """Gives the table the model's columns, as far as `on_schema_change` allows, and returns the model's rows."""
        if (change := self._column_change(stored)).calls_for_rebuild(self._config):
            raise refusal(f"a range cannot rebuild {self.target}, and {columns.described(change)}: build it first")
        made = columns.apply(change, self._work, self._config, self.target)
        self.replaced |= bool(made.retyped)
        self.is_altered |= bool(made)
        names, left_behind = [name for name, _ in stored.shape], [] if made.removed else change.removed
        return NewRows(self._work, self._config, self.target, stored.sql, stored.sql, names, left_behind, self._loads)

    def _column_change(self, stored: Stored) -> columns.Change:
        return ColumnChange.between(self._work.shape(f"FROM {self.target.sql}"), stored.shape)

    def prepare(self, sql: str) -> Stored:
        stored = self._run.storable(sql)
        # The planner checks this too, but only for the models that it can bind.
        for _, name in missing_key_columns(self._config, (name for name, _ in stored.shape)):
            raise refusal(f"the model's settings name the column {identifier(name)}, which is not in its output")
        if self._config.load_key:
            self._loads = Loads(self._work, self._config, self.target, stored.shape)
        return stored

    def _write(self, new: NewRows, batch: Batch) -> None:
        config, staging = self._config, staging_of(self._work, self.target, batch)
        key = list(config.unique_key)
        self.require_unique(BATCH)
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

    def require_unique(self, rows: str) -> None:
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

    def record_proven_tests(self, batch: str | None, by_key: bool) -> None:
        key = frozenset(map(fold, self._config.unique_key if by_key else ()))
        self._run.tests.written[self.target] = Written(batch, key, self._one_row_per_key)
