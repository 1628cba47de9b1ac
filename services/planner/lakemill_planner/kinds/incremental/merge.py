"""Plans `merge`, which updates the rows whose key is in the batch and inserts the others."""

from lakemill_planner.kinds.incremental.strategy import StrategyRules


class Rules(StrategyRules):
    """A merge goes by `unique_key`, and may update only some columns."""

    updates_columns = True
    may_lack_key = True
