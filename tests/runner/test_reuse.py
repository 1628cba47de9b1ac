"""Tables that are copied by their files, and tables that a new column upstream leaves as they are."""

from pathlib import Path

import pytest

from lakemill_common.lake_settings import ALIAS

TABLE = "{{ config(materialized='table') }} "
WIDE = "select i as id, md5(i::text) as word, if(i = 7, 'nan'::double, i) as x from range({}) t(i)"
# What each reads of `base`, and whether a column called `extra` changes that.
READERS = {
    "named": ("select id, v from {{ ref('base') }}", False),
    "counted": ("select count(*) as n from {{ ref('base') }}", False),
    "behind_view": ("select sum(v) as v from {{ ref('passed_on') }}", False),
    "behind_table": ("select max(v) as v from {{ ref('star') }}", False),
    "in_cte": ("with b as (select * from {{ ref('base') }}) select b.id from b join b c using (v)", False),
    "pattern": ("select columns('^i') from {{ ref('base') }}", False),
    "grandchild": ("from {{ ref('named') }}", False),
    "star": ("from {{ ref('passed_on') }}", True),
    "all_columns": ("select greatest(*columns(*)) as v from {{ ref('base') }}", True),
    "natural_join": ("select count(*) as n from {{ ref('base') }} natural join (select 1 as id, 0 as extra)", True),
    "whole_row": ("select b::text as v from {{ ref('base') }} b", True),
    "deduplicated": ("select count(*) as n from (select distinct * exclude id from {{ ref('base') }})", True),
    "captured": ("select (select max(id + extra) from {{ ref('base') }}) as v from (select 0 as extra)", True),
}


def rows_of(mill, names, prefix=""):
    lake = mill.lake()
    return {name: sorted(lake.sql(f"from {prefix}{mill.schema}.{name}").fetchall()) for name in names}


@pytest.mark.parametrize("kind", ["table", "view"])
def test_a_new_column_rebuilds_only_the_models_that_read_it(mill, kind):
    def base(more, *options):
        rows = "from (values (1, 5), (2, 5)) t(id, v)"
        mill.write({"base.sql": f"{{{{ config(materialized='{kind}') }}}} select {more} {rows}"})
        return mill.build(*options)

    mill.write({f"{name}.sql": TABLE + sql for name, (sql, _) in READERS.items()})
    mill.write({"passed_on.sql": "from {{ ref('base') }}"})
    base("id, v")
    steps, kept = base("id, id + 10 as extra, v"), rows_of(mill, READERS)
    assert {name: steps[name]["state"] == "built" for name in READERS} == {n: x for n, (_, x) in READERS.items()}
    assert {step["state"] for step in mill.build().values()} == {"unchanged"}
    mill.build("--force")
    assert rows_of(mill, READERS) == kept

    # An environment copies production's tables of those, and production then leaves them alone.
    wider = "id, id + 10 as extra, v, 0 as spare"
    copied = {name for name, step in base(wider, "--env", "dev").items() if "copied from" in str(step["notes"])}
    assert copied >= {name for name, (_, reads_it) in READERS.items() if not reads_it}
    in_environment = rows_of(mill, READERS, f"{mill.name}__dev__")
    assert {name for name, step in base(wider).items() if step["state"] == "unchanged"} >= copied
    mill.build("--force")
    assert rows_of(mill, READERS) == in_environment

    # These add a column too, but the first also changes a value, and the second adds rows.
    wider = wider.replace(" v,", " v + 1 as v,") + ", 0 as other"
    base(wider, "--env", "dev", "--select", "behind_view")
    assert mill.query(f"from {mill.name}__dev__{mill.schema}.behind_view") == [(12,)]
    base(wider)
    assert mill.query(f"from {mill.schema}.named order by id") == [(1, 6), (2, 6)]
    base(wider + ", unnest([1, 2]) as twice")
    assert mill.query(f"from {mill.schema}.counted") == [(4,)]


def test_a_copy_by_files_outlives_its_original_and_takes_an_increment(mill):
    def files(schema):
        return lake.sql(f"select data_file from ducklake_list_files('{ALIAS}', 'big', schema => '{schema}')").fetchall()

    model, lake = "{{ config(materialized='incremental', unique_key='id') }} ", mill.lake()
    mill.write({"big.sql": model + WIDE.format(60_000)})
    mill.build("--env", "dev")
    [(original,)] = files(f"{mill.name}__dev__{mill.schema}")
    assert "copied" in mill.build()["big"]["reason"]
    [(copy,)] = files(mill.schema)
    assert copy != original
    assert Path(copy).samefile(original)

    mill.write({"big.sql": model + "select 0::bigint as id, 'new' as word, 0::double as x"})
    mill.build("--env", "dev")
    summary = "select count(*), count(*) filter (word = 'new'), (select count(*) from {0} where x > 1e9) from {0}"
    assert mill.query(summary.format(f"{mill.name}__dev__{mill.schema}.big")) == [(60_000, 1, 1)]

    # DuckLake's own clean-up deletes a dropped table's files, whoever else lists them.
    mill.cli("env", "drop", mill.name, "dev")
    lake.execute(f"call ducklake_expire_snapshots('{ALIAS}', older_than => now())")
    lake.execute(f"call ducklake_cleanup_old_files('{ALIAS}', cleanup_all => true)")
    assert not Path(original).exists()
    assert mill.query(summary.format(f"{mill.schema}.big")) == [(60_000, 0, 1)]

    mill.write({"big.sql": model + "select -1::bigint as id, 'new' as word, 0::double as x"})
    mill.build()
    mill.cli("maintain")
    assert len(files(mill.schema)) == 1
    assert mill.query(summary.format(f"{mill.schema}.big")) == [(60_001, 1, 1)]


def test_a_table_whose_history_has_expired_is_computed_again(mill):
    mill.write({"a.sql": TABLE + "select 1 as v"})
    mill.cli("ci")
    mill.lake().execute(f"call ducklake_expire_snapshots('{ALIAS}', older_than => now())")
    assert mill.build()["a"]["reason"] == "first build"
    assert mill.query(f"from {mill.schema}.a") == [(1,)]


def test_a_copy_finds_the_values_whose_bounds_a_registered_file_would_get_wrong(mill):
    mill.write({"a.sql": TABLE + "select encode(md5(i::text)) as b from range(60000) t(i)"})
    mill.cli("ci")
    assert "copied" in mill.build()["a"]["reason"]
    assert mill.query(f"select count(*) from {mill.schema}.a where b = encode(md5('1'))") == [(1,)]


def test_an_export_and_a_load_notice_a_text_that_has_the_hash_of_the_old_one(mill):
    old, new, lake = "order-03-item-00", "order-08-item-05", mill.lake()
    assert lake.sql(f"select hash('{old}') = hash('{new}')").fetchall() == [(True,)]
    lake.execute(f"create schema {mill.schema}; create table {mill.schema}.raw as select 1 as load, '{old}' as code")
    settings = "materialized='incremental', load_key='load', export='codes.csv'"
    mill.write({"codes.sql": f"{{{{ config({settings}) }}}} from {mill.schema}.raw"})
    mill.build()
    lake.execute(f"update {mill.schema}.raw set code = '{new}'")
    mill.build()
    assert (mill.dir / "codes.csv").read_text() == f"load,code\n1,{new}\n"


def test_a_reader_is_stored_in_order_once_its_input_has_one(mill):
    profile = f"p: {{target: t, outputs: {{t: {{type: duckdb, schema: {mill.schema}}}}}}}"
    mill.write({"lakemill.yml": None, "dbt_project.yml": f"{{name: {mill.name}, profile: p}}", "profiles.yml": profile})
    mill.write({"models/a.sql": TABLE + "from range(3) t(id)", "models/b.sql": TABLE + "select id from {{ ref('a') }}"})
    mill.build()
    mill.write({"models/a.sql": TABLE + "select id, 0 as x from range(3) t(id) order by id"})
    assert mill.build()["b"]["state"] == "built"
    mill.write({"models/a.sql": TABLE + "select id, 0 as x, 0 as y from range(3) t(id) order by id"})
    assert mill.build()["b"]["state"] == "unchanged"
    mill.write({"models/a.sql": TABLE + "select id, 0 as x, 0 as y, 0 as z from range(3) t(id) order by id desc"})
    mill.build()
    assert mill.query(f"from {mill.schema}.b limit 1") == [(2,)]
