"""Several files load as one, in any wrapping, and a table takes each file once."""

import datetime
import gzip
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import duckdb
import grpc
import pyarrow
import pytest
import xlsxwriter

import lakemill
from lakemill.errors import LakemillError
from lakemill.tables import Table
from lakemill.v1.lake_pb2 import LOAD_MODE_APPEND, LoadFile, LoadHeader, LoadRequest
from lakemill.v1.lake_pb2_grpc import LakeServiceStub
from lakemill_runner.session.loading import merged_cells
from lakemill_runner.session.loading.uploads import unpacked
from lakemill_runner.upload_files import upload_path


def load(mill, *arguments, status=0, stdin=None):
    done = mill.cli("load", *arguments, "--table", f"{mill.schema}.t", exit=status, stdin=stdin)
    return " ".join((done.stdout + done.stderr).split())


def rows(mill):
    return mill.query(f"from {mill.schema}.t order by all")


def test_files_match_by_name_and_settle_each_others_types(mill):
    mill.write(
        {
            "in/a.csv": "id,day\n1,01/02/2026\n",
            "in/deep/b.CSV.gz": gzip.compress(b"Day;ID;note\n") + gzip.compress(b"13/02/2026;2;NA\n"),
            "in/c.csv.zst": pyarrow.compress(b"id,day,note\n3,,x\n", "zstd", asbytes=True),
            "in/idle.csv": "",
            "in/_SUCCESS": "",
            "in/.a.csv.crc": "x",
            "in/README.md": "x",
        }
    )
    said = load(mill, "in", "in/a.*", "--null-value", "NA")
    assert rows(mill) == [(1, "2026-02-01", None), (2, "2026-02-13", None), (3, None, "x")]
    assert "[note] will be NULL in the rows of in/a.csv" in said
    assert "passed over in/README.md" in said


def test_one_bad_file_is_named_and_loads_none(mill):
    cut = gzip.compress(b"a,b\n" + b"".join(b"%d,2\n" % number for number in range(1000)))[:-20]
    mill.write({"a.csv": "a,b\n1,2\n", "b.csv": "a,b\n1,2\n3,4,5\n6,7\n", "c.csv.gz": cut, "d.json": '{"a": 1}'})
    assert "b.csv: line 3 has 3 fields" in load(mill, "a.csv", "b.csv", status=2)
    assert "c.csv.gz: the gzip file is damaged or cut short" in load(mill, "a.csv", "c.csv.gz", status=2)
    assert "differ in format" in load(mill, "a.csv", "d.json", status=2)
    assert "no file matches" in load(mill, "a.csv", "*.tsv", status=2)
    assert not mill.query(f"from information_schema.tables where table_schema = '{mill.schema}'")


def test_a_packed_file_may_not_unpack_past_the_limit(tmp_path):
    (sent := upload_path(tmp_path, 0)).parent.mkdir(parents=True)
    sent.write_bytes(gzip.compress(b"n\n" * 2**22))
    header = LoadHeader(files=[LoadFile(name="a.csv.gz")], most_bytes=2**20)
    with ThreadPoolExecutor(1) as threads, pytest.raises(LakemillError, match="LAKEMILL_LOAD_SIZE"):
        unpacked(header, tmp_path, threads)
    assert sent.with_name("plain").stat().st_size <= 2**21


def test_stdin_is_told_by_its_content_and_a_file_with_no_header_follows_the_table(mill):
    load(
        mill, "-", stdin=gzip.compress(b'{"id": 1, "at": "2026-01-01 00:00:00", "zoned": "2026-01-01T02:00:00+02:00"}')
    )
    types = mill.query(f"select typeof(columns(*)) from {mill.schema}.t")
    assert types == [("BIGINT", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")]
    load(mill, "-", "--append", "--no-header", stdin="2,2026-01-02 00:00:00,\n")
    assert mill.query(f'select id, day("at"), hour(zoned) from {mill.schema}.t order by 1') == [(1, 1, 0), (2, 2, None)]


@pytest.mark.parametrize("ending", ["csv", "parquet", "json"])
def test_the_names_of_partitions_become_columns(mill, ending):
    for folder, number in {"day=2026-01-01/k=a%2Fb": 1, "day=2026-01-02/k=NULL": 1.5}.items():
        (path := mill.dir / "out" / folder).mkdir(parents=True)
        duckdb.sql(f"copy (select {number} as n) to '{path}/data.{ending}'")
    load(mill, "out")
    found = mill.query(f"select n::double, day + 1, k from {mill.schema}.t order by 1")
    assert found == [(1, "2026-01-02", "a/b"), (1.5, "2026-01-03", None)]


def test_parquet_files_of_two_types_are_not_rounded_to_one(mill):
    for name, value in {"a": "9007199254740993", "b": "0.5::double"}.items():
        duckdb.sql(f"copy (select {value} as n) to '{mill.dir}/{name}.parquet'")
    assert "9007199254740993 does not fit DOUBLE" in load(mill, "*.parquet", status=2)


def test_a_sheet_is_read_whole_and_by_the_rules_of_csv(mill):
    first = [1, "01234", 5, datetime.date(2026, 1, 31), True]
    with xlsxwriter.Workbook(mill.dir / "book.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "These are notes")
        sheet = book.add_worksheet("Sales")
        cells = (["Report"], ["id", "zip", "amount", "day", "paid"], first, [], [2, 99999, 1 / 3, None, False])
        for number, row in enumerate(cells):
            sheet.write_row(number + 2, 1, row)
    assert "name one of 'Notes', 'Sales' with --sheet" in load(mill, "book.xlsx", status=2)
    load(mill, "book.xlsx", "--sheet", "sales")
    assert rows(mill) == [(1, "01234", 5, "2026-01-31", True), (2, "99999", 1 / 3, None, False)]
    mill.write({"broken.xlsx": "id\n1\n"})
    assert "broken.xlsx: cannot read the workbook" in load(mill, "broken.xlsx", status=2)


def test_merged_cells_text_cells_and_durations_keep_their_meaning(mill):
    with xlsxwriter.Workbook(mill.dir / "book.xlsx") as book:
        sheet, hours = book.add_worksheet(), book.add_format({"num_format": "[h]:mm"})
        merged = {"B1:G1": "Report", "B3:B4": "region", "C3:D3": "plan", "E3:E4": "fee", "B5:B6": "north", "E5:E6": 7}
        for cells, value in merged.items():
            sheet.merge_range(cells, value, None)
        sheet.write_row("F3", ["section", "took"])
        for cell, values in {"C4": [2025, 2026], "C5": [1, 2], "C6": [3, 4]}.items():
            sheet.write_row(cell, values)
        sheet.write_column("F5", ["1.1", "1.10"])
        sheet.write_column("G5", [1.5, 0.125], hours)
        sheet.write_formula("D6", "=2+2", None, "")
    said = load(mill, "book.xlsx")
    assert "region VARCHAR, plan 2025 BIGINT, plan 2026 BIGINT, fee BIGINT" in said
    assert "that in D6 were saved with no value" in said
    assert "stands only in the first" in said
    assert rows(mill) == [("north", 1, 2, 7, "1.1", "36:00:00"), ("north", 3, None, None, "1.10", "03:00:00")]


def test_an_ods_sheet_is_read_below_its_title(mill):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    lines = (["Report"], [""], ["name", "town"], ["Ann", "Oslo"])
    table = "".join(f"<table:table-row>{''.join(map(cell.format, line))}</table:table-row>" for line in lines)
    with zipfile.ZipFile(mill.dir / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="People">{table}</table:table>')
    assert "name VARCHAR, town VARCHAR" in load(mill, "book.ods")
    assert rows(mill) == [("Ann", "Oslo")]


def test_the_row_under_a_wide_name_is_no_header_if_it_fills_the_other_columns():
    cells = [["name", "", "age"], ["Ann", "Lee", "40"]]
    merged_cells.spread(cells, [((0, 0), (0, 1))], set())
    assert cells == [["name", "", "age"], ["Ann", "Lee", "40"]]


def test_a_table_takes_each_file_once_until_it_is_replaced(mill):
    mill.write({"1.csv": "n\n1\n", "copy.csv.gz": gzip.compress(b"n\n1\n"), "2.csv": "n\n2\n", "none.csv": "n\n"})
    assert "same content as 1.csv" in load(mill, "1.csv", "copy.csv.gz", status=2)
    load(mill, "1.csv", "none.csv")
    assert "it was loaded as 1.csv" in load(mill, "2.csv", "copy.csv.gz", "--append", status=2)
    load(mill, "none.csv", "--append")
    assert "skipped 1 file" in load(mill, "?.csv", "--append", "--skip-loaded")
    assert rows(mill) == [(1,), (2,)]
    load(mill, "2.csv", "--append", "--allow-repeats")
    assert rows(mill) == [(1,), (2,), (2,)]
    mill.lake().execute(f"create or replace table {mill.schema}.t as select 0::bigint as n")
    load(mill, "1.csv", "--append")
    assert rows(mill) == [(0,), (1,)]


def test_of_loads_of_one_file_at_once_only_one_succeeds(mill):
    mill.write({"first.csv": "n\n0\n"})
    load(mill, "first.csv")
    # These paths are not this machine's, so the bytes are taken, and one message holds parts of both files.
    files = [LoadFile(name=f"{name}.csv", size=4, path=f"/elsewhere/{name}.csv") for name in "ab"]
    header = LoadHeader(table=Table(mill.schema, "t").message, files=files, mode=LOAD_MODE_APPEND)
    parts, lake = [LoadRequest(header=header), LoadRequest(data=b"n\n1\nn"), LoadRequest(data=b"\n2\n")], mill.channel()
    with ThreadPoolExecutor(2) as threads:
        loads = [threads.submit(LakeServiceStub(lake).Load, iter(parts)) for _ in range(2)]
    assert [each.exception().code() for each in loads if each.exception()] == [grpc.StatusCode.ALREADY_EXISTS]
    assert rows(mill) == [(0,), (1,), (2,)]


def test_new_columns_are_taken_when_asked_for(mill):
    mill.write({"1.csv": "n,old\n1,a\n", "2.csv": "new,n\n0.5,2\n"})
    load(mill, "1.csv")
    assert "use --add-columns" in load(mill, "2.csv", "--append", status=2)
    load(mill, "2.csv", "--append", "--add-columns")
    assert rows(mill) == [(1, "a", None), (2, None, 0.5)]


def test_drop_takes_a_loaded_table_and_no_projects(mill):
    model = f"{{{{ config(materialized='incremental', unique_key='n') }}}} from {mill.schema}.t"
    mill.write({"1.csv": "n\n1\n", "wide.csv": "n,m\n1,2\n", "u.sql": model})
    load(mill, "1.csv")
    mill.build()
    assert "prune the project" in mill.cli("drop", f"{mill.schema}.u", exit=2).stderr
    mill.cli("load", "wide.csv", "--table", f"{mill.schema}.u", "--append", "--add-columns", exit=2)
    assert "reserved" in mill.cli("drop", "_lakemill.anything", exit=2).stderr
    assert f"the project {mill.name} reads" in mill.cli("drop", f"{mill.schema}.T").stderr
    assert "has no table" in mill.cli("drop", f"{mill.schema}.t", exit=2).stderr
    load(mill, "1.csv", "--append")
    assert mill.query(f"from {mill.schema}.t, {mill.schema}.u") == [(1, 1)]


def test_a_program_loads_files_and_writes_artifacts(mill):
    mill.write({"a.csv": "n\n1\nNA\n", "m.sql": f"from {mill.schema}.t"})
    with lakemill.Client(mill.stack.server) as client:
        client.load(mill.dir / "*.csv", table=f"{mill.schema}.t", append=True, null_values=["NA"])
        client.apply(mill.dir)
        manifest, *_ = client.artifacts(mill.name, mill.dir / "written")
    assert rows(mill) == [(1,), (None,)]
    assert f"source.{mill.name}.{mill.schema}.t" in json.loads(manifest.read_text())["sources"]
