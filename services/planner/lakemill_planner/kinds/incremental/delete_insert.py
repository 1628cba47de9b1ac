"""Plans `delete_insert`, which deletes the rows whose key is in the batch and then inserts the batch."""

from lakemill_planner.kinds.incremental.strategy import StrategyRules


class Rules(StrategyRules):
    """It goes by `unique_key`, and may take the keys to delete from `delta_keys_sql`."""

    takes_delta_keys = True
    may_lack_key = True
