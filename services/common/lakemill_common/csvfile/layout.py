"""Finds where the table lies in a CSV file: its separator, its header, and the lines that are not rows."""

import codecs
import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TextIO

from lakemill.errors import LakemillError, Reason
from lakemill.tables import fold, literal
from lakemill_common.csvfile import quoting
from lakemill_common.csvfile.options import Care, CsvOptions, bad_file

MAX_COLUMNS = 10_000
MAX_ROW_BYTES = 32 * 2**20

_HEAD_LINES = 200
_VALUE_LIKE = re.compile(r"[-+]?\d[\d.,:/ -]*")

csv.field_size_limit(MAX_ROW_BYTES)


@dataclass(frozen=True)
class Layout:
    """Says how a CSV file is laid out. Files with equal layouts can be read together."""

    delimiter: str
    # A column that has no name in the header has "" here.
    names: tuple[str, ...]
    has_header: bool = True
    escape: str = '"'
    encoding: str = ""
    # Records before the header.
    preamble: int = 0
    space_after_delimiter: bool = False
    warnings: tuple[str, ...] = field(default=(), compare=False)

    @property
    def is_readable_in_place(self) -> bool:
        """Whether DuckDB can read the file without a tidy copy."""
        return not (self.preamble or self.encoding or self.space_after_delimiter)

    def rows_sql(self, paths: Iterable[Path], aliases: Mapping[str, str], path_column: str) -> str:
        """Returns a query of the rows as text. `aliases` says what to call each column, by its folded name."""
        columns = {f"f{index}": name for index, name in enumerate(self.names)}
        types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
        selected = [f"{column} AS {aliases[fold(name)]}" for column, name in columns.items() if name]
        kept = f"coalesce({', '.join(columns)}) IS NOT NULL"
        if unnamed := ", ".join(column for column, name in columns.items() if not name):
            stray = f"trim(concat({unnamed}))"
            complaint = f"'a column that the header does not name holds the value ' || {stray}"
            kept = f"CASE WHEN {stray} <> '' THEN error({complaint}) ELSE {kept} END"
        return (
            f"SELECT {', '.join(filter(None, (*selected, path_column)))} "
            f"FROM read_csv([{', '.join(map(path_sql, paths))}], auto_detect = false, header = {self.has_header}, "
            f"columns = {{{types}}}, delim = {literal(self.delimiter)}, quote = '\"', escape = {literal(self.escape)}, "
            f"filename = {literal(path_column) if path_column else 'false'}, hive_partitioning = false, "
            f"max_line_size = {MAX_ROW_BYTES}, buffer_size = {MAX_ROW_BYTES}) WHERE {kept}"
        )

    def tidied(self, path: Path) -> "tuple[Layout, Path]":
        """Writes a copy beside the file, in UTF-8, with doubled quotes, one kind of line end and no empty rows."""
        copy, width = path.with_name("tidy.csv"), len(self.names)
        with opened(path, self.encoding) as source, copy.open("w", encoding="utf-8", newline="") as target:
            lines = quoting.doubled(source, self.escape)
            reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.space_after_delimiter)
            writer = csv.writer(target, delimiter=self.delimiter, quoting=csv.QUOTE_ALL, lineterminator="\n")
            for row in itertools.islice(reader, self.preamble, None):
                if not "".join(row).strip():
                    continue
                if len(row) != width:
                    expected = "the header has" if self.has_header else "the table has"
                    hint = ". If a backslash escapes its quotes, say so: --escape '\\'" * ("\\" in "".join(row))
                    raise bad_file(f"line {reader.line_num} has {len(row)} fields, but {expected} {width}{hint}")
                writer.writerow(row)
        with opened(path, self.encoding) as source:
            quoting.refuse_open_quote(quoting.doubled(source, self.escape), self.delimiter, self.space_after_delimiter)
        return Layout(self.delimiter, self.names, self.has_header), copy


def find(path: Path, options: CsvOptions, care: Care = Care.ALL_LINES) -> Layout:
    """Looks at the first lines. With the most care it looks at all of them for how quotes are escaped."""
    if options.escape not in ("", '"', "\\"):
        raise bad_file(f"the escape must be a quote or a backslash, not {options.escape!r}")
    with path.open("rb") as file:
        # Excel's "Unicode Text" and PowerShell's output are such files.
        if not options.encoding and file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            options = replace(options, encoding="utf-16")

    def all_lines() -> Iterator[str]:
        with opened(path, options.encoding) as file:
            yield from file

    head = list(itertools.islice(all_lines(), _HEAD_LINES))
    try:
        delimiter = _delimiter(head, options.delimiter)
        escape = options.escape or quoting.escape_in(all_lines if care is Care.ALL_LINES else head.__iter__, delimiter)
        if (lines := list(quoting.doubled(head, escape))) != head:
            delimiter = _delimiter(lines, options.delimiter)
        rows = list(csv.reader(lines, delimiter=delimiter))
    except csv.Error as error:
        raise bad_file(str(error)) from error
    if not (width := _width(rows)):
        raise bad_file("the file is empty" + ": it needs a header line at least" * (not options.no_header))
    check_width(width)
    if options.no_header:
        names = list(options.column_names) or [f"column{index}" for index in range(width)]
        if len(names) != width:
            raise bad_file(f"the file has {width} columns, but there are {len(names)} names: {', '.join(names)[:200]}")
        return Layout(delimiter, _distinct(names), False, escape, options.encoding)
    return replace(_with_header(lines, rows, width, delimiter), escape=escape, encoding=options.encoding)


def _with_header(lines: list[str], rows: list[list[str]], width: int, delimiter: str) -> Layout:
    start = next((index for index, row in enumerate(rows) if _could_be_header(row, width)), 0)
    if width == 2:
        start += _lines_of_title(rows[start:])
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
    return Layout(delimiter, _distinct(names), preamble=start, space_after_delimiter=spaced, warnings=tuple(warnings))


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


def _lines_of_title(rows: list[list[str]]) -> int:
    """Above two columns, a padded title looks like a header that lacks a name. An empty row or a number tells."""
    header = next((index for index, row in enumerate(rows) if "".join(row[1:]).strip()), 0)
    is_set_off = any(not "".join(row).strip() for row in rows[1:header])
    has_numbers = any(_VALUE_LIKE.fullmatch(cell.strip()) for row in rows[header + 1 :] for cell in row)
    is_header = all(cell.strip() and not _VALUE_LIKE.fullmatch(cell.strip()) for cell in rows[header])
    return header if is_header and (is_set_off or (has_numbers and header == 1)) else 0


def _may_be_one_column(above: list[str], rows: list[list[str]]) -> bool:
    """A spreadsheet pads its title, and a number below a word shows that the word is a header."""
    is_lone = len(above) == 1 and bool(above[0].strip()) and not above[0].startswith("sep=")
    return is_lone and not any(_VALUE_LIKE.fullmatch(cell.strip()) for row in rows for cell in row)


def _distinct(names: list[str]) -> tuple[str, ...]:
    repeated = [name for name, count in collections.Counter(map(fold, names)).items() if name and count > 1]
    if repeated:
        raise bad_file(f"two columns are named {repeated[0]!r}: rename one")
    last_named = max((index for index, name in enumerate(names) if name), default=0)
    return tuple(name or (f"column{index}" if index <= last_named else "") for index, name in enumerate(names))
