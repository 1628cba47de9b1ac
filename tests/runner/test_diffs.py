"""`diff` is exact, with duplicates, NULLs and changed types."""

import json


def diff(mill, before, after, *options, status=1):
    s = mill.schema
    mill.lake().execute(f"create schema {s}; create table {s}.a as {before}; create table {s}.b as {after}")
    found = mill.json("diff", f"{s}.a", f"{s}.b", *options, exit=status)
    return found, (found["rows_added"], found["rows_removed"], found["rows_changed"])


def test_a_repeated_row_counts(mill):
    _, counts = diff(mill, "from (values (1), (1), (1), (null)) t(n)", "from (values (1), (null), (null)) t(n)")
    assert counts == (1, 2, 0)


def test_rows_pair_by_key_and_null_is_a_key(mill):
    before = "from (values (1, 'a'), (null, 'b'), (3, 'c'), (3, 'c'), (5, null)) t(id, v)"
    after = "from (values (1, 'a'), (null, 'B'), (3, 'c'), (4, 'd'), (5, null)) t(id, v)"
    found, counts = diff(mill, before, after, "--key", "id")
    assert counts == (1, 1, 1)
    assert json.loads(found["changed_samples"][0])["after"] == {"id": None, "v": "B"}


def test_another_type_hides_no_difference_and_makes_none_up(mill):
    before = "from (values (9007199254740993, 1.50, date '2024-01-01'), (2, 2.00, null)) t(n, d, day)"
    after = "select n::double n, d::double d, day::timestamp as day, 1 as extra from (" + before + ")"
    found, counts = diff(mill, before, after)
    assert counts == (1, 1, 0)
    assert [column["name"] for column in found["columns_retyped"]] == ["n", "d", "day"]
    assert [column["name"] for column in found["columns_added"]] == ["extra"]


def test_equal_tables_exit_0_whatever_the_order(mill):
    assert diff(mill, "select 1 as a, 2 as b", "select 2 as b, 1 as a", status=0)[0]["identical"]
