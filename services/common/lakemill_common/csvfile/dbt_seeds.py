"""Reads a dbt project's seed as dbt-duckdb does: line 1 is the header, and each value is cast to its column's type."""

import csv
import datetime
import decimal
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from lakemill.tables import fold, identifier, literal
from lakemill_common.csvfile import layout, quoting
from lakemill_common.csvfile.options import CsvOptions, Reading, bad_file

_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_SHORT_INTEGER = re.compile(r"-?\d{1,9}", re.ASCII)
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
_SINGLE_QUOTED = re.compile(r" ?'([^']|'')*' *")
# All of a column's values must have one of these spellings.
_MOMENTS = (
    ("DATE", re.compile(r"(\d{4})-(\d\d?)-(\d\d?)", re.ASCII)),
    ("TIMESTAMP", re.compile(r"(\d{4})-(\d\d?)-(\d\d?) +(\d\d?):(\d\d?):(\d\d?)", re.ASCII)),
    (
        "TIMESTAMP",
        re.compile(r"(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d)(?::(\d\d)(?:\.\d+)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?", re.ASCII),
    ),
)
# What a cast to each type drops from a value that matches.
_LOSSES = {
    "INTEGER": (re.compile(r"0\d.*"), "leading zeros"),
    "BIGINT": (re.compile(r"0\d.*"), "leading zeros"),
    "DOUBLE": (re.compile(r"0\d.*"), "leading zeros"),
    "TIMESTAMP": (re.compile(r".*T.*[-+](?!00(:?00)?$).*"), "offset"),
}


class SeedColumn(NamedTuple):
    """Holds a column of a seed, with its distinct values but those that mean NULL."""

    name: str
    type: str
    is_declared: bool
    texts: set[str]


class DbtSeed(NamedTuple):
    """Holds a query of a seed's rows, and what the one pass over its file has found."""

    reading: Reading
    delimiter: str
    columns: list[SeedColumn]
    # It has double quotes or none, and no row of only blanks.
    is_regular: bool


def read(path: Path, options: CsvOptions) -> DbtSeed:
    delimiter = layout.checked_delimiter(options.delimiter) or ","
    names, columns, has_blank_row = _names_and_values(path, delimiter)
    read_as, selected, warnings, found = [], [], [], []
    quote = '"'
    if example := _single_quoted(path, columns):
        quote = "'"
        warnings.append(f"single quotes enclose values, as in dbt, so {example} loses them. Double quotes keep them")
    for name, texts in zip(names, columns, strict=True):
        value = identifier(name)
        # A declared type is left to the reader, which like dbt's COPY also knows dates such as 31/01/2026.
        read_as.append(f"{literal(name)}: {literal(options.column_types.get(name, 'VARCHAR'))}")
        values, declared = texts - {"", *options.null_values}, options.column_types.get(name)
        filled = {text.strip() for text in values} - {""}
        kind = declared or _type_of(filled)
        found.append(SeedColumn(name, kind, bool(declared), values))
        if not declared and kind != "VARCHAR":
            value = f"CAST(nullif(trim({value}), '') AS {kind})"
            warnings += _losses(name, kind, filled)
        selected.append(f"{value} AS {identifier(name)}")
    nulls = ", ".join(map(literal, ("", *options.null_values)))
    # Every row's width is checked by now, so the lax mode only lets line ends of several kinds through.
    rows = (
        f"read_csv({layout.path_sql(path)}, header = true, skip = 0, columns = {{{', '.join(read_as)}}}, "
        f"delim = {literal(delimiter)}, quote = {literal(quote)}, escape = {literal(quote)}, "
        f"comment = '', nullstr = [{nulls}], "
        f"auto_detect = {bool(options.column_types)}, strict_mode = false, hive_partitioning = false, "
        f"max_line_size = {layout.MAX_ROW_BYTES}, buffer_size = {layout.MAX_ROW_BYTES})"
    )
    reading = Reading(f"SELECT {', '.join(selected)} FROM {rows}", warnings)
    return DbtSeed(reading, delimiter, found, is_regular=not (example or has_blank_row))


def column_names(header: list[str]) -> list[str]:
    """A column with no name gets its letter, and a repeated name gets a number."""
    names: dict[str, str] = {}
    for index, written in enumerate(header):
        name = stem = written or chr(ord("a") + index % 26) * (index // 26 + 1)
        count = 1
        while fold(name) in names:
            name = f"{stem}_{(count := count + 1)}"
        names[fold(name)] = name
    return list(names.values())


def _names_and_values(path: Path, delimiter: str) -> tuple[list[str], list[set[str]], bool]:
    """Returns the columns' names, their distinct values, and whether some row is blank."""
    with layout.opened(path, "") as file:
        quoting.refuse_open_quote(lines := list(file), delimiter)
        reader, has_blank_row = csv.reader(lines, delimiter=delimiter), False
        if not (header := next(reader, [])):
            raise bad_file("line 1 is empty: it must be the header")
        layout.check_width(len(header))
        columns: list[set[str]] = [set() for _ in header]
        for row in reader:
            # To DuckDB an empty line is a row where there is only one column.
            has_blank_row |= not "".join(row).strip() and (bool(row) or len(header) == 1)
            if not row:
                continue
            if len(row) != len(header):
                hint = f"line 1 must be the header, and {delimiter!r} the `delimiter`"
                found = f"line {reader.line_num} has {len(row)} fields, but the header has {len(header)}"
                raise bad_file(f"{found}: {hint}")
            for column, text in zip(columns, row, strict=True):
                column.add(text)
    return column_names(header), columns, has_blank_row


def _single_quoted(path: Path, columns: list[set[str]]) -> str:
    """Returns a value in single quotes, if dbt-duckdb would take those for the file's quotes.

    It does so where the file has no double quote, and every value that opens with a single one is well closed.
    """
    opened = [text for texts in columns for text in texts if text.startswith(("'", " '"))]
    if not opened or b'"' in path.read_bytes() or not all(map(_SINGLE_QUOTED.fullmatch, opened)):
        return ""
    return min(opened)


def _type_of(texts: set[str]) -> str:
    """Returns dbt's type for these values. Where dbt's would make it fail, this is a wider one."""
    # Most columns of a large seed are ids and counts, and this is ten times quicker than what follows.
    if all(map(_SHORT_INTEGER.fullmatch, texts)):
        return "INTEGER"
    finite = {text for text in texts if not _NOT_FINITE.fullmatch(text)}
    if finite and all(map(_NUMBER.fullmatch, finite)):
        numbers = list(map(decimal.Decimal, finite))
        if finite != texts or any(each != each.to_integral_value() for each in numbers):
            return "DOUBLE"
        for kind, bits in (("INTEGER", 31), ("BIGINT", 63)):
            if all(-(2**bits) <= each < 2**bits for each in numbers):
                return kind
        return "DOUBLE" if any("e" in text.lower() for text in texts) else "VARCHAR"
    for kind, pattern in _MOMENTS:
        if _are_moments(texts, pattern):
            return kind
    return "BOOLEAN" if all(text.lower() in ("true", "false") for text in texts) else "VARCHAR"


def _are_moments(texts: set[str], pattern: re.Pattern[str]) -> bool:
    """Tells whether every text has this spelling, and names a day and a time that exist."""
    fields = [found.groups("0") for found in itertools.takewhile(bool, map(pattern.fullmatch, texts)) if found]
    if len(fields) < len(texts):
        return False
    try:
        # A column of times has many for each day, which is looked up in the calendar only once.
        for day in {each[:3] for each in fields}:
            datetime.date(*map(int, day))
        for clock in {each[3:] for each in fields}:
            datetime.time(*map(int, clock))  # type: ignore[arg-type]
    except ValueError:
        return False
    return True


def _losses(name: str, kind: str, texts: set[str]) -> list[str]:
    if kind not in _LOSSES or not (lossy := min(filter(_LOSSES[kind][0].fullmatch, texts), default="")):
        return []
    loss = f"column {identifier(name)} is {kind}, as in dbt, so {lossy!r} loses its {_LOSSES[kind][1]}"
    return [f"{loss}. `column_types` can give it another type"]
