"""Refreshes a table by computing the rows of the changed keys again, and putting them in place of the stored ones."""

from collections.abc import Collection

from lakemill.tables import fold, identifier
from lakemill.v1.refresh_pb2 import REFRESH_WAY_REPLACE
from lakemill_runner.session.data_tests import Written
from lakemill_runner.session.refresh.inputs import SIGN
from lakemill_runner.session.refresh.slices import Slicer, Values, over
from lakemill_runner.session.refresh.table_refresh import TableRefresh, with_names


def rows_of_changed_keys(refresh: TableRefresh, slicer: Slicer, changed: Collection[int]) -> tuple[str, Values, str]:
    """Returns the key's column, its changed values, and a query of the rows that have them. Raises DeclinedError."""
    recipe = refresh.recipe
    slicing = refresh.slicing(recipe.replacements, range(len(recipe.scans)), changed)
    keys = refresh.changed_keys(slicer, slicing)
    slices = {scan: each.new for scan, each in slicer.slices(slicing, keys, with_old=False).items()}
    # Slices may give rows of other keys too, and wrong ones.
    is_wanted = " OR ".join(keys.conditions(identifier(slicing.key)))
    return slicing.key, keys, f"FROM (\n{over(recipe.sql, recipe.scans, slices)}\n) WHERE {is_wanted}"


def replace(refresh: TableRefresh, slicer: Slicer, changed: Collection[int]) -> None:
    """Raises DeclinedError."""
    work, target = refresh.work, refresh.target
    planned_key, keys, sql = rows_of_changed_keys(refresh, slicer, changed)
    # DuckDB names a column that has no alias for its text, which the recipe may spell otherwise.
    names = [name for name, _ in work.columns_of(target)]
    key = names[[column.name for column in refresh.recipe.columns].index(planned_key)]
    fresh = refresh.inputs.stage(refresh.run.storable(with_names(sql, names)).sql)
    may_delete = bool(keys.rows.count)
    if refresh.task.has_readers:
        stale = keys.select(f"*, -1 AS {SIGN}", target.sql, identifier(key))
        refresh.inputs.space.refreshed[target] = signed = refresh.inputs.stage(
            f"{stale}\nUNION ALL SELECT *, 1 FROM {fresh.name}"
        )
        may_delete = signed.count > fresh.count
    conditions = keys.conditions(identifier(key)) if may_delete else ()
    deleted = sum(work.write(f"DELETE FROM {target.sql} WHERE {condition}") for condition in conditions)
    work.outcome.rows = work.write(f"INSERT INTO {target.sql} FROM {fresh.name}") if fresh.count else 0
    work.outcome.wrote = bool(deleted or fresh.count)
    refresh.run.tests.written[target] = Written(fresh.name, frozenset({fold(key)}), key_checked=False)
    report = work.outcome.refresh
    report.way, report.detail, report.rows_deleted = REFRESH_WAY_REPLACE, key, deleted
