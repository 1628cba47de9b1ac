"""What happens when the model's columns are no longer the table's."""

from dataclasses import dataclass

from duckdb.sqltypes import DuckDBPyType

from lakemill.tables import Table, fold, identifier
from lakemill.v1.step_pb2 import (
    SCHEMA_CHANGE_APPEND_NEW_COLUMNS,
    SCHEMA_CHANGE_REBUILD,
    SCHEMA_CHANGE_SYNC_ALL_COLUMNS,
    STRATEGY_MERGE,
    Incremental,
)
from lakemill_common.storage import Shape, exact_cast
from lakemill_runner.faults import refusal
from lakemill_runner.session.work import Work


def require(config: Incremental, shape: Shape) -> None:
    """The planner checks this too, but only for models that it can bind."""
    names = {fold(name) for name, _ in shape}
    for name in filter(None, (*config.unique_key, *config.partition_key, config.watermark, config.load_key)):
        if fold(name) not in names:
            raise refusal(f"the model's settings name the column {identifier(name)}, which is not in its output")


@dataclass(frozen=True)
class Change:
    added: Shape
    removed: list[str]
    retyped: list[tuple[str, DuckDBPyType, DuckDBPyType]]

    @classmethod
    def between(cls, table: Shape, model: Shape) -> "Change":
        old, new = ({fold(name): kind for name, kind in shape} for shape in (table, model))
        return cls(
            [(name, kind) for name, kind in model if fold(name) not in old],
            [name for name, _ in table if fold(name) not in new],
            [(name, was, new[fold(name)]) for name, was in table if str(new.get(fold(name), was)) != str(was)],
        )

    def __str__(self) -> str:
        return "; ".join(
            [f"{identifier(name)} ({kind}) was added" for name, kind in self.added]
            + [f"{identifier(name)} was removed" for name in self.removed]
            + [f"{identifier(name)} changed from {was} to {now}" for name, was, now in self.retyped]
        )

    def calls_for_rebuild(self, config: Incremental, target: Table) -> bool:
        """Refuses, before anything is written, a change that `on_schema_change` does not allow."""
        policy = config.on_schema_change
        if not str(self) or policy == SCHEMA_CHANGE_SYNC_ALL_COLUMNS:
            return False
        if policy == SCHEMA_CHANGE_APPEND_NEW_COLUMNS and not self.retyped:
            return False
        if policy == SCHEMA_CHANGE_REBUILD and not config.keep_history:
            return True
        rebuild = "remove `full_refresh: false`, then run" if config.keep_history else "run"
        raise refusal(
            f"the columns of {target} would change: {self}. To rebuild the table, {rebuild} this model with "
            "--full-refresh; to keep its rows, set `on_schema_change: sync_all_columns`"
        )

    def apply(self, work: Work, config: Incremental, target: Table) -> bool:
        """Says whether the table changed."""
        dropped = self.removed if config.on_schema_change == SCHEMA_CHANGE_SYNC_ALL_COLUMNS else []
        if self.retyped:
            # ALTER can only widen a type.
            casts = (f"{exact_cast(identifier(n), was, now, n)} AS {identifier(n)}" for n, was, now in self.retyped)
            work.create_table(target, f"SELECT * REPLACE ({', '.join(casts)}) FROM {target.sql}")
        for name, kind in self.added:
            work.run(f"ALTER TABLE {target.sql} ADD COLUMN {identifier(name)} {kind}")
        for name in dropped:
            work.run(f"ALTER TABLE {target.sql} DROP COLUMN {identifier(name)}")
        if changed := bool(self.added or self.retyped or dropped):
            work.note(str(Change(self.added, dropped, self.retyped)))
            work.outcome.wrote = True
        if self.removed and not dropped:
            work.note(f"the table keeps {', '.join(self.removed)}, which the model no longer gives")
        return changed

    def kept_on_merge(self, config: Incremental, model: Shape) -> list[str]:
        """The columns in which a matched row keeps its stored value."""
        if config.strategy != STRATEGY_MERGE:
            return []
        updated = {fold(name) for name in config.merge_update_columns or (name for name, _ in model)}
        updated -= set(map(fold, config.merge_exclude_columns))
        updated |= set(map(fold, config.unique_key))
        left_behind = [] if config.on_schema_change == SCHEMA_CHANGE_SYNC_ALL_COLUMNS else self.removed
        return [name for name, _ in model if fold(name) not in updated] + left_behind
