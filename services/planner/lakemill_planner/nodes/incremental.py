"""Settles a model's strategy, and refuses each mix of settings that would lose or double rows."""

from lakemill.v1.step_pb2 import Incremental, SchemaChange, Strategy
from lakemill_planner.config import values
from lakemill_planner.config.fields import Settings
from lakemill_planner.problems import Report

# Each says which rows are new.
_DRIVERS = ("watermark", "delta_keys_sql", "load_key")
_NEEDS = {"lookback": "watermark", "loads_sql": "load_key", "delta_keys_sql": "unique_key"}


def settle(settings: Settings, report: Report, *, filters_itself: bool, dbt: bool) -> Incremental:
    strategy = _strategy(settings, dbt)
    if refusal := _refusal(settings, strategy, filters_itself):
        key, message, hint = refusal
        report.error("bad_incremental", message, settings.places.get(key) or settings.place_of("materialized"), hint)
    # With no strategy named, dbt replaces whole rows, whatever columns a merge would keep.
    merges = (settings.get("incremental_strategy") if dbt else strategy) == "merge"
    for key in ("merge_update_columns", "merge_exclude_columns") if dbt and not merges else ():
        if settings.get(key):
            message = f"`{key}` has no effect here, as in dbt"
            report.warn("idle_field", message, settings.place_of(key), "set `incremental_strategy: merge`")
    return Incremental(
        strategy=Strategy.Value(f"STRATEGY_{strategy.upper()}"),
        unique_key=() if strategy == "append" else settings.get("unique_key", ()),
        partition_key=settings.get("partition_key", ()),
        watermark=settings.get("watermark", ""),
        lookback=_lookback(settings.get("lookback", "")),
        load_key=settings.get("load_key", ""),
        on_schema_change=SchemaChange.Value(f"SCHEMA_CHANGE_{settings.get('on_schema_change', 'fail').upper()}"),
        keep_history=settings.get("full_refresh") is False,
        merge_update_columns=settings.get("merge_update_columns", ()) if merges else (),
        merge_exclude_columns=settings.get("merge_exclude_columns", ()) if merges else (),
    )


def fingerprint(incremental: Incremental) -> bytes:
    deciding = Incremental()
    deciding.CopyFrom(incremental)
    deciding.ClearField("on_schema_change")
    deciding.ClearField("keep_history")
    return deciding.SerializeToString()


def note_idle_fields(settings: Settings, report: Report) -> None:
    for key in _DRIVERS:
        if key in settings.given and settings.place_of(key).path == settings.place.path:
            message = f"`{key}` has no effect on a {settings.get('materialized')}"
            report.warn("idle_field", message, settings.place_of(key), "set `materialized: incremental`")


def _strategy(settings: Settings, dbt: bool) -> str:
    has_key, chosen = bool(settings.get("unique_key")), settings.get("incremental_strategy")
    if dbt and chosen == "delete_insert" and not has_key and not settings.get("watermark"):
        return "append"  # With no key, dbt deletes nothing.
    if chosen:
        return str(chosen)
    if settings.get("watermark") or settings.get("delta_keys_sql"):
        return "delete_insert"
    return "merge" if has_key else "append"


def _refusal(settings: Settings, strategy: str, filters_itself: bool) -> tuple[str, str, str] | None:
    """The field to blame, the message and the hint."""
    given = {key for key, value in settings.given.items() if value}
    drivers = [key for key in _DRIVERS if key in given]
    if len(drivers) > 1:
        return drivers[1], f"`{drivers[0]}` and `{drivers[1]}` both say which rows are new", "keep one of them"
    for key, needed in _NEEDS.items():
        if key in given and needed not in given:
            return key, f"`{key}` needs `{needed}`", f"set `{needed}`, or remove `{key}`"
    if "delta_keys_sql" in given and strategy != "delete_insert":
        return "incremental_strategy", f"`delta_keys_sql` does not work with {strategy}", "use delete_insert"
    if strategy == "append":
        return _append_refusal(given, filters_itself)
    needed = "partition_key" if strategy == "insert_overwrite" else "unique_key"
    if needed not in given:
        hint = "name the columns that tell which rows to replace"
        return "incremental_strategy", f"{strategy} needs `{needed}`", hint
    if "partition_key" in given and strategy != "insert_overwrite":
        return (
            "partition_key",
            f"{strategy} does not use `partition_key`",
            "set `incremental_strategy: insert_overwrite`, or remove it",
        )
    if {"merge_update_columns", "merge_exclude_columns"} <= given:
        return (
            "merge_exclude_columns",
            "`merge_update_columns` and `merge_exclude_columns` exclude each other",
            "keep one",
        )
    return None


def _append_refusal(given: set[str], filters_itself: bool) -> tuple[str, str, str] | None:
    if "watermark" in given:
        hint = "set `unique_key` and use delete_insert, or go by `load_key`"
        return "watermark", "append by a watermark would lose or double the rows that tie on it", hint
    if "partition_key" in given:
        return (
            "partition_key",
            "append does not use `partition_key`",
            "set `incremental_strategy: insert_overwrite`, or remove it",
        )
    if not filters_itself and "load_key" not in given:
        hint = "filter it under is_incremental(), or set `unique_key` or `load_key`"
        return "incremental_strategy", "append would add the whole output again on every run", hint
    return None


def _lookback(written: str) -> str:
    if not written or written.replace(".", "").isdigit():
        return written
    seconds = values.duration(written)
    return (
        f"INTERVAL {int(seconds)} SECOND" if seconds.is_integer() else f"INTERVAL '{round(seconds * 1e6)} microseconds'"
    )
