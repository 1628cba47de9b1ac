"""Plans incremental models, which bring a table up to date one batch at a time. Each strategy has a module here."""

import importlib
import re
from collections.abc import Iterable

from lakemill.tables import Table, fold
from lakemill.v1.batches_pb2 import BatchSize
from lakemill.v1.step_pb2 import Incremental, SchemaChange, Step, Strategy
from lakemill_common import column_rules, storage
from lakemill_planner.config import values
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.hooks import PRE_HOOK
from lakemill_planner.config.owners import conventions_at
from lakemill_planner.config.project import Project
from lakemill_planner.kinds import table
from lakemill_planner.kinds.incremental import microbatch, predicates
from lakemill_planner.kinds.incremental.strategy import Refusal, StrategyRules
from lakemill_planner.memo import digest
from lakemill_planner.nodes import sql_body
from lakemill_planner.nodes.draft import Draft
from lakemill_planner.nodes.node import BODY, Node
from lakemill_planner.problems import Report, did_you_mean
from lakemill_planner.render.adapter import Shape
from lakemill_planner.render.template import Template
from lakemill_planner.sql.vetting import Query
from lakemill_planner.sql.volatility import reads_clock_or_chance, volatile_columns

_STRATEGIES = {name.removeprefix("STRATEGY_").lower(): number for name, number in Strategy.items() if number}
_BATCH_SIZES = {name.removeprefix("BATCH_SIZE_").lower(): number for name, number in BatchSize.items() if number}
_POLICIES = {name.removeprefix("SCHEMA_CHANGE_").lower(): number for name, number in SchemaChange.items() if number}
# The fields that hold a query, each with the hint for one that gives the wrong columns.
_QUERIES = {
    "delta_keys_sql": "select the columns of `unique_key`, in its order",
    "loads_sql": "select the load id alone",
}
_MERGE_COLUMNS = ("merge_update_columns", "merge_exclude_columns")
# Each of these says which rows are new.
_BATCH_FIELDS = ("watermark", "delta_keys_sql", "load_key")
_NEEDS = {"lookback": "watermark", "loads_sql": "load_key", "delta_keys_sql": "unique_key"}
_FIELDS: dict[str, values.Reader] = {
    **dict.fromkeys(_QUERIES, values.text),
    **dict.fromkeys(("watermark", "load_key"), values.column),
    **dict.fromkeys(("unique_key", "partition_key", *_MERGE_COLUMNS), values.columns),
    **predicates.FIELDS,
    "full_refresh": values.flag,
    "lookback": values.lookback,
    "batch_size": values.one_of(*_BATCH_SIZES),
    "begin": values.moment,
    "incremental_strategy": values.one_of(*_STRATEGIES),
    "on_schema_change": values.one_of(*_POLICIES),
}
_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d,]+\)")


class Rules(table.Rules):
    """An incremental model is a table that also says which rows are new, and which stored rows they replace."""

    fields, telling_fields = _FIELDS, _BATCH_FIELDS

    def built_as(self, settings: Settings, project: Project) -> str:
        is_rebuilt = conventions_at(project, settings.place.path).full_refresh_always and settings.get("full_refresh")
        # A table would run the query of one batch over all of history.
        return "table" if is_rebuilt and not self.runs_in_batches(settings) else "incremental"

    def runs_in_batches(self, settings: Settings) -> bool:
        return bool(name := settings.get("incremental_strategy")) and _strategy(name).runs_in_batches

    def configure(self, draft: Draft) -> None:
        node, settings = draft.node, draft.node.settings
        node.filters_itself = _add_batch(draft)
        node.step.event_time = settings.get("event_time", "")
        if size := settings.get("batch_size"):
            node.step.batch_size = _BATCH_SIZES[size]
        config = _settle(draft)
        node.fingerprint = digest(node.fingerprint, config.SerializeToString())
        # These two come after the fingerprint, since they decide no row.
        policy = settings.get("on_schema_change", "fail")
        # A contract promises every column, and the batches of one build must all have the same.
        is_strict = policy == "ignore" and (settings.enforce_contract or self.runs_in_batches(settings))
        config.on_schema_change = _POLICIES["fail" if is_strict else policy]
        config.keep_history = settings.get("full_refresh") is False
        node.step.incremental.CopyFrom(config)
        predicates.add(draft, _BATCH_FIELDS)
        for key in filter(settings.get, _QUERIES):
            template, place = Template.of(settings.get(key)), settings.place_of(key)
            node.add(key, ("incremental", key), draft.render(template, place, incremental=True, is_snippet=True))

    def from_views(self, node: Node, queries: Iterable[Query]) -> Step:
        """Says whether a load's rows can be compared with those that it had, and in which columns."""
        if not node.step.incremental.load_key or node.filters_itself:
            return Step()
        read = [query for query in queries if not query.parsed.degraded]
        is_volatile = any(reads_clock_or_chance(query.parsed) for query in read)
        names = volatile_columns(query.sql for query in read) if is_volatile else set()
        return Step(incremental=Incremental(whole_loads="" not in names, volatile_columns=sorted(names - {""})))

    def stored_shape(self, node: Node, columns: storage.Shape, report: Report) -> Shape | None:
        try:
            storage.check_watermark(node.step.incremental.watermark, columns)
        except storage.UnstorableError as error:
            report.error("bad_incremental", error.message, node.settings.place_of("watermark"), error.hint)
        return super().stored_shape(node, columns, report)

    def check_columns(self, node: Node, shape: Shape, report: Report) -> None:
        settings, config, names = node.settings, node.step.incremental, [name for name, _ in shape]
        for key, name in column_rules.missing_key_columns(config, names):
            message = f"`{key}` names {name!r}, which is not a column of the model"
            hint = did_you_mean(name, names, "select it in the model")
            report.error("unknown_column", message, settings.place_of(key), hint)
        predicates.check_columns(node, shape, report)
        microbatch.check_columns(node, shape, report)
        if config.lookback and (kind := {fold(name): kind for name, kind in shape}.get(fold(config.watermark))):
            is_duration = config.lookback.startswith("INTERVAL")
            if not (column_rules.MOMENT_TYPE if is_duration else _NUMBER).fullmatch(kind):
                message = f"`lookback` is {'a duration' if is_duration else 'a number'}, but the watermark is {kind}"
                hint = "use a duration such as '6 hours' with a date or a timestamp, and a number with a number"
                report.error("bad_incremental", message, settings.place_of("lookback"), hint)

    def check_query(self, node: Node, role: str, columns: storage.Shape, report: Report) -> None:
        wanted = {"delta_keys_sql": len(node.step.incremental.unique_key), "loads_sql": 1}.get(role)
        if wanted and len(columns) != wanted:
            message = f"`{role}` gives {len(columns)} columns, not {wanted}"
            report.error("bad_incremental", message, node.statements[role].place, _QUERIES[role])

    def check_history(self, node: Node, table: Table, stored: Shape, shape: Shape, report: Report) -> None:
        change = column_rules.ColumnChange.between(stored, shape)
        if refused := set(map(fold, change.refused(node.step.incremental))):
            names = ", ".join(dict.fromkeys(fold(name) for name, _ in (*stored, *shape) if fold(name) in refused))
            message = f"{node.name} will fail on the rows in {table}, whose columns differ: {names}"
            first = "remove `full_refresh: false`, and " if node.step.incremental.keep_history else ""
            otherwise = "to keep its rows, set `on_schema_change: sync_all_columns`"
            hint = f"{first}build it with `--full-refresh --select {node.name}`; {otherwise}"
            if change.added and change.removed:
                hint = f"if a column was renamed, set `renamed_from` on it. Otherwise {hint}"
            report.warn("columns_changed", message, node.settings.place, hint)


def _add_batch(draft: Draft) -> bool:
    """Renders the model with is_incremental() true, and returns whether it then narrows its own rows."""
    node, body = draft.node, draft.declared.body
    if node.kind.foreign_language or not isinstance(body, Template):
        return draft.asks_if_incremental or not body
    if draft.asks_if_incremental:
        batch = sql_body.rendered(draft, incremental=True)
        full = node.statements.get(BODY)
        if not full or batch.rendering.sql != full.text or batch.cause or (full.planned and full.planned.cause):
            node.add("incremental", ("incremental", "sql"), batch, draft.declared.text)
    # A model that fails to render gets the benefit of the doubt.
    return "incremental" in node.statements or node.report.failed


def _settle(draft: Draft) -> Incremental:
    """Chooses the strategy, and refuses each mix of settings that would lose or double rows."""
    settings, report = draft.node.settings, draft.node.report
    given, chosen = {key for key, value in settings.given.items() if value}, settings.get("incremental_strategy")
    name = (_strategy(chosen).stand_in(given, draft.conventions) or chosen) if chosen else _default_strategy(given)
    # A hook may delete the rows that the batch gives again.
    is_narrowed = draft.node.filters_itself or bool(draft.node.settings.hooks.get(PRE_HOOK))
    if refusal := _refusal(name, given) or _strategy(name).refusal(name, given, is_narrowed):
        place = settings.places.get(refusal.key) or settings.place_of("materialized")
        report.error("bad_incremental", refusal.message, place, refusal.hint)
    config = Incremental(
        strategy=_STRATEGIES[name],
        unique_key=settings.get("unique_key") if _strategy(name).key else (),
        partition_key=settings.get("partition_key"),
        watermark=settings.get("watermark"),
        lookback=_lookback(settings.get("lookback", "")),
        load_key=settings.get("load_key"),
    )
    for key in given.intersection(_MERGE_COLUMNS):
        if _strategy(name).updates_columns and (chosen or not draft.conventions.merges_only_by_name):
            getattr(config, key).extend(settings.get(key))
        elif draft.conventions.merges_only_by_name:
            message = f"`{key}` has no effect here, as in dbt"
            report.warn("idle_field", message, settings.place_of(key), "set `incremental_strategy: merge`")
    _strategy(name).complete(draft, config)
    return config


def _strategy(name: str) -> StrategyRules:
    return importlib.import_module(f"{__name__}.{name}").Rules()  # type: ignore[no-any-return]


def _default_strategy(given: set[str]) -> str:
    if "watermark" in given or "delta_keys_sql" in given:
        return "delete_insert"
    return "merge" if "unique_key" in given else "append"


def _refusal(strategy: str, given: set[str]) -> Refusal | None:
    if len(both := [key for key in _BATCH_FIELDS if key in given]) > 1:
        return Refusal(both[1], f"`{both[0]}` and `{both[1]}` both say which rows are new", "keep one of them")
    for key, needed in _NEEDS.items():
        if key in given and needed not in given and not (key == "lookback" and _strategy(strategy).runs_in_batches):
            return Refusal(key, f"`{key}` needs `{needed}`", f"set `{needed}`, or remove `{key}`")
    if "delta_keys_sql" in given and not _strategy(strategy).takes_delta_keys:
        return Refusal("incremental_strategy", f"`delta_keys_sql` does not work with {strategy}", "use delete_insert")
    return None


def _lookback(written: str) -> str:
    """Returns the SQL literal for a number or a duration."""
    if not written or written.replace(".", "").isdigit():
        return written
    if (seconds := values.duration(written)).is_integer():
        return f"INTERVAL {int(seconds)} SECOND"
    return f"INTERVAL '{round(seconds * 1e6)} microseconds'"
