"""The rules that a model's columns must keep: its contract, its key columns and `on_schema_change`.

The planner applies them to the columns that it can bind, and the runner to those that a model really gives.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from duckdb.sqltypes import DuckDBPyType

from lakemill.tables import fold
from lakemill.v1.step_pb2 import (
    SCHEMA_CHANGE_APPEND_NEW_COLUMNS,
    SCHEMA_CHANGE_IGNORE,
    SCHEMA_CHANGE_REBUILD,
    SCHEMA_CHANGE_SYNC_ALL_COLUMNS,
    Incremental,
    Output,
    Step,
)
from lakemill_common.storage import UnstorableError, stored_type

# A column's type, as DuckDB's object or as its text.
Type = TypeVar("Type")
TypeParser = Callable[[str], DuckDBPyType]

MOMENT_TYPE = re.compile(r"DATE|TIMESTAMP[\w ]*")
_SETTINGS_THAT_NAME_COLUMNS = ("unique_key", "partition_key", "watermark", "load_key", "merge_update_columns")


def missing_key_columns(config: Incremental, columns: Iterable[str]) -> list[tuple[str, str]]:
    """Returns the setting and the name for each column that `config` names and the model lacks."""
    present = set(map(fold, columns))
    settings = ((setting, getattr(config, setting)) for setting in _SETTINGS_THAT_NAME_COLUMNS)
    return [
        (setting, name)
        for setting, value in settings
        for name in ([value] if isinstance(value, str) else value)
        if name and fold(name) not in present
    ]


def event_time_column(step: Step, shape: Sequence[tuple[str, object]]) -> str:
    """Returns the column that a range of time applies to, or nothing if the model has none that is a date or a time."""
    config, kinds = step.incremental, {fold(name): str(kind) for name, kind in shape}
    candidates = [step.event_time] if step.event_time else [config.watermark, *config.partition_key]
    return next((name for name in candidates if MOMENT_TYPE.fullmatch(kinds.get(fold(name), ""))), "")


class Breach(NamedTuple):
    """A column in which a model and its contract differ."""

    column: str
    # Its type in the contract, or None if the contract lacks it.
    promised: str | None
    # Its type in the model, or None if the model lacks it.
    actual: str | None


def contract_breaches(output: Output, shape: Sequence[tuple[str, object]], parse_type: TypeParser) -> list[Breach]:
    """Compares columns by name, and their types as the lake stores them."""
    unmatched = {fold(name): Breach(name, None, str(kind)) for name, kind in shape}
    breaches = []
    for column in output.columns:
        actual = found.actual if (found := unmatched.pop(fold(column.name), None)) else None
        if not actual or (column.type and as_stored(actual, parse_type) != as_stored(column.type, parse_type)):
            breaches.append(Breach(column.name, column.type, actual))
    return [*breaches, *unmatched.values()]


def as_stored(kind: str, parse_type: TypeParser) -> str:
    """Returns the type that the lake stores in place of `kind`, or `kind` itself if there is none."""
    try:
        return str(stored_type(parse_type(kind)))
    except (ValueError, UnstorableError):
        return kind


@dataclass(frozen=True)
class ColumnChange(Generic[Type]):
    """How an incremental model's columns differ from those of its table."""

    added: Sequence[tuple[str, Type]]
    removed: list[str]
    # Each column's name, its type in the table and its type in the model.
    retyped: list[tuple[str, Type, Type]]

    @classmethod
    def between(cls, table: Sequence[tuple[str, Type]], model: Sequence[tuple[str, Type]]) -> "ColumnChange[Type]":
        old, new = ({fold(name): kind for name, kind in shape} for shape in (table, model))
        return cls(
            [(name, kind) for name, kind in model if fold(name) not in old],
            [name for name, _ in table if fold(name) not in new],
            [(name, was, new[fold(name)]) for name, was in table if str(new.get(fold(name), was)) != str(was)],
        )

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.retyped)

    def calls_for_rebuild(self, config: Incremental) -> bool:
        return bool(self) and config.on_schema_change == SCHEMA_CHANGE_REBUILD and not config.keep_history

    def refused(self, config: Incremental) -> list[str]:
        """Returns the columns whose change `on_schema_change` does not allow."""
        if config.on_schema_change == SCHEMA_CHANGE_SYNC_ALL_COLUMNS or self.calls_for_rebuild(config):
            return []
        retyped = [name for name, _, _ in self.retyped]
        if config.on_schema_change == SCHEMA_CHANGE_APPEND_NEW_COLUMNS:
            return retyped
        added = () if self.ignored(config) else (name for name, _ in self.added)
        return [*retyped, *self.removed, *added]

    def ignored(self, config: Incremental) -> list[str]:
        """Returns the added columns that `on_schema_change` leaves out of the table."""
        return [name for name, _ in self.added] if config.on_schema_change == SCHEMA_CHANGE_IGNORE else []
