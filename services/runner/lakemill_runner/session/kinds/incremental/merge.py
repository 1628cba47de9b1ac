"""The strategy `merge` replaces the stored row with each of the batch's keys, but for the columns that it keeps."""

from lakemill.tables import fold
from lakemill.v1.step_pb2 import Incremental
from lakemill_runner.session.kinds.incremental.batches import BATCH, Batch, NewRows
from lakemill_runner.session.kinds.incremental.keys import Keys


def has_one_row_per_key(config: Incremental) -> bool:
    return True


def batch(new: NewRows) -> Batch:
    config = new.config
    updated = set(map(fold, config.merge_update_columns or new.columns)) - set(map(fold, config.merge_exclude_columns))
    updated |= set(map(fold, config.unique_key))
    kept = [name for name in new.columns if fold(name) not in updated] + new.left_behind
    return Batch(new.sql, [Keys(BATCH, list(config.unique_key), config.replaceable_sql)], kept)
