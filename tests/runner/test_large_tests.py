"""Tests of large tables take short cuts, and must still give the same verdicts."""

import pytest

LARGEST = 2**63 - 1


@pytest.mark.parametrize(
    ("key", "repeated"),
    [
        pytest.param("range * 3 - 1000", 0, id="close together"),
        pytest.param("if(range % 5 = 0, null, range)::integer", 0, id="many nulls"),
        pytest.param("least(range, 599998)", 1, id="the highest twice"),
        pytest.param(f"greatest(range, 1) - {LARGEST} - 2", 1, id="the lowest possible twice"),
        pytest.param(f"{LARGEST} - range", 0, id="up to the highest possible"),
        pytest.param(f"if(range < 2, {LARGEST}, -range)", 1, id="far apart"),
        pytest.param("null::bigint", 0, id="only nulls"),
    ],
)
def test_a_unique_test_of_many_whole_numbers(mill, key, repeated):
    header = "-- @model: {materialized: table, tests: {id: [unique]}}\n"
    mill.write({"keys.sql": f"{header}select {key} as id from range(600000)"})
    [test] = mill.build(exit=repeated)["keys"]["tests"]
    assert (test["verdict"], int(test["failing_rows"])) == ("failed" if repeated else "passed", repeated)
