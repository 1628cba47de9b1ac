"""This module keeps Lakemill's own tables out of what SHOW, `information_schema` and the like list."""

import re

from lakemill.tables import RESERVED_PREFIX

_LISTING = re.compile(r"^\W*desc\b|\b(show|describe|information_schema|duckdb_)", re.IGNORECASE)

# DuckLake cannot hide a schema. But every listing calls these functions, and finds a temporary macro first.
HIDING_SQL = tuple(
    f"CREATE OR REPLACE TEMP MACRO duckdb_{things}() AS TABLE FROM system.main.duckdb_{things}() "
    f"WHERE schema_name <> '{RESERVED_PREFIX}' AND NOT starts_with(database_name, '__ducklake_metadata')"
    for things in ("schemas", "tables", "columns")
)


def may_list(sql: str) -> bool:
    return _LISTING.search(sql) is not None
