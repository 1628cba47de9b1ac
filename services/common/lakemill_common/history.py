"""The rules for the rows that a model keeps from earlier runs: which logic made them, and what may drop them.

A table's logic is its model's definition together with the logic of the tables that it reads.
"""

import hashlib
from collections.abc import Callable

from lakemill.kinds import kind_of, materialized_as
from lakemill.tables import Table
from lakemill.v1.step_pb2 import Step
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.changes import placed_hash


def logic_hash(step: Step, logic_of: Callable[[Table], str], *, seeds_count: bool = False) -> str:
    """It is empty for what is data and not logic: a source and, as a rule, a seed."""
    if (kind := kind_of(step)).is_check or (kind.is_data and not seeds_count):
        return ""
    upstream = sorted({logic_of(Table.of(name)) for name in step.inputs} - {""})
    return hashlib.blake2b(" ".join([placed_hash(step), *upstream]).encode(), digest_size=16).hexdigest()


def has_older_rows(step: Step, logic: str, record: BuildRecord | None) -> bool:
    """Whether the step would keep rows that another logic has made, and that its own could compute again."""
    if kind_of(step).keeps_versions:
        return False
    if not (record and kind_of(step).holds_history and materialized_as(record.materialization).stores_rows):
        return False
    return record.full_build_hash not in ("", logic)


def threat_to_history(step: Step, record: BuildRecord, full_refresh: bool) -> str:
    """Says why the step may not replace the table of this record. It is empty if it may."""
    was = materialized_as(record.materialization)
    if was.keeps_versions and not kind_of(step).keeps_versions:
        return (
            f"{Table.of(record.target)} holds a snapshot's history, which would be lost now that its model is no "
            "longer a snapshot. To keep it, build the model under another name; to drop it, remove the model and run "
            "`lakemill prune --drop-history` first"
        )
    if not was.holds_history or kind_of(step).holds_history:
        return ""
    if step.always_full_refresh or (full_refresh and record.may_drop_history):
        return ""
    way = (
        f"build it with `--full-refresh --select {step.model}`"
        if record.may_drop_history
        else "first build it as incremental without `full_refresh: false`, or set `full_refresh: true`"
    )
    return (
        f"{Table.of(record.target)} holds rows of earlier runs, which would be lost now that its model is no longer "
        f"incremental. To keep them, set `materialized: incremental` again; to drop them, {way}"
    )
