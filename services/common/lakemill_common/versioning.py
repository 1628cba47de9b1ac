"""The columns that a snapshot model adds to its rows, and the rules for them.

The planner binds this SQL to learn the table's columns, and the runner runs it. The values are those that dbt writes,
so that either tool can carry on the other's table.
"""

from collections.abc import Iterable

from lakemill.tables import fold, identifier
from lakemill.v1.step_pb2 import HARD_DELETES_NEW_RECORD, Versioning

# It stands still within a transaction, and sessions use UTC.
NOW = "now()::TIMESTAMP"
# dbt stores `dbt_is_deleted` as text.
DELETED, PRESENT = "'True'", "'False'"


def enclosed(expression: str) -> str:
    """A user's expression may end in a line comment."""
    return f"({expression}\n)" if "--" in expression else f"({expression})"


def updated_at(config: Versioning) -> str:
    return enclosed(config.updated_at) if config.updated_at else NOW


def open_end(config: Versioning) -> str:
    """Returns the `dbt_valid_to` of a current version."""
    return enclosed(config.valid_to_current) if config.valid_to_current else "NULL"


def version_id(parts: Iterable[str]) -> str:
    """Returns the SQL for a `dbt_scd_id`."""
    texts = ", ".join(f"coalesce(CAST({part} AS VARCHAR), '')" for part in parts)
    return f"md5(concat_ws('|', {texts}))"


def first_versions(config: Versioning, source: str) -> str:
    """Returns a query of the source's rows, each as the first version of its key."""
    at = updated_at(config)
    values = [version_id([*map(enclosed, config.unique_key), at]), at, at]
    values += [f"coalesce(CASE WHEN false THEN {at} END, {open_end(config)})", PRESENT]
    added = (f"{value} AS {identifier(name)}" for name, value in zip(meta_columns(config), values, strict=False))
    return f"SELECT *, {', '.join(added)} FROM (\n{source}\n)"


def meta_columns(config: Versioning) -> list[str]:
    """Lists the added columns, in their order in the table."""
    names = config.columns
    flag = [names.is_deleted] if config.hard_deletes == HARD_DELETES_NEW_RECORD else []
    return [names.scd_id, names.updated_at, names.valid_from, names.valid_to, *flag]


def objection(config: Versioning, source_columns: Iterable[str]) -> str:
    """Says why a query with these columns cannot be the model's source. It is empty if it can."""
    present = set(map(fold, source_columns))
    for name in config.check_cols:
        if fold(name) not in present:
            return f"`check_cols` names {name!r}, which is not a column of the snapshot's query"
    for name in (*meta_columns(config), config.columns.is_deleted):
        if fold(name) in present:
            way = "rename it there, or give the snapshot's own another name with `snapshot_meta_column_names`"
            return f"the query gives a column {name!r}, which the snapshot itself adds: {way}"
    return ""
