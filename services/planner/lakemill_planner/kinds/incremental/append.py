"""Plans `append`, which adds the batch and replaces nothing."""

from lakemill_planner.kinds.incremental.strategy import Refusal, StrategyRules


class Rules(StrategyRules):
    """With no key to match on, the batch must hold each row exactly once."""

    key = ""

    def refusal(self, name: str, given: set[str], filters_itself: bool) -> Refusal | None:
        if "watermark" in given:
            hint = "set `unique_key` and use delete_insert, or go by `load_key`"
            return Refusal("watermark", "append by a watermark would lose or double the rows that tie on it", hint)
        if (refusal := super().refusal(name, given, filters_itself)) or filters_itself or "load_key" in given:
            return refusal
        hint = "filter it under is_incremental(), or set `unique_key` or `load_key`"
        return Refusal("incremental_strategy", "append would add the whole output again on every run", hint)
