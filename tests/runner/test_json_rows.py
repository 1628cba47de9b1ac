import json

import duckdb
import pytest

from lakemill_runner.session.json_rows import object_text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("24.00", "24.00"),
        ("7::decimal(5, 0)", "7"),
        ("-0.5::decimal(1, 1)", "-0.5"),
        ("0.1::float", "0.1"),
        ("80 / 0", '"inf"'),
        ("null::double", "null"),
        ("null::varchar", "null"),
        ("'a \"b'", '"a \\"b"'),
        ("[[1.50, null], [], null]", "[[1.50,null],[],null]"),
        ("[1.50]::decimal(3, 2)[1]", "[1.50]"),
        ("{'2': 'nan'::double, 'it''s': [{'item': 1.10}], 'n': 1}", '{"2":"nan","it\'s":[{"item":1.10}],"n":1}'),
        ("map(['k'], [[2.50]])", '{"k":[2.50]}'),
        ("map([1.50], [date '2024-01-02'])", '{"1.50":"2024-01-02"}'),
    ],
)
def test_a_value_is_printed_exactly_and_as_valid_json(value, text):
    rows = duckdb.sql(f"select {value} as item")
    [(printed,)] = rows.select(object_text([('a "b', "item", rows.types[0])])).fetchall()
    assert printed == f'{{"a \\"b":{text}}}'
    json.loads(printed, parse_constant=pytest.fail)
