"""Reads the settings of a snapshot, under dbt's names, into its `Versioning`."""

import datetime
from typing import Any

from lakemill.tables import fold, literal
from lakemill.v1.step_pb2 import (
    HARD_DELETES_INVALIDATE,
    VERSIONING_STRATEGY_CHECK,
    HardDeletes,
    Versioning,
    VersioningStrategy,
)
from lakemill_common import versioning
from lakemill_planner.config import values
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.yamltext import as_block, refuse_unknown
from lakemill_planner.problems import BadValueError, ProjectError, unsupported
from lakemill_planner.sql import ast
from lakemill_planner.sql.text import is_balanced, split_at_commas

_STRATEGIES = {name.rpartition("_")[2].lower(): number for name, number in VersioningStrategy.items() if number}
_HARD_DELETES = {name.removeprefix("HARD_DELETES_").lower(): number for name, number in HardDeletes.items() if number}
_META_COLUMNS = {f"dbt_{field.name}": field.name for field in Versioning.ColumnNames.DESCRIPTOR.fields}


def _read_strategy(config: Versioning, settings: Settings) -> None:
    if not (name := settings.get("strategy")):
        hint = "use `timestamp` with `updated_at`, or `check` with `check_cols`"
        raise ProjectError("bad_snapshot", "a snapshot needs a `strategy`", hint)
    try:
        config.strategy = _STRATEGIES[values.one_of(*_STRATEGIES)(name)]
    except BadValueError as error:
        raise unsupported(f"the snapshot strategy {name!r}", error.hint) from None


def _read_key(config: Versioning, settings: Settings) -> None:
    """An incremental model's key is made of columns. A snapshot's is SQL, so it is taken as it was written."""
    if not (written := settings.written.get("unique_key") or settings.get("unique_key")):
        raise ProjectError("bad_snapshot", "a snapshot needs a `unique_key`", "name the columns that identify a row")
    config.unique_key.extend(_expression(part) for each in values.names(written) for part in split_at_commas(each))


def _read_updated_at(config: Versioning, settings: Settings) -> None:
    if written := settings.get("updated_at"):
        config.updated_at = _expression(written)
    elif config.strategy not in (0, VERSIONING_STRATEGY_CHECK):
        hint = "name the column that says when a row last changed, or use `strategy: check`"
        raise ProjectError("bad_snapshot", "the timestamp strategy needs `updated_at`", hint)


def _read_check_cols(config: Versioning, settings: Settings) -> None:
    written, is_check = settings.get("check_cols"), config.strategy == VERSIONING_STRATEGY_CHECK
    if is_check and not written:
        hint = "list the columns whose change makes a new version, or write `all`"
        raise ProjectError("bad_snapshot", "the check strategy needs `check_cols`", hint)
    if written and config.strategy and not is_check:
        raise BadValueError("has no effect under the timestamp strategy", "remove it, or use `strategy: check`")
    if written and written != "all":
        config.check_cols.extend(name for each in values.names(written) for name in values.columns(each))


def _read_hard_deletes(config: Versioning, settings: Settings) -> None:
    config.hard_deletes = _HARD_DELETES[values.one_of(*_HARD_DELETES)(settings.get("hard_deletes", "ignore"))]


def _read_invalidate(config: Versioning, settings: Settings) -> None:
    if {"hard_deletes", "invalidate_hard_deletes"} <= settings.given.keys():
        raise BadValueError("cannot stand beside `hard_deletes`", "remove it")
    if values.flag(settings.get("invalidate_hard_deletes", False)):
        config.hard_deletes = HARD_DELETES_INVALIDATE


def _read_open_end(config: Versioning, settings: Settings) -> None:
    if written := settings.get("dbt_valid_to_current"):
        try:
            # YAML takes the quotes off a date, and SQL would then subtract its parts.
            datetime.datetime.fromisoformat(written)
            config.valid_to_current = literal(written)
        except (TypeError, ValueError):
            config.valid_to_current = _expression(written)


def _read_column_names(config: Versioning, settings: Settings) -> None:
    key = "snapshot_meta_column_names"
    given = as_block(values.mapping(settings.get(key, {})), settings.place_of(key))
    refuse_unknown(given, _META_COLUMNS, f"`{key}`")
    names = {field: values.column(given.get(usual) or usual) for usual, field in _META_COLUMNS.items()}
    if len(set(map(fold, names.values()))) < len(names):
        raise ValueError("gives two columns one name")
    config.columns.CopyFrom(Versioning.ColumnNames(**names))


def _expression(value: Any) -> str:
    """The runner applies it to the source and to the table alike, so it must stand alone and read nothing else."""
    if not is_balanced(text := values.name(value)):
        raise ValueError(f"is not a whole SQL expression: {text}")
    try:
        parsed = ast.parse(f"SELECT {versioning.enclosed(text)}")
    except ProjectError as error:
        raise BadValueError(f"is not an SQL expression: {error.message}", 'a name may need "quotes"') from None
    if parsed.tables or parsed.table_functions:
        raise BadValueError("cannot read a table", "compute the value in the snapshot's query, and name that column")
    return text


# In the order in which each needs the last.
READERS = {
    "strategy": _read_strategy,
    "unique_key": _read_key,
    "updated_at": _read_updated_at,
    "check_cols": _read_check_cols,
    "hard_deletes": _read_hard_deletes,
    "invalidate_hard_deletes": _read_invalidate,
    "dbt_valid_to_current": _read_open_end,
    "snapshot_meta_column_names": _read_column_names,
}
