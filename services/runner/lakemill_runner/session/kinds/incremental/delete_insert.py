"""The strategy `delete_insert` replaces all the stored rows that have one of the batch's keys."""

from lakemill.tables import fold, identifier
from lakemill.v1.step_pb2 import Incremental
from lakemill_common.storage import exact_cast
from lakemill_runner.faults import refusal
from lakemill_runner.session.kinds.incremental.batches import BATCH, Batch, NewRows, stage_keys
from lakemill_runner.session.kinds.incremental.keys import Keys


def has_one_row_per_key(config: Incremental) -> bool:
    """A watermark or a load may bring only some of a key's rows, and the others would be lost."""
    return bool(config.watermark or config.load_key)


def batch(new: NewRows) -> Batch:
    if not new.config.delta_keys_sql:
        return Batch(new.sql, [Keys(BATCH, list(new.config.unique_key), new.config.replaceable_sql)])
    keys = _changed_keys(new)
    return Batch(keys.matching(new.work, f"(\n{new.model}\n)"), [keys])


def _changed_keys(new: NewRows) -> Keys:
    work, config, target = new.work, new.config, new.target
    key, given = list(config.unique_key), work.shape(config.delta_keys_sql)
    if len(given) != len(key):
        raise refusal(f"delta_keys_sql gives {len(given)} columns, but unique_key has {len(key)}: give one for each")
    types = {fold(name): kind for name, kind in work.shape(f"FROM {target.sql}")}
    values = (
        f"{exact_cast(f'#{position}', kind, types[fold(name)], name)} AS {identifier(name)}"
        for position, (name, (_, kind)) in enumerate(zip(key, given, strict=True), 1)
    )
    return stage_keys(work, key, f"(SELECT {', '.join(values)} FROM (\n{config.delta_keys_sql}\n))")
