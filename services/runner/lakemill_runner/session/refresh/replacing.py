"""Refreshes a table by computing the rows of the changed keys again, and putting them in place of the stored ones."""

from collections.abc import Collection

from lakemill.tables import fold, identifier
from lakemill.v1.refresh_pb2 import REFRESH_WAY_REPLACE
from lakemill_runner.session.data_tests import Written
from lakemill_runner.session.refresh.changes import SIGN
from lakemill_runner.session.refresh.job import Job
from lakemill_runner.session.refresh.slices import Slicer, over


def replace(job: Job, slicer: Slicer, changed: Collection[int]) -> None:
    """Raises DeclinedError."""
    recipe, work, target = job.recipe, job.run.work, job.target
    slicing = job.slicing(recipe.replacements, range(len(recipe.scans)), changed)
    keys = job.changed_keys(slicer, slicing)
    names = [name for name, _ in work.columns_of(target)]
    key = names[[column.name for column in recipe.columns].index(slicing.key)]
    slices = {scan: each.new for scan, each in slicer.slices(slicing, keys, with_old=False).items()}
    # Slices may give rows of other keys too, and wrong ones. They go before any check of what is stored sees them.
    rows = f"(\n{over(recipe.sql, recipe.scans, slices)}\n)"
    is_wanted = " OR ".join(keys.conditions(identifier(slicing.key)))
    fresh = job.inputs.stage(job.storable(f"FROM {rows} WHERE {is_wanted}", names))
    may_delete = bool(keys.rows.count)
    if job.run.request.refresh.has_readers:
        stale = keys.select(f"*, -1 AS {SIGN}", target.sql, identifier(key))
        job.inputs.space.refreshed[target] = signed = job.inputs.stage(
            f"{stale}\nUNION ALL SELECT *, 1 FROM {fresh.name}"
        )
        may_delete = signed.count > fresh.count
    conditions = keys.conditions(identifier(key)) if may_delete else ()
    deleted = sum(work.write(f"DELETE FROM {target.sql} WHERE {condition}") for condition in conditions)
    work.outcome.rows = work.write(f"INSERT INTO {target.sql} FROM {fresh.name}") if fresh.count else 0
    work.outcome.wrote = bool(deleted or fresh.count)
    job.run.tests.written[target] = Written(fresh.name, frozenset({fold(key)}), key_checked=False)
    report = work.outcome.refresh
    report.way, report.detail, report.rows_deleted = REFRESH_WAY_REPLACE, key, deleted
