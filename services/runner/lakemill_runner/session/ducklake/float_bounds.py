"""Keeps the statistics of FLOAT and DOUBLE columns from hiding rows.

DuckLake skips a file by the lowest and highest value of a column. For floats that goes wrong in two ways: the bounds
leave NaN out, and they are compared with a constant that has been printed and read back, which can change its last bit.
"""

import contextlib
import re

import duckdb

from lakemill.tables import identifier, literal
from lakemill_common.lake import Lake
from lakemill_common.storage import shape_of
from lakemill_runner.session.ducklake.adopted_files import IN_OWN_FOLDER

# Without these, no filter reaches a Parquet file's own statistics.
SKIPPING_OPTIMIZERS = ("filter_pushdown", "join_filter_pushdown", "top_n", "row_group_pruner")

_IS_FLOAT = """exists (
    select from ducklake_column c
    where (c.table_id, c.column_id) = ({0}.table_id, {0}.column_id) and column_type in ('float32', 'float64')
)"""
# A trigger, so that it also covers what other clients write. `contains_nan` goes too: DuckLake would otherwise take a
# file without bounds for one of NULLs when it works out the table's bounds again.
_WITHHOLD = f"""
select pg_advisory_xact_lock(hashtext('lakemill_float_bounds'));
create table if not exists lakemill_registered_files (data_file_id bigint primary key, has_nan boolean not null);
create or replace function lakemill_float_bounds() returns trigger language plpgsql set search_path from current as $$
begin
    if {_IS_FLOAT.format("new")} then
        select null, null, null into new.min_value, new.max_value, new.contains_nan;
    end if;
    return new;
end $$;
create or replace trigger lakemill_float_bounds before insert on ducklake_file_column_stats for each row
    when (new.contains_nan is not null or new.min_value ~ '^-?([0-9]+[.e]|inf|nan)')
    execute function lakemill_float_bounds();
update ducklake_file_column_stats s set min_value = null, max_value = null, contains_nan = null
    where {_IS_FLOAT.format("s")};
"""
# Only a file that `ducklake_add_data_files` registered has a mapping. Adopted files have no bounds that hide NaN,
# and nor have links to DuckLake's own.
_SUSPECT_FILES = f"""
select data_file_id, has_nan
from ducklake_data_file left join lakemill_registered_files using (data_file_id)
where mapping_id is not null and end_snapshot is null and has_nan is not false and '/' || path !~ '{IN_OWN_FOLDER}'
and '/' || path !~ '/ducklake-[^/]*$'
and table_id in (select table_id from ducklake_column where column_type in ('float32', 'float64'))
"""
_PATH = """
select case
    when not f.path_is_relative then f.path
    when not t.path_is_relative then t.path || f.path
    when not s.path_is_relative then s.path || t.path || f.path
    else (select value from ducklake_metadata where key = 'data_path') || s.path || t.path || f.path
end
from ducklake_data_file f join ducklake_table t using (table_id) join ducklake_schema s using (schema_id)
where data_file_id = {} limit 1
"""


def withhold(lake: Lake) -> None:
    """Makes the lake keep no bounds for float columns, in the files that it has and in all later ones."""
    if not lake.metadata(
        "select 1 from pg_trigger where (tgname, tgrelid) = "
        "('lakemill_float_bounds', 'ducklake_file_column_stats'::regclass)"
    ):
        lake.change_metadata(_WITHHOLD)


def some_file_hides_nan(lake: Lake) -> bool:
    """DuckDB writes no bounds into a Parquet file beside a NaN, but Arrow and others do, and DuckDB believes them.

    So each file that was registered with the lake is searched for NaN, once.
    """
    answers = []
    for file_id, has_nan in lake.metadata(_SUSPECT_FILES):
        if has_nan is None:
            # A file that cannot be read gives no wrong row: it fails those who read its table.
            with contextlib.suppress(duckdb.Error):
                has_nan = _holds_nan(lake, lake.metadata(_PATH.format(file_id))[0][0])
                lake.change_metadata(
                    f"insert into lakemill_registered_files values ({file_id}, {has_nan}) on conflict do nothing"
                )
        answers.append(has_nan)
    return any(answers)


def _holds_nan(lake: Lake, path: str) -> bool:
    rows = f"FROM read_parquet({literal(path)}, hive_partitioning = false)"
    # An error on the session's own connection would abort its transaction.
    with lake.connection.cursor() as cursor:
        floats = [(identifier(n), kind) for n, kind in shape_of(cursor, rows) if re.search("FLOAT|DOUBLE", str(kind))]
        nan = " OR ".join(
            f"isnan({column})" if kind.id in ("float", "double") else f"contains({column}::VARCHAR, 'nan')"
            for column, kind in floats
        )
        return bool(nan and cursor.execute(f"SELECT 1 {rows} WHERE {nan} LIMIT 1").fetchall())
