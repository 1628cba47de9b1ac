"""Tells from a dbt seed's values, with no query, whether Lakemill's own reader would give another table."""

import datetime
import re
from pathlib import Path

from lakemill.errors import LakemillError
from lakemill_common.csvfile import layout, spellings
from lakemill_common.csvfile.dbt_seeds import DbtSeed, SeedColumn
from lakemill_common.csvfile.options import CsvOptions

_DAY = r"\d{4}-\d\d-\d\d"
# Both readers take these values for the same ones of the type, and neither can fail on them.
_READ_ALIKE = {
    "BOOLEAN": "(?i:true|false)",
    "INTEGER": r"0|-?[1-9]\d{0,8}",
    "BIGINT": r"0|-?[1-9]\d{0,17}",
    "DOUBLE": r"(0|-?[1-9]\d*|-0(?=\.\d*[1-9]))(\.\d+)?",
    "DATE": _DAY,
    "TIMESTAMP": rf"{_DAY}[ T]\d\d:\d\d:\d\d(\.\d{{1,6}})?",
}


def readers_differ(seed: DbtSeed, path: Path, options: CsvOptions) -> bool | None:
    """Returns None where only reading the seed with both can tell, or can show that a declared type fits."""
    known = spellings.all_for(options, seed.delimiter == ",")
    verdicts = [(column, _column_differs(column, known)) for column in seed.columns]
    if any(verdict is None and column.is_declared for column, verdict in verdicts) or not seed.is_regular:
        return None
    try:
        found = layout.find(path, options)
    except LakemillError:
        return None
    if found != layout.Layout(seed.delimiter, tuple(column.name for column in seed.columns)):
        return None
    if any(verdict for _, verdict in verdicts):
        return True
    return None if any(verdict is None for _, verdict in verdicts) else False


def _column_differs(column: SeedColumn, known: list[spellings.Spelling]) -> bool | None:
    if (column.is_declared and column.type == "VARCHAR") or _is_read_alike(column):
        return False
    if column.is_declared:
        return None
    filled = [text for text in column.texts if text.strip(" ")]
    # Whatever stays text here stays text there too, unless it has a spelling. The other way round, a type needs one.
    types = {each.type for each in known if each.may_fit(filled)}
    if any(text != text.strip() for text in filled) or column.type in types:
        return None
    if column.type == "VARCHAR":
        return None if types else False
    return True


def _is_read_alike(column: SeedColumn) -> bool:
    if not column.texts:
        return True
    if column.type not in _READ_ALIKE or not all(
        map(re.compile(_READ_ALIKE[column.type], re.ASCII).fullmatch, column.texts)
    ):
        return False
    if column.type == "DOUBLE":
        # Lakemill's reader takes a longer number only if a DOUBLE prints just so.
        return all(len(text) < 16 or repr(float(text)) == text for text in column.texts)
    try:
        return column.type not in ("DATE", "TIMESTAMP") or all(map(datetime.datetime.fromisoformat, column.texts))
    except ValueError:
        return False
