"""Where a table could differ from a full rebuild in silence, it is exact or the step is refused."""

import pytest

BY_LOAD = "materialized='incremental', unique_key='id', load_key='load', loads_sql='from {s}.finished'"


def finish_the_older_load_last(mill, settings, clause=""):
    s, lake = mill.schema, mill.lake()
    lake.execute(f"""create schema {s}; create table {s}.finished as select 'L2' as load;
        create table {s}.raw as from (values (1, 'old', 'L1'), (2, 'only', 'L1'), (1, 'new', 'L2')) t(id, v, load)""")
    mill.write({"m.sql": f"{{{{ config({BY_LOAD.format(s=s)}, {settings}) }}}} from {s}.raw {clause}"})
    mill.build()
    lake.execute(f"insert into {s}.finished values ('L1')")


@pytest.mark.parametrize(
    "settings",
    ["", "incremental_strategy='delete_insert'", "incremental_strategy='insert_overwrite', partition_key='v'"],
)
def test_a_load_does_not_replace_a_row_that_the_model_still_gives(mill, settings):
    finish_the_older_load_last(mill, settings)
    assert "unique_key (id) is not unique" in str(mill.build(exit=1)["m"])
    assert mill.query(f"select id, v from {mill.schema}.m") == [(1, "new")]


@pytest.mark.parametrize(("order", "kept"), [("desc", "new"), ("asc", "old")])
def test_a_model_that_picks_a_row_for_each_key_takes_loads_in_any_order(mill, order, kept):
    finish_the_older_load_last(mill, "", f"qualify row_number() over (partition by id order by load {order}) = 1")
    mill.build()
    assert mill.query(f"select id, v from {mill.schema}.m order by id") == [(1, kept), (2, "only")]


def test_an_enum_is_no_watermark(mill):
    query = "select 1 as id, 'y'::enum('z', 'y', 'x') as stage"
    header = "@model: {materialized: incremental, unique_key: id, watermark: stage}"
    mill.write({"m.sql": f"-- {header}\n{query}"})
    assert "is an ENUM" in mill.cli("plan", exit=2).stderr
    mill.write({"m.sql": None, "m.py": f"# {header}\ndef model(ctx, session):\n    return session.sql({query!r})"})
    assert "is an ENUM" in str(mill.build(exit=1)["m"])


def test_a_macro_that_takes_the_name_of_a_built_in_function_is_a_change(mill):
    mill.write({"m.sql": "{{ config(materialized='table') }} select to_base(5, 2) as v"})
    lake, values = mill.lake(), []
    macro = "create or replace macro main.to_base(n, radix) as "
    for change in ("select 1", macro + "'mine'", macro + "'other'", "drop macro main.to_base"):
        lake.execute(change)
        mill.build()
        values += mill.query(f"from {mill.schema}.m")
    assert values == [("101",), ("mine",), ("other",), ("101",)]
    assert mill.build()["m"]["state"] == "unchanged"


def test_plan_and_ci_warn_of_columns_that_would_fail_in_production(mill):
    model = "{{{{ config(materialized='incremental', unique_key='id', on_schema_change='{}') }}}} select 1 as id, {}"
    kept = "sum(2) as n, 'a'::enum('a') as e, [{'k': now()}] as s, '1'::json as j"
    mill.write({"m.sql": model.format("fail", kept)})
    mill.build()
    assert "columns differ" not in mill.cli("plan").stderr
    mill.write({"m.sql": model.format("fail", kept + ", 3 as extra")})
    for command in ("plan", "ci"):
        done = mill.cli(command, exit=int(command == "ci"))
        assert "columns differ: extra" in " ".join((done.stdout + done.stderr).split())
    mill.write({"m.sql": model.format("append_new_columns", kept + ", 3 as extra")})
    assert "columns differ" not in mill.cli("plan").stderr


def test_a_column_cannot_take_a_name_of_the_lakes_own(mill):
    mill.write({"m.sql": "{{ config(materialized='table') }} select 1 as _ducklake_internal_row_id"})
    assert "rename it" in mill.cli("plan", exit=2).stderr
    mill.write({"t.csv": "_DuckLake_internal_snapshot_id\n1\n"})
    assert "rename it" in mill.cli("load", "t.csv", "--table", f"{mill.schema}.t", exit=2).stderr


def test_a_missing_table_is_not_mistaken_for_a_system_table(mill):
    for name in ("conversion", "sqlite_mister", "tables"):
        error = mill.cli("query", f"from main.{name}", exit=2).stderr
        assert "does not exist" in error
        assert not any(word in error for word in ("pg_", "sqlite_master", "information_schema", "__ducklake"))


@pytest.mark.parametrize(
    ("later", "outcome"),
    [
        ("9007199254740993 as n, 1 as note", [(1, 9007199254740993, 1)]),
        ("1.5::double as n, to_microseconds(1) as note", "finer than a millisecond"),
        ("1.5::double as n, 1 as fixed", "two columns are named"),
    ],
)
def test_a_source_whose_columns_changed_since_the_plan_is_still_stored_exactly(mill, later, outcome):
    lake, source = mill.lake(), f"in_{mill.schema}.source"
    lake.execute(f"create schema in_{mill.schema}; create view {source} as select 1.5::double as n, 1 as note")
    sql = f"select 1 as fixed, * replace (sum(n) over () as n) from {source}"
    mill.write({"total.sql": f"-- @model: {{materialized: table}}\n{sql}"})
    mill.build()
    lake.execute(f"create or replace view {source} as select {later}")
    is_refused = isinstance(outcome, str)
    [step] = mill.json("run", mill.name, "--wait", exit=int(is_refused))["run"]["steps"]
    assert not is_refused or outcome in step["error"]
    assert mill.query(f"from {mill.schema}.total") == ([(1, 1.5, 1)] if is_refused else outcome)


def test_a_tables_past_is_read_whole_after_upkeep_has_narrowed_its_bounds(mill):
    lake, source = mill.lake(), f"{mill.schema}.t"
    lake.execute(f"create schema {mill.schema}; create table {source} as select range * 1000 id from range(10)")
    lake.execute(f"alter table {source} add unread integer")
    [(before,)] = lake.sql("from ducklake_current_snapshot('lake')").fetchall()
    past = f"select id from {source} at (version => {before})"
    mill.write({"copy.sql": "-- @model: {materialized: table, refresh_mode: incremental}\nselect id from t"})
    mill.build()
    # A delete in two steps has the refresh compare the table with its past.
    lake.execute(f"insert into {source} values (1, 1), (2, 2), (3, 3)")
    lake.execute(f"begin; delete from {source} where id = 1; delete from {source} where id <> 9000; commit")
    lake.execute(f"insert into {source} values (9001, 0)")
    lake.execute(f"call ducklake_rewrite_data_files('lake', 't', schema => '{mill.schema}', delete_threshold => 0.1)")

    assert mill.query(f"from ({past}) where id = 0") == [(0,)]
    table = "{{ config(materialized='table') }}"
    mill.write({"was.sql": past, "direct.sql": f"{table} from ({past}) where id = 0"})
    mill.write({"through.sql": f"{table} from was where id = 0"})
    steps = mill.build()
    assert (steps["copy"]["refresh"]["way"], steps["copy"]["notes"]) == ("replace", [])
    assert mill.query(f"from {mill.schema}.copy order by id") == [(9000,), (9001,)]
    for name in ("was", "direct", "through"):
        assert mill.query(f"from {mill.schema}.{name} where id = 0") == [(0,)], name
    lake.execute(f"drop view {mill.schema}.was")
