"""Plans `delete_insert`, which deletes the rows whose key is in the batch and then inserts the batch."""

from lakemill_planner.config.conventions import Conventions
from lakemill_planner.kinds.incremental.strategy import StrategyRules


class Rules(StrategyRules):
    """It goes by `unique_key`, and may take the keys to delete from `delta_keys_sql`."""

    takes_delta_keys = True

    def stand_in(self, given: set[str], conventions: Conventions) -> str:
        return "append" if conventions.keyless_delete_appends and given.isdisjoint(("unique_key", "watermark")) else ""
