"""Reads uploaded JSON files, and refuses what DuckDB would take wrongly without a word."""

from collections.abc import Sequence
from pathlib import Path

from lakemill.errors import LakemillError, Reason
from lakemill.tables import fold, identifier, literal
from lakemill_common.csvfile import CsvOptions, layout, spellings
from lakemill_runner.session.unit_of_work import UnitOfWork

_ROWS = "temp.lakemill_json"
# DuckDB would otherwise guess the order of day and month, and the columns from the first rows alone.
_OPTIONS = "sample_size = -1, maximum_sample_files = -1, dateformat = 'iso', timestampformat = 'iso'"
_TEXT_OR_NUMBER = r'"(?:[^"\\]|\\.)*"|[-\d][\d.eE+-]*'
# A number with neither many digits nor a large exponent is safe.
_LONG = r"[\d.]{16}|\d[eE][-+]?\d{3}"


def select_json(work: UnitOfWork, paths: Sequence[Path], options: CsvOptions) -> str:
    files = f"[{', '.join(map(layout.path_sql, paths))}], hive_partitioning = false"
    records = f"read_json_objects({files})"
    # As a failed export leaves it. It names no columns, and must not replace a table.
    if not work.run(f"FROM {records} LIMIT 1"):
        raise LakemillError(Reason.BAD_FILE, "the file is empty: it needs one record at least")
    _refuse_renamed_keys(work, records)
    # Each query of the files themselves would search all of them for their columns again.
    path_column = literal(options.path_column) if options.path_column else "false"
    work.stage(_ROWS, f"FROM read_json({files}, {_OPTIONS}, filename = {path_column})")
    # A fraction becomes a DOUBLE. So does a whole number that is huge, or shares its column with a fraction.
    if work.run(f"{(written := _beyond_double(records))} LIMIT 1"):
        read = _beyond_double(f"(SELECT to_json(record) AS json FROM {_ROWS} AS record)")
        for (number,) in work.run(f"{written} EXCEPT ALL {read} LIMIT 1"):
            raise LakemillError(Reason.BAD_FILE, f"the number {number[:60]} would be rounded: write it in quotes")
    return _with_moments(work, options.text_columns)


def _with_moments(work: UnitOfWork, text_columns: frozenset[str]) -> str:
    """DuckDB's own guess of timestamps would drop their offsets, so they are found as in a CSV file."""
    shape = work.shape(f"FROM {_ROWS}")
    texts = [identifier(name) for name, kind in shape if kind.id == "varchar" and fold(name) not in text_columns]
    [examples] = work.run(f"SELECT {', '.join(f'min({each})' for each in texts)} FROM {_ROWS}") if texts else [()]
    attempts = [
        (column, spelling.attempt(column))
        for column, example in zip(texts, examples, strict=True)
        for spelling in spellings.MOMENTS
        if example and spelling.may_fit([example])
    ]
    counts = ", ".join(f"count({column}) = count({attempt})" for column, attempt in attempts)
    [fits] = work.run(f"SELECT {counts} FROM {_ROWS}") if attempts else [()]
    typed = ", ".join(f"{attempt} AS {column}" for (column, attempt), fit in zip(attempts, fits, strict=True) if fit)
    return f"SELECT * REPLACE ({typed}) FROM {_ROWS}" if typed else f"FROM {_ROWS}"


def _refuse_renamed_keys(work: UnitOfWork, records: str) -> None:
    """DuckDB makes `A` and `a` into `A` and `a_1`. In a nested object it refuses them itself."""
    keys = f"SELECT DISTINCT unnest(json_keys(json)) AS key FROM {records}"
    seen: dict[str, str] = {}
    for (key,) in work.run(f"{keys} ORDER BY key"):
        if (other := seen.setdefault(fold(key), key)) != key:
            raise LakemillError(Reason.BAD_FILE, f"the keys {other!r} and {key!r} would name one column: rename one")


def _beyond_double(records: str) -> str:
    """A query of the numbers in these records that a DOUBLE does not hold."""
    tokens = f"unnest(regexp_extract_all(json, {literal(_TEXT_OR_NUMBER)}))"
    double = "TRY_CAST(number AS DOUBLE)"
    # It holds the fractions that it prints: in the fewest digits, which covers any 15, or in 17, as C's %.17g does.
    prints = ", ".join(_digits(text) for text in (f"{double}::VARCHAR", f"printf('%.16e', {double})"))
    return (
        f"SELECT number FROM (SELECT {tokens} AS number FROM {records} WHERE regexp_matches(json, '{_LONG}')) "
        f"WHERE CASE WHEN starts_with(number, '\"') OR NOT regexp_matches(number, '{_LONG}') THEN false "
        rf"WHEN number ~ '-?\d+' THEN printf('%.0f', {double}) IS DISTINCT FROM number "
        f"ELSE {_digits('number')} NOT IN ({prints}) END"
    )


def _digits(number: str) -> str:
    """The significant ones."""
    return rf"trim(regexp_replace({number}, '[eE].*|\D', '', 'g'), '0')"
