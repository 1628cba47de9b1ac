"""What Lakemill sets in a lake, new or old, so that it is quick and gives right rows to every client."""

import contextlib

import duckdb

from lakemill_common.lake import Lake
from lakemill_common.lake_settings import ALIAS
from lakemill_runner.session.ducklake import compaction, float_bounds, history

_INDEXES = {
    "ducklake_column": "table_id, column_id",
    "ducklake_data_file": "table_id",
    "ducklake_delete_file": "table_id",
    "ducklake_file_column_stats": "table_id, column_id",
    "ducklake_table_stats": "table_id",
    "ducklake_table_column_stats": "table_id",
}


def prepare(lake: Lake) -> None:
    """Does nothing but look, once the lake is prepared."""
    options = dict(lake.metadata("select key, value from ducklake_metadata where scope is null"))
    if "parquet_version" not in options:
        lake.connection.execute(f"CALL {ALIAS}.set_option('parquet_version', 2)")  # A quarter faster on TPC-H.
    _add_indexes(lake)
    float_bounds.withhold(lake)
    history.prepare(lake)
    if options.get("data_inlining_row_limit") != "0":
        _stop_inlining(lake)


def _add_indexes(lake: Lake) -> None:
    """Without them, each read of a table takes time in proportion to the whole lake."""
    # Even with IF NOT EXISTS, Postgres would wait for the writers of the table.
    present = {name for (name,) in lake.metadata("select indexname::text from pg_indexes")}
    for table, columns in _INDEXES.items():
        if (name := f"{table}_lakemill") not in present:
            # Another session may be ahead of us, or another role may own the lake. It works without them.
            with contextlib.suppress(duckdb.Error):
                lake.change_metadata(f"create index {name} on {table} ({columns})")


def _stop_inlining(lake: Lake) -> None:
    """DuckLake sees no conflict between a compaction and an inlined delete, so the deleted row would come back.

    An option of the lake binds every client that attaches it, where an option of ATTACH binds only one.
    """
    lake.connection.execute(f"CALL {ALIAS}.set_option('data_inlining_row_limit', 0)")
    for table in compaction.with_inlined_rows(lake):
        # The next upkeep tries again, and reports a table that cannot be read.
        with contextlib.suppress(duckdb.Error):
            lake.connection.execute(compaction.flush_sql(table))
