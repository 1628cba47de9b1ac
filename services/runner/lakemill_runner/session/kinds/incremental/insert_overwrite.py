"""The strategy `insert_overwrite` replaces each partition that the new rows touch, whole."""

from lakemill.tables import fold
from lakemill.v1.step_pb2 import Incremental
from lakemill_runner.session.kinds.incremental.batches import BATCH, Batch, NewRows, stage_keys
from lakemill_runner.session.kinds.incremental.keys import Keys

_ALL_ROWS = "temp.lakemill_all_rows"


def has_one_row_per_key(config: Incremental) -> bool:
    return False


def batch(new: NewRows) -> Batch:
    # A row that moved to another partition must not stay in its old one.
    replaces = [Keys(BATCH, list(key)) for key in (new.config.partition_key, new.config.unique_key) if key]
    work, key, watermark = new.work, list(new.config.partition_key), new.watermark
    # Where the watermark is part of the partition key, its window is made of whole partitions.
    if new.sql == new.model or (watermark and fold(new.config.watermark) in map(fold, key)):
        return Batch(new.sql, replaces)
    rows, fresh = f"(\n{new.loads.finished_rows(new.model) if new.loads else new.model}\n)", new.sql
    if watermark and not watermark.saves_work(work, rows):
        # Finding the partitions takes the whole query, so its rows are kept for filling them.
        work.stage(_ALL_ROWS, f"FROM {rows}")
        rows, fresh = _ALL_ROWS, watermark.rows_of(_ALL_ROWS)
    return Batch(stage_keys(work, key, f"(\n{fresh}\n)").matching(work, rows), replaces)
