"""Reads an uploaded JSON file, and refuses one that DuckDB would take wrongly without a word."""

import codecs
import shutil
from pathlib import Path

from lakemill.errors import LakemillError, Reason
from lakemill.tables import fold, literal
from lakemill_runner.session.unit_of_work import UnitOfWork

# DuckDB would otherwise guess the order of day and month, and the columns from the first rows alone.
_OPTIONS = "sample_size = -1, dateformat = 'iso', timestampformat = 'iso', hive_partitioning = false"
_TEXT_OR_NUMBER = r'"(?:[^"\\]|\\.)*"|[-\d][\d.eE+-]*'
# A number with neither many digits nor a large exponent is safe.
_LONG = r"[\d.]{16}|\d[eE][-+]?\d{3}"


def select_json(work: UnitOfWork, path: Path) -> str:
    _strip_byte_order_mark(path)
    file = literal(str(path))
    rows, records = f"read_json({file}, {_OPTIONS})", f"read_json_objects({file}, hive_partitioning = false)"
    # As a failed export leaves it. It names no columns, and must not replace a table.
    if not work.run(f"FROM {records} LIMIT 1"):
        raise LakemillError(Reason.BAD_FILE, "the file is empty: it needs one record at least")
    _refuse_renamed_keys(work, records)
    # A fraction becomes a DOUBLE. So does a whole number that is huge, or shares its column with a fraction.
    if work.run(f"{(written := _beyond_double(records))} LIMIT 1"):
        read = _beyond_double(f"(SELECT to_json(record) AS json FROM {rows} AS record)")
        for (number,) in work.run(f"{written} EXCEPT ALL {read} LIMIT 1"):
            raise LakemillError(Reason.BAD_FILE, f"the number {number[:60]} would be rounded: write it in quotes")
    return f"FROM {rows}"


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


def _strip_byte_order_mark(path: Path) -> None:
    with path.open("rb") as marked:
        if marked.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
            path.unlink()
            with path.open("wb") as plain:
                shutil.copyfileobj(marked, plain)
