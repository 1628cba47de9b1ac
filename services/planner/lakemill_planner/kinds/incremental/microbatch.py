"""Plans `microbatch`, which runs the query for each hour, day, month or year, over inputs narrowed to that time."""

from lakemill.durations import parse_event_time
from lakemill.v1.step_pb2 import Incremental
from lakemill_common.batching import Calendar
from lakemill_common.column_rules import event_time_column
from lakemill_planner.kinds.incremental.strategy import Refusal, StrategyRules
from lakemill_planner.memo import digest
from lakemill_planner.nodes.draft import Draft
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report, did_you_mean
from lakemill_planner.render.adapter import Shape

_NEEDED = {
    "event_time": "name the date or timestamp column that puts each row in its batch",
    "batch_size": "use hour, day, month or year",
    "begin": "give the day of the first batch, such as '2026-01-01'",
}
_CONFLICTING = (
    "unique_key",
    "partition_key",
    "watermark",
    "load_key",
    "delta_keys_sql",
    "incremental_predicates",
    "predicates",
)


class Rules(StrategyRules):
    """A batch replaces the stored rows of its time, so no key is needed."""

    key = ""
    runs_in_batches = True

    def refusal(self, name: str, given: set[str], filters_itself: bool) -> Refusal | None:
        for key in (key for key in _NEEDED if key not in given):
            return Refusal("incremental_strategy", f"microbatch needs `{key}`", _NEEDED[key])
        for key in (key for key in _CONFLICTING if key in given):
            return Refusal(key, f"microbatch does not use `{key}`", "remove it: a batch replaces the rows of its time")
        return None

    def complete(self, draft: Draft, config: Incremental) -> None:
        node, settings = draft.node, draft.node.settings
        if language := node.kind.foreign_language:
            hint = "use `insert_overwrite` with a `watermark`, which `backfill` also takes"
            place = settings.place_of("incremental_strategy")
            node.report.error("bad_incremental", f"a {language} model cannot be a microbatch", place, hint)
        if not (lookback := settings.get("lookback", "1")).isdigit() or len(lookback) > 6:
            message = "under microbatch, `lookback` is a number of batches"
            node.report.error("bad_incremental", message, settings.place_of("lookback"), "write a whole number")
        else:
            config.microbatch.lookback = int(lookback)
        if (begin := settings.get("begin")) and node.step.batch_size:
            config.microbatch.begin.FromDatetime(Calendar(node.step.batch_size).start_of(parse_event_time(begin)))
        config.lookback = ""
        config.microbatch.starts_over = draft.conventions.full_refresh_always and node.step.always_full_refresh
        node.fingerprint = digest(node.fingerprint, node.step.event_time, str(node.step.batch_size))


def check_columns(node: Node, shape: Shape, report: Report) -> None:
    step = node.step
    if step.incremental.HasField("microbatch") and step.event_time and not event_time_column(step, shape):
        message = f"`event_time` names {step.event_time!r}, which is not a date or a timestamp of the model"
        hint = did_you_mean(step.event_time, {name for name, _ in shape} - {step.event_time}, "select it as one")
        report.error("bad_incremental", message, node.settings.place_of("event_time"), hint)
