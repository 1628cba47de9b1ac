"""Files as people save them load exactly, or are refused with the cause."""

import duckdb
import pytest

CLEAN = 'id,zip,name,amount,day\n1,01234,Café,1234.5,2024-01-31\n2,99999,"b, c",-3.25,2024-02-01\n'
ROWS = [(1, "01234", "Café", 1234.5, "2024-01-31"), (2, "99999", "b, c", -3.25, "2024-02-01")]
EUROPEAN = "id;zip;name;amount;day\n1;01234;Café;1.234,5;31.01.2024\n2;99999;b, c;-3,25;01.02.2024\n"


def load(mill, content, *options, name="data.csv", status=0):
    mill.write({name: content})
    return mill.cli("load", name, "--table", f"{mill.schema}.t", *options, exit=status)


def rows(mill):
    return mill.query(f"from {mill.schema}.t order by 1")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), id="byte order mark and CRLF"),
        pytest.param(CLEAN.replace("\n", "\r", 1), id="mixed line ends"),
        pytest.param("Sales report,,,,\n\n" + CLEAN + ",,,,\n \n", id="a title and empty rows"),
        pytest.param(CLEAN.replace("\n", ",\n"), id="an empty last column"),
        pytest.param("sep=;\n" + EUROPEAN, id="semicolons, decimal commas and dotted dates"),
        pytest.param(CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/2024"), id="month first"),
    ],
)
def test_a_file_as_saved_equals_the_clean_one(mill, content):
    load(mill, content)
    assert rows(mill) == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("day\n01/02/2024\n03/04/2024\n", "--date-format '%d/%m/%Y'"),
        ("id;n\n1;1,234\n", "--decimal-separator"),
        ("n;price\n1.234;3,50\n750;1,10\n", "'1.234' can be read in two ways"),
        ("name\nSmith, J\nDoe, K\nLee, M\n", "may be a title"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 fields"),
        ('a,b\n1,"open\n2,x\n', "line 2 and never closes"),
        ("a,A\n1,2\n", "two columns"),
        ("a,b\n1,2,3\n4,5,6\n", "header"),
        ("name\nCafé\n".encode("latin-1"), "not UTF-8"),
        ("", "empty"),
    ],
)
def test_a_file_that_is_ambiguous_or_broken_is_refused(mill, content, cause):
    assert cause in " ".join(load(mill, content, status=2).stderr.split())
    assert not mill.query(f"from information_schema.tables where table_schema = '{mill.schema}'")


def test_options_settle_what_is_ambiguous(mill):
    load(mill, "name,day\nCafé,01/02/2024\n".encode("latin-1"), "--date-format", "%d/%m/%Y", "--encoding", "latin-1")
    assert rows(mill) == [("Café", "2024-02-01")]


@pytest.mark.parametrize(("separator", "number"), [(".", 1.234), (",", 1234)])
def test_a_seed_says_which_mark_is_its_decimal_separator(mill, separator, number):
    config = f"seeds:\n- name: t\n  config: {{decimal_separator: '{separator}'}}"
    mill.write({"seeds/t.csv": "id;n\n1;1.234\n", "seeds/t.yml": config})
    mill.build()
    assert rows(mill) == [(1, number)]


def test_a_declared_decimal_gets_the_digits_as_written(mill):
    load(mill, "n\n0.1\n", "--column-type", "n=DECIMAL(38,20)")
    assert mill.query(f"select n::varchar from {mill.schema}.t") == [("0.10000000000000000000",)]


def test_what_no_number_type_holds_exactly_stays_text(mill):
    load(mill, "long,phone,hex,fine\n12345678901234567890123,+4930123,0x1F,0.30000000000000004\n")
    assert rows(mill) == [("12345678901234567890123", "+4930123", "0x1F", 0.30000000000000004)]


def test_a_late_row_of_a_large_file_decides_its_column_too(mill):
    load(mill, "code,day\n" + "123456,01/02/2024\n" * 150_000 + "007,01/13/2024\n")
    assert mill.query(f"select code, min(day), count(*) from {mill.schema}.t group by 1 order by 1") == [
        ("007", "2024-01-13", 1),
        ("123456", "2024-01-02", 150_000),
    ]


def test_appending_goes_by_name_and_never_rounds(mill):
    load(mill, "n,zip\n1,01234\n")
    assert "--append" in load(mill, "n,zip\n2,99999\n", status=2).stderr
    assert "33.4 does not fit BIGINT" in load(mill, "n,zip\n33.4,1\n", "--append", status=2).stderr
    assert "lacks [zip]" in load(mill, "n\n3\n", "--append", status=2).stderr
    load(mill, "ZIP,n\n99999,2.0\n", "--append")
    assert rows(mill) == [(1, "01234"), (2, "99999")]


def test_json_keeps_codes_and_does_not_guess_dates(mill):
    load(mill, '\ufeff{"zip": "01234", "day": "01-02-2024", "n": 9007199254740993}\n', name="DATA.JSON")
    assert rows(mill) == [("01234", "01-02-2024", 9007199254740993)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"n": 12345678901234567890123}', "12345678901234567890123 would be rounded"),
        ('[{"a": {"n": [1.5]}}, {"a": {"n": [-9007199254740993]}}]', "-9007199254740993 would be rounded"),
        ('{"n": 12345678901234567.89}', "12345678901234567.89 would be rounded"),
        ('{"n": "x"} {"n": 0.12345678901234567891}', "0.12345678901234567891 would be rounded"),
        ('{"n": 1e-400}', "1e-400 would be rounded"),
        ('[{"A": 1}, {"a": 2}]', "the keys 'A' and 'a'"),
        ("[]", "empty"),
        ("", "empty"),
        ('[{"n": 1},, {"n": 2}]', 'in file "data.json"'),
    ],
)
def test_json_that_is_broken_or_would_be_rounded_replaces_nothing(mill, content, cause):
    load(mill, '{"id": 9007199254740993, "share": 0.1234567890123456, "n": 1e22}', name="first.json")
    assert cause in " ".join(load(mill, content, "--replace", name="data.json", status=2).stderr.split())
    assert rows(mill) == [(9007199254740993, 0.1234567890123456, 1e22)]


def test_json_takes_a_double_however_it_was_printed(mill):
    printed = "0.10000000000000001, 0.30000000000000004, -1.5000000000000000000, 1.0000000000000001e+300, 0e-400"
    load(mill, f'{{"n": [{printed}], "n_1": "0.12345678901234567891"}}', name="data.json")
    assert rows(mill) == [([0.1, 0.30000000000000004, -1.5, 1e300, 0], "0.12345678901234567891")]


def test_a_duckdb_file_brings_its_tables(mill):
    with duckdb.connect(mill.dir / "old.duckdb") as old:
        old.execute("create table a as select 5::hugeint as n; create table b as select 'x' as v")
    mill.cli("load", "old.duckdb", "--schema", mill.schema)
    assert mill.query(f"from {mill.schema}.a, {mill.schema}.b") == [(5, "x")]


def test_query_gives_every_value_exactly(mill):
    values = "0.1::float a, 'nan'::double b, 170141183460469231731687303715884105727 c, '' d, null e, 'a\"\n,' f"
    assert mill.query(f"select {values}") == [(0.1, "nan", 2**127 - 1, "", None, 'a"\n,')]
    assert mill.query("select 1 where false") == []
    assert mill.query("pivot (select 'x' as k, 1 as v) on k using sum(v)") == [(1,)]
