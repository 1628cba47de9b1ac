"""Plans `insert_overwrite`, which replaces each partition that the batch has rows in."""

from lakemill_planner.kinds.incremental.strategy import StrategyRules


class Rules(StrategyRules):
    """An overwrite goes by `partition_key`."""

    key = "partition_key"
