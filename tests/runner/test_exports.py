"""What models and hooks export: the formats, when it is written, and what it may replace."""

import json
import zipfile
from datetime import date
from decimal import Decimal

import duckdb
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

from lakemill.extension_files import extension_file
from lakemill.v1.runs_pb2 import GetRunRequest
from lakemill.v1.runs_pb2_grpc import RunServiceStub


def exporting(sql, export, materialized="table"):
    return f"{{{{ config(materialized={materialized!r}, export={json.dumps(export)}) }}}} {sql}"


def states(step):
    return [each["state"] for each in step["exports"]]


def cells(workbook, **options):
    with duckdb.connect() as connection:
        connection.load_extension(extension_file("excel"))
        listed = "".join(f", {name} = {value!r}" for name, value in options.items())
        return connection.sql(f"from read_xlsx('{workbook}', header = true{listed})").fetchall()


@pytest.fixture
def raw(mill):
    lake = mill.lake()
    lake.execute(f"create schema {mill.schema}; use {mill.schema}; create table raw as select 1 as id, 'a' as unused")
    return lake


@pytest.fixture
def bi(postgres):
    """The URL of an empty database, and a function that runs SQL there."""
    url = postgres.new_database()
    with duckdb.connect() as connection:
        connection.load_extension(extension_file("postgres_scanner"))
        connection.execute(f"attach '{url}' as bi (type postgres)")

        def run(sql):
            call = "from postgres_query" if sql.startswith("select") else "call postgres_execute"
            return connection.execute(f"{call}('bi', ?)", [sql]).fetchall()

        yield url, run


def test_each_file_format_holds_the_exact_values_and_a_query_writes_the_same(mill):
    sql = (
        "select 9007199254740993::hugeint as big, 1234567890123456.78 as money, 2.50 as price, 'nan'::double as odd, "
        "date '2026-03-31' as day, '=1+1' as formula, '<r><t>x</t></r>' as markup, null::text as nothing"
    )
    names = ["m.parquet", "m.csv.gz", "m.tsv", "m.json", "m.jsonl", "m.xlsx"]
    mill.write({"m.sql": exporting(sql, [f"out/{name}" for name in names], "view")})
    assert states(mill.build()["m"]) == ["written"] * len(names)
    for name in names:
        mill.cli("query", f"from {mill.schema}.m", "--output", f"asked/{name}")
    for out in (mill.dir / "out", mill.dir / "asked"):
        [row] = pq.read_table(out / "m.parquet").to_pylist()
        assert (row["big"], row["money"]) == (9007199254740993, Decimal("1234567890123456.78"))
        text = ("9007199254740993", "1234567890123456.78", "2.50", "nan", "2026-03-31", "=1+1", "<r><t>x</t></r>", None)
        for name, delimiter in (("m.csv.gz", ","), ("m.tsv", "\t")):
            assert duckdb.read_csv(str(out / name), all_varchar=True, sep=delimiter).fetchall() == [text]
        [row] = json.loads((out / "m.json").read_text(), parse_float=str, parse_int=str)
        assert tuple(row.values()) == text
        assert json.loads((out / "m.jsonl").read_text(), parse_float=str, parse_int=str) == row
        assert cells(out / "m.xlsx")[0][:6] == (*text[:2], 2.5, "nan", date(2026, 3, 31), "=1+1")
        sheet = zipfile.ZipFile(out / "m.xlsx").read("xl/worksheets/sheet1.xml").decode()
        assert "<f>" not in sheet
        assert "<t>x</t>" not in sheet
    before = (mill.dir / "asked/m.xlsx").read_bytes()
    assert "a sheet holds" in mill.cli("query", "from range(2000000)", "--output", "asked/m.xlsx", exit=2).stderr
    assert "cannot tell a format" in mill.cli("query", "select 1", "--output", "asked/m.doc", exit=2).stderr
    assert (mill.dir / "asked/m.xlsx").read_bytes() == before
    assert sorted(path.name for path in (mill.dir / "asked").iterdir()) == sorted(names)


@pytest.mark.parametrize("materialized", ["table", "view"])
def test_it_is_written_only_after_the_tests_and_only_for_new_rows_or_a_missing_target(mill, raw, materialized):
    out = mill.dir / "ids.csv"
    tests = "models: [{name: ids, columns: [{name: id, tests: [not_null]}]}]"
    mill.write({"ids.sql": exporting("select id from raw", "ids.csv", materialized), "ids.yml": tests})
    mill.build()
    raw.execute("update raw set unused = 'b'")
    assert states(mill.build()["ids"]) == ["unchanged"]
    snapshots = raw.sql("from lake.snapshots()").fetchall()
    assert states(mill.build()["ids"]) == ["unchanged"]
    out.unlink()
    step = mill.build()["ids"]
    assert (step["state"], states(step), out.read_text()) == ("unchanged", ["written"], "id\n1\n")
    assert raw.sql("from lake.snapshots()").fetchall() == snapshots

    raw.execute("update raw set id = null")
    assert not mill.build(exit=1)["ids"]["exports"]
    raw.execute("update raw set id = 2")
    assert not mill.build("--env", "trial", "--full")["ids"]["exports"]
    assert out.read_text() == "id\n1\n"
    mill.build()
    assert out.read_text() == "id\n2\n"


def test_a_rollback_leaves_the_target_for_the_next_build_to_replace(mill):
    for n in (1, 2):
        mill.write({"m.sql": exporting(f"select {n} as n", "m.csv")})
        mill.build()
    assert "not rolled back" in mill.cli("rollback", mill.last_run["id"]).stdout
    mill.write({"m.sql": exporting("select 3 as n", "m.csv")})
    mill.build()
    assert (mill.dir / "m.csv").read_text() == "n\n3\n"


def test_it_replaces_only_what_it_made_and_rebuilds_nothing(mill, raw):
    out = mill.dir / "ids.csv"
    mill.write({"ids.sql": exporting("select id from raw", []), "ids.csv": "mine"})
    mill.build()
    mill.write({"ids.sql": exporting("select id from raw", ["ids.csv", "other.csv"])})
    step = mill.build(exit=1)["ids"]
    assert "did not export it" in step["error"]
    assert (states(step), out.read_text()) == (["failed", "written"], "mine")
    step = mill.build("--adopt")["ids"]
    assert (step["state"], states(step), out.read_text()) == ("unchanged", ["written", "unchanged"], "id\n1\n")

    mill.write({"ids.csv": "id\n7\n"})
    raw.execute("update raw set id = 2")
    assert "was changed since it was exported" in mill.build(exit=1)["ids"]["error"]
    assert out.read_text() == "id\n7\n"
    # The failed export goes with its setting, and another model may take the project's own file over.
    mill.write({"ids.sql": exporting("select id from raw", []), "heir.sql": exporting("select 3 as id", "other.csv")})
    mill.build()
    assert (mill.dir / "other.csv").read_text() == "id\n3\n"


def test_a_folder_is_replaced_whole_unless_it_holds_a_file_of_someone_else(mill, raw):
    mill.write({"m.sql": exporting("from raw", {"to": "parts", "format": "parquet", "partition_by": "id"})})
    mill.build()
    raw.execute("update raw set id = 2")
    mill.build()
    assert [path.name for path in (mill.dir / "parts").iterdir()] == ["id=2"]
    mill.write({"parts/notes.txt": "mine"})
    raw.execute("update raw set id = 3")
    mill.build("--adopt", exit=1)
    assert sorted(path.name for path in (mill.dir / "parts").iterdir()) == ["id=2", "notes.txt"]


def test_a_duckdb_file_keeps_its_other_tables(mill, raw):
    targets = [{"to": "bi.duckdb", "table": f"main.{name}"} for name in ("ids", "Mine")]
    mill.write({"m.sql": exporting("select id, {'at': date '2026-03-31'} as s from raw", ["new.duckdb", *targets])})
    with duckdb.connect(mill.dir / "bi.duckdb") as database:
        database.execute("create table mine as select 7 as n")
    assert states(mill.build(exit=1)["m"]) == ["written", "written", "failed"]
    raw.execute("update raw set id = 2")
    assert states(mill.build(exit=1)["m"]) == ["written", "written", "failed"]
    with duckdb.connect() as database:
        database.execute(f"attach '{mill.dir}/bi.duckdb'; attach '{mill.dir}/new.duckdb' as made")
        row = (2, {"at": date(2026, 3, 31)})
        assert database.sql(f"from bi.ids, bi.mine, made.{mill.schema}.m").fetchall() == [(*row, 7, *row)]


def test_a_postgres_table_keeps_its_views_and_grants_through_new_rows_and_columns(mill, raw, bi):
    url, run = bi
    export = {"to": url, "table": "Reports.ids"}
    mill.write({"m.sql": exporting("select id, unused from raw", export)})
    mill.build()
    run('create view board as select id from "Reports".ids; grant select on "Reports".ids to public')
    raw.execute("update raw set id = 2")
    columns = (
        "id, 18446744073709551615::ubigint as big, 1234567890123456.78 as money, {'p': 2.50} as s, [1, null] as l, "
        "timestamp_ms '2026-03-31 01:02:03.456' as t"
    )
    mill.write({"m.sql": exporting(f"select {columns} from raw", export)})
    mill.build()
    [(row,)] = run('select ids::text from "Reports".ids')
    assert row == '(2,18446744073709551615,1234567890123456.78,"{""p"":2.50}","{1,NULL}","2026-03-31 01:02:03.456")'
    assert run("""select id, has_table_privilege('public', '"Reports".ids', 'select') from board""") == [(2, True)]

    mill.write({"m.sql": exporting("select 3 as other", export)})
    assert "view board depends on column id" in mill.build(exit=1)["m"]["error"]
    assert run("select * from board") == [(2,)]
    run('drop table "Reports".ids cascade; create table "Reports".ids as select 7 as mine')
    assert "was changed since" in mill.build(exit=1)["m"]["error"]
    assert run('select * from "Reports".ids') == [(7,)]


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


def test_a_workbook_rounds_no_time_into_the_next_day_and_no_number_to_infinity(mill):
    values = "timestamp '2026-12-31 23:59:59.999999' as a, time '24:00' as b, 1.7976931348623157e308 as c, 5e-324 as d"
    mill.cli("query", f"select {values}, time '09:30:00.25' as e, 0::float as f", "--output", "edges.xlsx")
    row = (
        CalamineWorkbook.from_path(mill.dir / "edges.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()[1]
    )
    expected = ["2026-12-31 23:59:59.999000", "24:00:00", "1.7976931348623157e+308", "5e-324", "09:30:00.250000", "0.0"]
    assert list(map(str, row)) == expected
