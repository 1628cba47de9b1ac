"""Saves a sheet of a workbook as CSV, so that it is read by the same rules.

DuckDB's own reader takes each column's type from its first cell, and stops in silence at the first empty row.
"""

import csv
import datetime
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import python_calamine as calamine

from lakemill_common.csvfile.options import bad_file
from lakemill_runner.session.loading import merged_cells

# A cell holds a DOUBLE, and up to here that holds every whole number.
_EXACT = 2**53
# As a number, the section 1.10 would be the section 1.1.
_FRACTION = re.compile(r"-?\d+\.\d+")
# Only a formula that gives text, whose cell says t="str", may have an empty value.
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
_CHUNK_BYTES = 2**22


@dataclass
class Sheet:
    """What a sheet tells that its CSV cannot."""

    # The positions of the columns whose cells are text, though some look like fractions.
    text_columns: set[int] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)


def sheet_as_csv(path: Path, wanted: str) -> tuple[Path, Sheet]:
    parts, found = _parts_of(path), Sheet()
    is_ods = "content.xml" in parts  # The library cannot read its merged cells.
    try:
        with path.open("rb") as file:
            sheet = _chosen(book := calamine.CalamineWorkbook.from_filelike(file), wanted, not is_ods)
    except calamine.CalamineError as error:
        raise bad_file(f"cannot read the workbook: {error}") from error
    rows = _unmerged(sheet, found) if not is_ods and sheet.start and sheet.merged_cell_ranges else None
    with (copy := path.with_name("sheet.csv")).open("w", encoding="utf-8", newline="") as target:
        # The rows start at the sheet's first row, but at its first column that is in use.
        texts = rows or _texts(sheet.iter_rows() if sheet.end else (), found)
        writer = csv.writer(target, quoting=csv.QUOTE_ALL, lineterminator="\n")
        # One row of each gap stays, since it may be all that tells a title from the header.
        for is_filled, run in itertools.groupby(itertools.dropwhile(lambda row: not any(row), texts), any):
            writer.writerows(itertools.islice(run, None if is_filled else 1))
    if "xl/workbook.xml" in parts and (cell := _uncomputed_cell(path, book.sheet_names.index(sheet.name))):
        found.warnings.append(
            f"formulas such as that in {cell} were saved with no value, and are NULL: "
            "open the workbook in a spreadsheet program, and save it"
        )
    return copy, found


def _chosen(book: calamine.CalamineWorkbook, wanted: str, with_merges: bool) -> calamine.CalamineSheet:
    listed = ", ".join(map(repr, book.sheet_names))
    if wanted:
        if not (name := next((each for each in book.sheet_names if each.lower() == wanted.lower()), None)):
            raise bad_file(f"there is no sheet {wanted!r}: choose from {listed}")
        return book.get_sheet_by_name(name, load_merged_cells=with_merges)
    shown = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
    filled = (sheet for each in shown if (sheet := book.get_sheet_by_name(each, load_merged_cells=with_merges)).end)
    if not (first := next(filled, None)):
        raise bad_file(f"no visible sheet has any cells: name one of {listed} with --sheet")
    if next(filled, None):
        raise bad_file(f"the workbook has several sheets: name one of {listed} with --sheet")
    return first


def _unmerged(sheet: calamine.CalamineSheet, found: Sheet) -> merged_cells.Rows:
    assert sheet.start
    cells, margin = list(sheet.iter_rows()), sheet.start[1]
    ranges = [
        ((top, left - margin), (bottom, right - margin))
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ()
        if top < len(cells) and 0 <= left - margin < sheet.width
    ]
    numbers = {(row, column) for (row, column), _ in ranges if _is_number(cells[row][column])}
    if merged_cells.spread(rows := list(_texts(cells, found)), ranges, numbers):
        found.warnings.append("a number in a cell that is merged over several rows stands only in the first of them")
    return rows


def _texts(rows: Iterable[Sequence[object]], found: Sheet) -> Iterator[list[str]]:
    """Yields each row as text, and at their end notes which columns must stay so."""
    with_numbers, with_fractions = set[int](), set[int]()
    for row in rows:
        for column, cell in enumerate(row):
            if _is_number(cell):
                with_numbers.add(column)
            elif isinstance(cell, str) and _FRACTION.fullmatch(cell):
                with_fractions.add(column)
        yield list(map(_text, row))
    found.text_columns = with_fractions - with_numbers


def _is_number(cell: object) -> bool:
    return type(cell) in (int, float)


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _EXACT:
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        # Python would write "1 day, 12:00:00", which DuckDB cannot cast to an INTERVAL.
        hours, rest = divmod(abs(cell), datetime.timedelta(hours=1))
        return f"{'-' * (cell.days < 0)}{hours:02}{str(rest).removeprefix('0')}"
    return str(cell)


def _parts_of(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []


def _uncomputed_cell(path: Path, position: int) -> str:
    """Libraries write a formula without its value, and the reader takes such a cell for an empty one."""
    with zipfile.ZipFile(path) as archive:
        sheets, links = (
            ElementTree.fromstring(archive.read(part)) for part in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
        )
        sheet = sheets.findall("{*}sheets/{*}sheet")[position]
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        with archive.open(str(PurePosixPath("/xl", target)).lstrip("/")) as part:
            text = b""
            while chunk := part.read(_CHUNK_BYTES):
                if found := _UNCOMPUTED.search(text := text[max(text.rfind(b"<c "), 0) :] + chunk):
                    return found[1].decode()
    return ""
