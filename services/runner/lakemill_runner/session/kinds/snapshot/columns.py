"""Brings a snapshot's table and its source to the same columns, without losing a stored value."""

from collections.abc import Sequence
from typing import NamedTuple

from duckdb.sqltypes import DuckDBPyType

from lakemill.tables import Table, fold, identifier
from lakemill.v1.step_pb2 import Versioning
from lakemill_common import versioning
from lakemill_common.column_rules import ColumnChange
from lakemill_common.storage import Stored, exact_cast
from lakemill_runner.faults import refusal
from lakemill_runner.session.kinds.incremental.columns import alter
from lakemill_runner.session.unit_of_work import UnitOfWork


class Fitted(NamedTuple):
    """A snapshot's source, once the table can take its rows."""

    # Its query, with the table's types.
    sql: str
    columns: list[str]
    # Those of them that the table has only just got.
    added: Sequence[str]
    # The table's columns, by their names in lower case.
    types: dict[str, DuckDBPyType]
    replaced: bool


def fit(work: UnitOfWork, config: Versioning, target: Table, source: Stored) -> Fitted:
    """The table gains new columns, keeps those that the source has lost, and widens a type if need be."""
    wanted = work.shape(versioning.first_versions(config, source.sql))
    change = ColumnChange.between(work.shape(f"FROM {target.sql}"), wanted)
    added, flag = [name for name, _ in change.added], config.columns.is_deleted
    meta = versioning.meta_columns(config)
    if missing := [name for name in meta if name in added and name != flag]:
        raise refusal(
            f"{target} lacks the snapshot's columns {', '.join(missing)}. If it has them under other names, set "
            "`snapshot_meta_column_names`, or rename them with `renamed_from`. If it was an incremental model's table, "
            "--full-refresh drops its rows"
        )
    is_meta = set(map(fold, meta)).__contains__
    common = [(name, was, _common_type(work, was, now, is_meta(fold(name)))) for name, was, now in change.retyped]
    widened = [(name, was, kind) for name, was, kind in common if str(kind) != str(was)]
    alter(ColumnChange(change.added, [], widened), work, target)
    if flag in added:
        work.write(f"UPDATE {target.sql} SET {identifier(flag)} = {versioning.PRESENT}")
    if left := [name for name in change.removed if fold(name) != fold(flag)]:
        work.note(f"the table keeps {', '.join(left)}, which new versions leave NULL")
    types = {fold(name): kind for name, kind in work.shape(f"FROM {target.sql}")}
    values = (
        f"{exact_cast(identifier(name), kind, types[fold(name)], name)} AS {identifier(name)}"
        for name, kind in source.shape
    )
    sql = f"SELECT {', '.join(values)} FROM (\n{source.sql}\n)" if change.retyped else source.sql
    return Fitted(
        sql, [name for name, _ in source.shape], [name for name in added if name != flag], types, bool(widened)
    )


def _common_type(work: UnitOfWork, was: DuckDBPyType, now: DuckDBPyType, is_meta: bool) -> DuckDBPyType:
    # Text takes any value, but times that are spelt in two ways would no longer sort.
    if is_meta and was.id == "varchar":
        return now
    return work.shape(f"SELECT NULL::{was} UNION ALL SELECT NULL::{now}")[0][1]
