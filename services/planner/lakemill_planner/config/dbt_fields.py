"""Lists dbt's settings that Lakemill lacks. One that would change rows is an error, and any other is let through."""

import re
from typing import Any

from lakemill_planner.problems import unsupported

PACKAGE_HINT = "write a macro of your own under macros/, and call that"
# The settings whose value may be a mapping.
MAPPINGS = (
    "persist_docs",
    "quoting",
    "grants",
    "docs",
    "labels",
    "pre_hook",
    "post_hook",
    "snapshot_meta_column_names",
)

COSMETIC = frozenset(
    {"docs", "persist_docs", "group", "access", "quoting", "quote_columns", "labels", "grants", "indexes"}
    | {"packages", "concurrent_batches", "on_configuration_change", "static_analysis", "freshness", "fast"}
)
# What a template reads of a setting that nothing has set.
DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("alias", "schema", "database", "group", "unique_key", "incremental_strategy", "full_refresh")),
    **dict.fromkeys(("event_time", "batch_size", "begin", "concurrent_batches")),
    **{name: {} for name in ("grants", "persist_docs", "quoting", "column_types")},
    **{name: [] for name in ("packages", "pre_hook", "post_hook")},
    "on_schema_change": "ignore",
    "on_configuration_change": "apply",
    "access": "protected",
    "lookback": 1,
    "docs": {"show": True, "node_color": None},
    "contract": {"enforced": False, "alias_types": True},
}
# Other warehouses' hints on storage, which dbt-duckdb ignores too.
STORAGE_HINTS = frozenset({"sort", "sort_type", "dist", "bind", "transient", "cluster_by", "partition_by", "unlogged"})
_UNSUPPORTED = {
    **dict.fromkeys(
        ("merge_clauses", "merge_update_condition", "merge_insert_condition", "merge_on_using_columns"),
        "filter the batch under is_incremental() instead",
    ),
    **dict.fromkeys(("merge_update_set_expressions", "merge_returning_columns"), "compute the values in the model"),
    "glue_register": "register the exported files in Glue with a crawler",
    "plugin": "load the data with `lakemill load` instead",
}
_SPELLINGS = {
    ("incremental_strategy", "delete+insert"): "delete_insert",
    ("incremental_strategy", "default"): None,
    ("materialized", "seed"): "table",
}
_UNSUPPORTED_VALUES = {
    ("materialized", "materialized_view"): "use `table`",
    ("materialized", "table_function"): "use a view or a macro",
}

# dbt calls these by itself, so a project that defines one changes what is written or tested.
BUILDING_MACRO = re.compile(
    r"(default__|duckdb__)?(get_incremental_(default|append|merge|delete_insert)_sql|get_(delete_insert_)?merge_sql"
    r"|snapshot_(get_time|hash_arguments|merge_sql|staging_table|(timestamp|check)_strategy)|build_snapshot_table"
    r"|create_(table|view)_as|get_create_(table|view)_as_sql|create_csv_table|load_csv_rows|get_where_subquery)"
    r"|(default|duckdb)__test_(unique|not_null|accepted_values|relationships)"
)


def translated(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if hint := _UNSUPPORTED_VALUES.get((key, value)):
        raise unsupported(f"`{key}: {value}`", hint)
    return _SPELLINGS.get((key, value), value)


def refuse_unsupported(key: str, value: Any) -> None:
    if value and (hint := _UNSUPPORTED.get(key.replace("-", "_"))):
        raise unsupported(f"`{key}`", hint)
