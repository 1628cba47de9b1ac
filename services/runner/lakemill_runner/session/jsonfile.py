"""Reads an uploaded JSON file, and refuses one that DuckDB would take wrongly without a word."""

import codecs
import shutil
from pathlib import Path

from lakemill.errors import LakemillError, Reason
from lakemill.tables import literal
from lakemill_runner.session.work import Work

# DuckDB would otherwise guess the order of day and month, and the columns from the first rows alone.
_OPTIONS = "sample_size = -1, dateformat = 'iso', timestampformat = 'iso', hive_partitioning = false"
_TEXT_OR_NUMBER = r'"(?:[^"\\]|\\.)*"|[-\d][\d.eE+-]*'


def select_json(work: Work, path: Path) -> str:
    _strip_byte_order_mark(path)
    file = literal(str(path))
    rows, records = f"read_json({file}, {_OPTIONS})", f"read_json_objects({file}, hive_partitioning = false)"
    # As a failed export leaves it. It names no columns, and must not replace a table.
    if not work.run(f"FROM {records} LIMIT 1"):
        raise LakemillError(Reason.BAD_FILE, "the file is empty: it needs one record at least")
    # A whole number becomes a DOUBLE if it is huge, or shares its column with a fraction.
    if work.run(f"{(written := _beyond_double(records))} LIMIT 1"):
        read = _beyond_double(f"(SELECT to_json(record) AS json FROM {rows} AS record)")
        for (number,) in work.run(f"{written} EXCEPT ALL {read} LIMIT 1"):
            raise LakemillError(Reason.BAD_FILE, f"the number {number[:60]} would be rounded: write it in quotes")
    return f"FROM {rows}"


def _beyond_double(records: str) -> str:
    """A query of the whole numbers in these records that no DOUBLE equals."""
    tokens = f"unnest(regexp_extract_all(json, {literal(_TEXT_OR_NUMBER)}))"
    return (
        rf"SELECT number FROM (SELECT {tokens} AS number FROM {records} WHERE regexp_matches(json, '\d{{16}}')) "
        r"WHERE number ~ '-?\d{16,}' AND printf('%.0f', TRY_CAST(number AS DOUBLE)) IS DISTINCT FROM number"
    )


def _strip_byte_order_mark(path: Path) -> None:
    with path.open("rb") as marked:
        if marked.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
            path.unlink()
            with path.open("wb") as plain:
                shutil.copyfileobj(marked, plain)
