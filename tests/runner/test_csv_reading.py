"""The reader of CSV files, with no lake."""

import duckdb
import pytest

from lakemill.errors import LakemillError
from lakemill.v1.step_pb2 import Seed
from lakemill_common.csvfile import Care, CsvOptions, examine_seed, plain_seeds, select_csv


def read(tmp_path, content, care=Care.ALL_LINES, **options):
    (path := tmp_path / "data.csv").write_text(content)
    return duckdb.sql(select_csv({path: ""}, CsvOptions(more_groupings=True, **options), care).sql)


@pytest.mark.parametrize("care", Care)
@pytest.mark.parametrize(
    ("row", "values"),
    [
        (r'"the \"best\", they say",C:\dir', ('the "best", they say', r"C:\dir")),
        (r'"5\"","a\\b"', ('5"', r"a\b")),
        (r'"C:\dir\","say ""hi"""', ("C:\\dir\\", 'say "hi"')),
    ],
)
def test_a_backslash_escapes_a_quote_only_where_nothing_else_makes_sense(tmp_path, care, row, values):
    assert read(tmp_path, f"a,b\n{row}\n", care).fetchall() == [values]


@pytest.mark.parametrize(
    ("content", "row"),
    [("Report,\nname,qty\na,1\n", ("a", 1)), ("Report,\nMay,\n,\nname,qty\na,few\n", ("a", "few"))],
)
def test_a_padded_title_over_two_columns_is_passed_over(tmp_path, content, row):
    found = read(tmp_path, content)
    assert (found.columns, found.fetchall()) == (["name", "qty"], [row])


def test_a_byte_order_mark_tells_utf_16(tmp_path):
    (path := tmp_path / "data.txt").write_text("id\tname\r\n1\té\r\n", "utf-16")
    assert duckdb.sql(select_csv({path: ""}, CsvOptions()).sql).fetchall() == [(1, "é")]


def test_a_late_backslash_is_found_and_a_stated_one_is_obeyed(tmp_path):
    assert read(tmp_path, "a,b\n" + "x,y\n" * 300 + '"a\\", b",c\n').fetchall()[-1] == ('a", b', "c")
    assert read(tmp_path, 'a,b\n"a\\\\b\\\nc",\\N\n', escape="\\", null_values=["\\N"]).fetchall() == [
        ("a\\b\nc", None)
    ]


@pytest.mark.parametrize(
    ("values", "kind", "first"),
    [
        (['"1,234.50"', "7"], "DOUBLE", 1234.5),
        (['"1.234,50"', '"7,5"'], "DOUBLE", 1234.5),
        (["1 234.50", "7"], "DOUBLE", 1234.5),
        (["9 007 199 254 740 993", "1\u00a0000", "7"], "BIGINT", 9007199254740993),
        (['"101,102"', "7"], "VARCHAR", "101,102"),
        (["114 55", "7"], "VARCHAR", "114 55"),
    ],
)
def test_grouped_digits_are_numbers_unless_they_may_be_a_list_or_a_code(tmp_path, values, kind, first):
    found = read(tmp_path, "n,x\n" + "".join(f"{value},x\n" for value in values))
    assert (str(found.types[0]), found.fetchall()[0][0]) == (kind, first)


def test_a_sample_types_a_column_that_starts_blank_and_drops_no_late_value(tmp_path):
    blank = "a,b,\n" + "x,,\n" * 60_000
    assert read(tmp_path, blank + "x,5,\n", Care.FIRST_ROWS).fetchall()[-1] == ("x", 5)
    with pytest.raises((LakemillError, duckdb.Error), match="header does not name holds the value stray"):
        read(tmp_path, blank + "x,5,stray\n", Care.FIRST_ROWS).fetchall()


def test_a_wide_file_takes_no_more_queries_than_a_narrow_one(tmp_path, monkeypatch):
    execute, queries = duckdb.DuckDBPyConnection.execute, []
    monkeypatch.setattr(duckdb.DuckDBPyConnection, "execute", lambda *call: queries.append(call) or execute(*call))
    counts = []
    for repeats in (1, 100):
        values = ["1", "x", "1.5", "2026-01-01"] * repeats
        found = read(tmp_path, ",".join(f"c{n}" for n in range(len(values))) + "\n" + ",".join(values))
        assert list(map(str, found.types)) == ["BIGINT", "VARCHAR", "DOUBLE", "DATE"] * repeats
        counts.append(len(queries))
    assert counts[1] == 2 * counts[0] > 0


@pytest.mark.parametrize(
    "values",
    [
        *(["1", "-3", ""], ["3000000000"], ["1.5", "-0.25"], ["1.0"], ["007"], ["+1"], [" 1"], ["1e3"], ["null"]),
        *(["a", "1"], ["true", "FALSE"], ["2026-01-01"], ["2026-1-1"], ["2026-02-30"], ["2026-01-01 10:00:00.5"]),
        *(["2026-01-01T10:00:00"], ["2026-01-01T10:00:00Z"], ["0.1234567890123456789"]),
        *(["14.120000000000001", "5.0"], ["0.00001234567890123"], ["123456789012345.67"], ["1234567890123456.0"]),
        *(["2026-01-01 24:00:00"], ["2026-01-01 10:00:61"], ["2026-01-01T10:00"], ["0000-01-01"]),
    ],
    ids=str,
)
def test_a_seeds_one_pass_finds_what_reading_it_with_both_readers_does(monkeypatch, values):
    rows = "a,b\n" + "".join(f"{value},x\n" for value in values)
    seed = Seed(csv=rows.encode(), as_dbt=True, iso_dates_only=True, narrow_types=True, null_values=["null"])
    quick = examine_seed(seed)
    monkeypatch.setattr(plain_seeds, "readers_differ", lambda *_: None)
    assert quick == examine_seed(seed)


def test_an_ordinary_seed_of_a_dbt_project_is_typed_with_no_query(monkeypatch):
    monkeypatch.delattr(duckdb, "connect")
    rows = b"id,name,at,price\n1,a,2026-01-01 10:00:00.123,5\n"
    types = {"at": "TIMESTAMP", "price": "DOUBLE"}
    facts = examine_seed(Seed(csv=rows, as_dbt=True, iso_dates_only=True, narrow_types=True, column_types=types))
    assert [each.type for each in facts.columns] == ["INTEGER", "VARCHAR", "TIMESTAMP", "DOUBLE"]
