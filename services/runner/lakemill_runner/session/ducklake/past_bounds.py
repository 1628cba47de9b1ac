"""Keeps today's bounds of a table's columns from being applied to its past.

A rewrite of files with deleted rows narrows those bounds, and DuckLake gives them to DuckDB for any lake snapshot. An
older row that lies outside them is then filtered out, or gets another value in a join or a GROUP BY.
"""

import re

from lakemill_common.lake import Lake

# Without it, no plan depends on those bounds.
BELIEVING_OPTIMIZER = "statistics_propagation"
# It means the same to Python and to Postgres.
_READS_PAST = r"(version|timestamp)\s*=>|table_changes"


def reads_past(sql: str) -> bool:
    return bool(re.search(_READS_PAST, sql.lower()))


def some_definition_reads_past(lake: Lake) -> bool:
    """A statement may then do so too, without a word of it in its own text."""
    definitions = (
        "select sql from ducklake_view where end_snapshot is null union all select sql from ducklake_macro_impl"
    )
    # Every transaction asks this, and LIKE is far quicker than the pattern.
    reads = f"case when sql like '%=>%' or sql like '%table_changes%' then sql ~* '{_READS_PAST}' end"
    return bool(lake.metadata(f"select 1 from ({definitions}) d where {reads} limit 1"))
