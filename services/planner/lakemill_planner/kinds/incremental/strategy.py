"""Defines what the planner asks of an incremental strategy."""

from typing import NamedTuple

from lakemill.v1.step_pb2 import Incremental
from lakemill_planner.config.conventions import Conventions
from lakemill_planner.nodes.draft import Draft


class Refusal(NamedTuple):
    """Says why a mix of settings would lose or double rows."""

    # The field to blame.
    key: str
    message: str
    hint: str


class StrategyRules:
    """Each strategy's module, named as in `incremental_strategy`, defines a subclass of this called `Rules`."""

    # The field that tells which stored rows a batch replaces. It is empty if none are replaced.
    key = "unique_key"
    takes_delta_keys = False
    # dbt lets it go without its key, and then it only adds rows.
    may_lack_key = False
    # A matched row may keep some of its stored values.
    updates_columns = False
    # The query runs for one batch of event time after another, and `lookback` counts those.
    runs_in_batches = False

    def stand_in(self, given: set[str], conventions: Conventions) -> str:
        """Returns the strategy that takes this one's place, if any. `given` holds the fields that are set."""
        is_keyless = self.may_lack_key and given.isdisjoint((self.key, "watermark"))
        return "append" if is_keyless and conventions.keyless_batch_appends else ""

    def refusal(self, name: str, given: set[str], filters_itself: bool) -> Refusal | None:
        """`filters_itself` says whether the model narrows its own rows under is_incremental()."""
        if self.key and self.key not in given:
            hint = "name the columns that tell which rows to replace"
            return Refusal("incremental_strategy", f"{name} needs `{self.key}`", hint)
        if "partition_key" in given and self.key != "partition_key":
            hint = "set `incremental_strategy: insert_overwrite`, or remove it"
            return Refusal("partition_key", f"{name} does not use `partition_key`", hint)
        if self.key and {"merge_update_columns", "merge_exclude_columns"} <= given:
            message = "`merge_update_columns` and `merge_exclude_columns` exclude each other"
            return Refusal("merge_exclude_columns", message, "keep one")
        return None

    def complete(self, draft: Draft, config: Incremental) -> None:
        """Adds the settings that only this strategy has."""
