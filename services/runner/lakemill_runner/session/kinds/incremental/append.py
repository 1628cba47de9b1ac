"""The strategy `append` adds the batch, and replaces nothing but the rows of the same load."""

from lakemill.v1.step_pb2 import Incremental
from lakemill_runner.session.kinds.incremental.batches import BATCH, Batch, NewRows
from lakemill_runner.session.kinds.incremental.keys import Keys


def has_one_row_per_key(config: Incremental) -> bool:
    return False


def batch(new: NewRows) -> Batch:
    # Replacing by load id makes it harmless to process a load again.
    return Batch(new.sql, [Keys(BATCH, [new.config.load_key])] if new.loads else [])
