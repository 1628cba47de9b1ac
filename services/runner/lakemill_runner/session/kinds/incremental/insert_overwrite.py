"""The strategy `insert_overwrite` replaces each partition that the new rows touch, whole."""

from lakemill.v1.step_pb2 import Incremental
from lakemill_runner.session.kinds.incremental.batches import BATCH, Batch, NewRows, stage_keys
from lakemill_runner.session.kinds.incremental.keys import Keys


def has_one_row_per_key(config: Incremental) -> bool:
    return False


def batch(new: NewRows) -> Batch:
    # A row that moved to another partition must not stay in its old one.
    replaces = [Keys(BATCH, list(key)) for key in (new.config.partition_key, new.config.unique_key) if key]
    if new.sql == new.model:
        return Batch(new.sql, replaces)
    partitions = stage_keys(new.work, list(new.config.partition_key), f"(\n{new.sql}\n)")
    rows = new.loads.finished_rows(new.model) if new.loads else new.model
    return Batch(partitions.matching(new.work, f"(\n{rows}\n)"), replaces)
