"""Files and databases that models read from outside the lake."""

import shutil

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TABLE = "{{ config(materialized='table') }} "


def attach(mill, path, alias="legacy"):
    project = f"name: {mill.name}\ndefault_schema: {mill.schema}\nattach: [{{path: '{path}', alias: {alias}}}]\n"
    mill.write({"lakemill.yml": project})


def with_legacy_view(mill, word):
    with duckdb.connect(mill.dir / "legacy.duckdb") as legacy:
        legacy.execute(f"create table t as select '{word}' as word")
    attach(mill, "legacy.duckdb")
    mill.write({"v.sql": "from legacy.main.t", "outer.sql": "from {{ ref('v') }}"})
    mill.build()
    return mill


def test_a_parquet_file_is_never_read_with_the_footer_of_an_earlier_one(mill):
    s = mill.schema
    mill.write({"m.sql": TABLE + "select x, y from 'in.parquet'", "v.sql": "select x from 'in.parquet'"})
    for number, columns in enumerate(["xy", "yx"] * 2):
        pq.write_table(pa.table({name: [ord(name)] for name in columns}), mill.dir / "in.parquet")
        mill.cli("load", "in.parquet", "--table", f"{s}.t{number}")
        mill.build()
        found = mill.query(f"select t.x, t.y, m.x as mx, v.x as vx from {s}.t{number} t, {s}.m, {s}.v")
        assert found == [(ord("x"), ord("y"), ord("x"), ord("x"))]


@pytest.mark.parametrize("key", ["", ", unique_key: id"])
def test_a_corrected_file_is_loaded_again_and_a_moved_one_is_not(mill, key):
    header = f"-- @model: {{materialized: incremental, load_key: filename{key}}}\n"
    mill.write({"m.sql": header + "from read_csv('in/*.csv', filename=true)"})
    mill.write({"in/a.csv": "id,v\n1,1\n2,2\n", "in/b.csv": "id,v\n3,3\n4,4\n"})
    rows = f"select id, v from {mill.schema}.m order by id"
    mill.build()
    mill.write({"in/a.csv": "id,v\n1,9\n2,2\n", "in/b.csv": "id,v\n3,3\n"})
    mill.build()
    assert mill.query(rows) == [(1, 9), (2, 2), (3, 3)]
    mill.dir = shutil.move(mill.dir, mill.dir.with_name("moved"))
    assert mill.build("--adopt")["m"]["state"] == "unchanged"
    mill.write({"in/a.csv": "id,v\n2,8\n", "in/b.csv": None, "in/c.csv": "id,v\n5,5\n"})
    mill.build()
    assert mill.query(rows) == [(2, 8), (3, 3), (5, 5)]


def test_a_view_reads_its_own_projects_database(mill):
    north, south = with_legacy_view(mill, "north"), with_legacy_view(mill.another(), "south")
    for each, word in ((north, "north"), (south, "south")):
        assert mill.query(f"from {each.schema}.outer") == [(word,)]
    both = f"from {north.schema}.v union all from {south.schema}.v"
    assert "both attached as 'legacy'" in mill.cli("query", both, exit=2).stderr
    south.write({"theirs.sql": TABLE + f"from {north.schema}.outer", "both.sql": TABLE + both})
    assert "both attached as 'legacy'" in south.build(exit=1)["both"]["error"]
    assert mill.query(f"from {south.schema}.theirs") == [("north",)]


def test_models_read_postgres(mill, postgres):
    url = postgres.new_database()
    postgres.execute("create table customers as select 7 as id", url.partition("?")[0].rpartition("/")[2])
    attach(mill, url, "crm")
    mill.write({"t.sql": TABLE + "from crm.public.customers", "v.sql": "from crm.public.customers"})
    assert [warning["code"] for warning in mill.json("plan")["warnings"]] == []
    mill.build()
    assert mill.query(f"from {mill.schema}.t union all from {mill.schema}.v") == [(7,), (7,)]


def test_a_missing_database_fails_only_its_readers(mill):
    attach(mill, "gone.duckdb")
    mill.write({"reader.sql": TABLE + "from legacy.t", "other.sql": TABLE + "select 1 as n"})
    steps = mill.build(exit=1)
    assert (steps["reader"]["state"], steps["other"]["state"]) == ("failed", "built")
    assert "the database legacy cannot be opened" in steps["reader"]["error"]


@pytest.mark.parametrize("write", ["session.cursor().execute(sql)", "session.execute(sql + '; commit')"])
def test_python_cannot_write_to_the_lake(mill, write):
    s = mill.schema
    mill.lake().execute(f"create schema {s}; create table {s}.raw as select 1 as n")
    mill.write({"m.py": f"def model(ctx, session):\n    sql = 'delete from lake.{s}.raw'\n    return {write}"})
    assert "read-only" in mill.cli("ci", exit=1).stdout
    assert mill.query(f"from {s}.raw") == [(1,)]


def test_a_plan_sees_the_new_columns_of_a_file_behind_another_projects_view(mill):
    pq.write_table(pa.table({"x": [1]}), mill.dir / "in.parquet")
    mill.write({"v.sql": "from 'in.parquet'"})
    mill.build()
    reader = mill.another()
    reader.write({"m.sql": f"select y from {mill.schema}.v"})
    assert "does_not_bind" in reader.cli("plan", "--format", "json", exit=None).stdout
    pq.write_table(pa.table({"y": [1]}), mill.dir / "in.parquet")
    reader.cli("plan")
