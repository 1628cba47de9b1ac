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


def test_a_small_table_that_many_steps_read_is_read_from_memory_and_gives_the_same_rows(mill):
    lake, raw = mill.lake(), f"raw_{mill.schema}"
    lake.execute(f"create schema {raw}; create table {raw}.t as select range id from range(4)")
    lake.execute(f"delete from {raw}.t where id = 0")
    queries = {
        **{f"a{n}": f"select sum(id)::int + {n} as total from {raw}.t" for n in range(4)},
        "b_unaliased": f"\n  select 'é🦆' as duck, t.id from lake.{raw}.t join {raw}.t as u on t.id = u.id + 1",
        "c_through_views": "select v.id from outer_view v join {{ ref('inner_view') }} using (id)",
        "d_hidden_column": f"select rowid as place from {raw}.t",
        "e_named_by_its_text": f"select (select max(id) from {raw}.t)",
        "f_long_name": f"select {raw}.t.id from {raw}.t",
        "g_listing": "select count(*) from information_schema.tables where table_catalog = 'temp'",
    }
    table = "{{ config(materialized='table') }}"
    mill.write({f"{name}.sql": f"{table} {sql}" for name, sql in queries.items()})
    mill.write({"g_listing.sql": f"{table} {queries['g_listing']} -- depends_on: {{{{ ref('c_through_views') }}}}"})
    inner = f"-- @model: {{tests: {{id: [unique]}}, depends_on: a3}}\nselect id from {raw}.t where id > 1"
    mill.write({"inner_view.sql": inner, "outer_view.sql": "from inner_view where id < 3"})
    mill.build()

    steps = mill.json("show", mill.last_run["id"], "--sql")["run"]["steps"]
    assert [each["model"] for each in steps if 3 in (x.get("rows") for x in each["statements"][:-1])] == ["a3"]
    lake.execute(f"use lake.{mill.schema}")
    for name, sql in queries.items():
        stored, fresh = lake.sql(f"from {name}"), lake.sql(sql.replace("{{ ref('inner_view') }}", "inner_view"))
        assert (stored.columns, sorted(stored.fetchall())) == (fresh.columns, sorted(fresh.fetchall())), name

    lake.execute(f"insert into {raw}.t values (2)")
    assert mill.build(exit=1)["inner_view"]["cause"].startswith("test unique")
    assert mill.query(f"from {mill.schema}.a3") == [(11,)]
