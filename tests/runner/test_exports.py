"""What hooks export, and the extensions that read and write other formats."""

import json

from lakemill.v1.runs_pb2 import GetRunRequest
from lakemill.v1.runs_pb2_grpc import RunServiceStub


def model(sql, hook, **fields):
    fields = "".join(f", {name}={value!r}" for name, value in fields.items())
    return f"{{{{ config(post_hook={json.dumps(hook)}{fields}) }}}} {sql}"


def test_an_export_shows_only_committed_rows_and_stays_due_until_it_is_done(mill):
    out, lake = mill.dir / "out" / "ids.csv", mill.lake()
    lake.execute(f"create schema {mill.schema}; create table {mill.schema}.raw as select 1 as id")
    mill.write(
        {
            "ids.sql": model("from raw", "copy {{ this }} to 'out/ids.csv' (header)"),
            "ids.yml": "models: [{name: ids, columns: [{name: id, tests: [not_null]}]}]",
            "reader.sql": "{{ config(materialized='table', depends_on='ids') }} from 'out/ids.csv'",
            "out": "a file, where the folder should be",
        }
    )
    steps = mill.build(exit=1)
    assert (steps["ids"]["state"], steps["reader"]["state"]) == ("failed", "skipped")
    assert "stays due" in steps["ids"]["error"]
    assert mill.query(f"from {mill.schema}.ids") == [(1,)]

    mill.write({"out": None})
    assert mill.build()["ids"]["state"] == "unchanged"
    assert out.read_text() == "id\n1\n"
    assert mill.query(f"from {mill.schema}.reader") == [(1,)]
    first = out.stat().st_ino
    mill.build()
    assert out.stat().st_ino == first

    lake.execute(f"insert into {mill.schema}.raw values (null)")
    assert mill.build(exit=1)["ids"]["state"] == "failed"
    lake.execute(f"update {mill.schema}.raw set id = 2 where id is null")
    assert "since this is an environment" in str(mill.build("--env", "trial", "--full")["ids"]["notes"])
    assert out.stat().st_ino == first

    with out.open() as reading:
        mill.build()
        assert reading.read() == "id\n1\n"
    assert sorted(out.read_text().split()) == ["1", "2", "id"]
    assert [path.name for path in out.parent.iterdir()] == ["ids.csv"]


def test_a_replay_does_not_export_again_and_a_folder_loses_only_what_overwrite_says(mill):
    def parts(values, option):
        hook = f"copy {{{{ this }}}} to 'parts' (format csv, partition_by (k){option})"
        return {"a.sql": model(f"select unnest({values}) as k, 0 as v", hook, materialized="table")}

    mill.write({**parts([1, 2], ""), "b.sql": "{{ config(materialized='table') }} select error('no') as e from a"})
    mill.build(exit=1)
    run = RunServiceStub(mill.channel()).GetRun(GetRunRequest(run_id=mill.last_run["id"], include_sql=True)).run
    assert sum(each.sql.startswith("COPY") for step in run.steps for each in step.statements) == 1

    mill.write({"b.sql": None})
    for values, option, status, left in [
        ([3], "", 1, "12"),
        ([3], ", overwrite_or_ignore", 0, "123"),
        ([4], ", overwrite", 0, "4"),
    ]:
        mill.write(parts(values, option))
        mill.build(exit=status)
        assert sorted(path.parent.name for path in mill.dir.glob("parts/*/*.csv")) == [f"k={each}" for each in left]


def test_spatial_and_excel_serve_the_plan_the_run_and_queries(mill):
    exports = [
        "copy (select 'Oslo' as town, 3 as x) to 'towns.xlsx' (header true)",
        "copy {{ this }} to 'p.geojson' (format gdal, driver 'GeoJSON')",
    ]
    mill.write(
        {
            "lakemill.yml": f"name: {mill.name}\ndefault_schema: {mill.schema}\nextensions: [spatial]\n",
            "points.sql": model("select st_point(3, 4) as place", exports, materialized="table"),
            "far.sql": "select st_distance(place, st_point(0, 0)) as km from points",
        }
    )
    mill.build()
    mill.write(
        {
            "flat.sql": "{{ config(materialized='table') }} select st_point2d(1, 2) as place",
            "towns.sql": "select town, x from read_xlsx('towns.xlsx')",
            "shapes.sql": "{{ config(materialized='table') }} select st_y(geom) as y from st_read('p.geojson')",
        }
    )
    assert mill.build()["points"]["state"] == "unchanged"
    schema = mill.schema
    assert mill.query(f"from {schema}.far, {schema}.towns, {schema}.shapes") == [(5.0, "Oslo", 3.0, 4.0)]
    assert mill.query(f"select place.y from {schema}.flat") == [(2.0,)]
    assert mill.query(f"select st_x(place) from {schema}.points") == [(3.0,)]
