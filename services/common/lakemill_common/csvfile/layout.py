"""Finds where the table lies in a CSV file: its separator, its header, and the lines that are not rows."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from lakemill.errors import LakemillError, Reason
from lakemill.tables import fold, literal
from lakemill_common.csvfile.options import CsvOptions, bad_file

MAX_COLUMNS = 10_000
MAX_ROW_BYTES = 32 * 2**20

_HEAD_LINES = 200
_VALUE_LIKE = re.compile(r"[-+]?\d[\d.,:/ -]*")

csv.field_size_limit(MAX_ROW_BYTES)


@dataclass(frozen=True)
class Layout:
    """Says how a CSV file is laid out, and gives the SQL that reads its rows as text."""

    delimiter: str
    encoding: str
    # Records before the header.
    preamble: int
    # A column that has no name in the header has "" here.
    names: list[str]
    space_after_delimiter: bool
    warnings: list[str]

    @property
    def is_readable_in_place(self) -> bool:
        """Whether DuckDB can read the file without a tidy copy."""
        return not (self.preamble or self.encoding or self.space_after_delimiter)

    def rows_sql(self, path: Path) -> str:
        """The rows as text, in columns c0, c1, …"""
        columns = [f"c{index}" for index in range(len(self.names))]
        types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
        return (
            f"(FROM read_csv({path_sql(path)}, auto_detect = false, header = true, columns = {{{types}}}, "
            f"delim = {literal(self.delimiter)}, quote = '\"', escape = '\"', hive_partitioning = false, "
            f"max_line_size = {MAX_ROW_BYTES}, buffer_size = {MAX_ROW_BYTES}) "
            f"WHERE coalesce({', '.join(columns)}) IS NOT NULL)"
        )

    def tidy_rows_sql(self, path: Path) -> str:
        """The same from a copy in UTF-8, with one kind of line end and no empty rows."""
        copy = path.with_name("tidy.csv")
        with opened(path, self.encoding) as source, copy.open("w", encoding="utf-8", newline="") as target:
            reader = csv.reader(source, delimiter=self.delimiter, skipinitialspace=self.space_after_delimiter)
            writer = csv.writer(target, delimiter=self.delimiter, quoting=csv.QUOTE_ALL, lineterminator="\n")
            for row in itertools.islice(reader, self.preamble, None):
                if not "".join(row).strip():
                    continue
                if len(row) != (width := len(self.names)):
                    raise bad_file(f"line {reader.line_num} has {len(row)} fields, but the header has {width}")
                writer.writerow(row)
        refuse_open_quote(path, self.encoding, self.delimiter, skips_spaces=self.space_after_delimiter)
        return self.rows_sql(copy)


def find(path: Path, options: CsvOptions) -> Layout:
    with opened(path, options.encoding) as file:
        lines = list(itertools.islice(file, _HEAD_LINES))
        delimiter = _delimiter(lines, options.delimiter)
        rows = list(csv.reader(lines, delimiter=delimiter))
        width = _width(rows)
        if not width:
            raise bad_file("the file is empty: it needs a header line at least")
        check_width(width)
        start = next((index for index, row in enumerate(rows) if _could_be_header(row, width)), 0)
        spaced = len(rows[start]) > 1 and all(cell.startswith(" ") for cell in rows[start][1:])
        header = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced))[start]
    names = [cell.strip() for cell in header]
    skipped = [delimiter.join(row).strip(delimiter + " ") for row in rows[:start] if "".join(row).strip()]
    looks_like_a_row = any(_VALUE_LIKE.fullmatch(name) for name in names)
    if skipped and looks_like_a_row:
        raise bad_file(f"cannot find the header: {skipped[-1][:60]!r} names too few of the {width} columns")
    if start and _may_be_one_column(rows[start - 1], rows[start:]):
        hint = f"remove the title, or put quotes around the values that hold {delimiter!r}"
        raise bad_file(f"{rows[start - 1][0][:60]!r} may be a title, or the header of one column: {hint}")
    warnings = [f"skipped a line above the header: {line[:60]!r}" for line in skipped if not line.startswith("sep=")]
    if looks_like_a_row:
        warnings.append(f"the first line is taken as the header, though it holds numbers: {', '.join(names)[:60]!r}")
    return Layout(delimiter, options.encoding, start, _distinct(names), spaced, warnings)


@contextlib.contextmanager
def opened(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding or "utf-8-sig", newline="") as file:
            yield file
    except UnicodeError as error:
        hint = "save it as UTF-8, or name its encoding when you load it"
        raise bad_file(f"the file is not {encoding or 'UTF-8'} text: {hint}") from error
    except (LookupError, csv.Error) as error:
        raise bad_file(str(error)) from error


def path_sql(path: Path) -> str:
    """A path is a glob to DuckDB, so its special characters are escaped."""
    return literal(re.sub(r"[\[*?]", r"[\g<0>]", str(path)))


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise LakemillError(Reason.LIMIT_EXCEEDED, f"the file has over {MAX_COLUMNS:,} columns")


def refuse_open_quote(path: Path, encoding: str, delimiter: str, *, skips_spaces: bool = False) -> None:
    """A quote that never closes would swallow the rest of the file into one value."""
    with opened(path, encoding) as source:
        lines = itertools.chain(source, ["\n", "end"])
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skips_spaces)
        *before, (_, last) = collections.deque(((reader.line_num, row) for row in reader), 2)
    if last != ["end"]:
        raise bad_file(f"a quote opens in the row at line {before[0][0] + 1 if before else 1} and never closes")


def checked_delimiter(given: str) -> str:
    given = "\t" if given in ("\\t", "tab") else given
    if len(given) > 1:
        raise bad_file(f"the delimiter must be one character, not {given!r}")
    return given


def _delimiter(lines: list[str], given: str) -> str:
    if (given := checked_delimiter(given)) or (lines and (given := "".join(re.findall(r"^sep=(.)\s*$", lines[0])))):
        return given

    def evenness(delimiter: str) -> tuple[int, int]:
        rows = list(csv.reader(lines, delimiter=delimiter))
        width = _width(rows)
        # A separator that is not in the header is text: a column of "1;2" and "3;4" is still one column.
        header = next((row for row in rows if len(row) == width), [])
        if width < 2 or (header != rows[0] and any(map(_VALUE_LIKE.fullmatch, header))):
            return 0, 0
        return sum(len(row) == width for row in rows), width

    return max(",;\t|", key=evenness)


def _width(rows: list[list[str]]) -> int:
    """The commonest number of fields; of two as common, the one seen first, unless that is a title."""
    widths = collections.Counter(len(row) for row in rows if "".join(row).strip())
    return max(widths, key=lambda width: (widths[width], width > 1), default=0)


def _could_be_header(row: list[str], width: int) -> bool:
    filled = sum(bool(cell.strip()) for cell in row)
    if len(row) < width or not filled:
        return False
    # A spreadsheet pads a title to the table's width. A data frame's index has no name, and comes first.
    return filled > width / 2 or width <= 2


def _may_be_one_column(above: list[str], rows: list[list[str]]) -> bool:
    """A spreadsheet pads its title, and a number below a word shows that the word is a header."""
    is_lone = len(above) == 1 and bool(above[0].strip()) and not above[0].startswith("sep=")
    return is_lone and not any(_VALUE_LIKE.fullmatch(cell.strip()) for row in rows for cell in row)


def _distinct(names: list[str]) -> list[str]:
    repeated = [name for name, count in collections.Counter(map(fold, names)).items() if name and count > 1]
    if repeated:
        raise bad_file(f"two columns are named {repeated[0]!r}: rename one")
    last_named = max((index for index, name in enumerate(names) if name), default=0)
    return [name or (f"column{index}" if index <= last_named else "") for index, name in enumerate(names)]
