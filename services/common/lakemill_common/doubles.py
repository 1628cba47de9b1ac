"""The lake keeps a view or a macro as DuckDB prints it, where the DOUBLE `1e2` is `100.0` and so becomes a DECIMAL."""

import re

import duckdb

_WITH_EXPONENT = re.compile(rb"[\d._]+e[+-]?\d+", re.IGNORECASE)
# The size of a sample must be a bare number, and its type does not matter.
_BEFORE_SAMPLE_SIZE = re.compile(rb"sample\s+(\w+\s*)?(\(\s*)?$", re.IGNORECASE)


def spelt_out(sql: str) -> str:
    """Writes each number that has an exponent as a cast, which stays a DOUBLE."""
    text = sql.encode()
    if not _WITH_EXPONENT.search(text):
        return sql
    for start, kind in reversed(duckdb.tokenize(sql)):
        number = kind == duckdb.token_type.numeric_const and _WITH_EXPONENT.match(text, start)
        if number and not _BEFORE_SAMPLE_SIZE.search(text, max(0, start - 100), start):
            text = b"%s CAST('%s' AS DOUBLE)%s" % (text[:start], number[0], text[number.end() :])
    return text.decode()
