"""What keeps the lake quick when it has many tables and columns."""


def test_wide_tables_are_spread_over_several_commits_unless_the_run_is_atomic(mill):
    columns = ", ".join(f"0 as c{number}" for number in range(500))
    header = "{{ config(materialized='table') }} select"
    mill.write({"m0.sql": f"{header} 0 as depth, {columns}"})
    mill.write({f"m{n}.sql": f"{header} * replace (depth + 1 as depth) from m{n - 1}" for n in range(1, 10)})
    for options, commits in (((), 2), (("--force", "--atomic"), 1)):
        assert len({step["lake_snapshot"] for step in mill.build(*options).values()}) == commits
        assert mill.query(f"select depth from {mill.schema}.m9") == [(9,)]


def test_the_metadata_that_each_scan_looks_up_has_indexes(mill):
    mill.query("select 1")
    listing = "select tablename::text from pg_indexes where indexdef like ''%btree (table_id%''"
    indexed = mill.lake().execute(f"from postgres_query('__ducklake_metadata_lake', '{listing}')").fetchall()
    assert {("ducklake_data_file",), ("ducklake_file_column_stats",), ("ducklake_table_column_stats",)} <= set(indexed)
