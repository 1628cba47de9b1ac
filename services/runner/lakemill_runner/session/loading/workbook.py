"""Saves a sheet of a workbook as CSV, so that it is read by the same rules.

DuckDB's own reader takes each column's type from its first cell, and stops in silence at the first empty row.
"""

import csv
from pathlib import Path

import python_calamine as calamine

from lakemill_common.csvfile.options import bad_file

# A cell holds a DOUBLE, and up to here that holds every whole number.
_EXACT = 2**53


def sheet_as_csv(path: Path, wanted: str) -> Path:
    try:
        with path.open("rb") as file:
            sheet = _chosen(calamine.CalamineWorkbook.from_filelike(file), wanted)
    except calamine.CalamineError as error:
        raise bad_file(f"cannot read the workbook: {error}") from error
    with (copy := path.with_name("sheet.csv")).open("w", encoding="utf-8", newline="") as target:
        # The rows start at the sheet's first row, but at its first column that is in use.
        rows = filter(any, (list(map(_text, row)) for row in sheet.iter_rows())) if sheet.end else ()
        csv.writer(target, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return copy


def _chosen(book: calamine.CalamineWorkbook, wanted: str) -> calamine.CalamineSheet:
    listed = ", ".join(map(repr, book.sheet_names))
    if wanted:
        if not (name := next((each for each in book.sheet_names if each.lower() == wanted.lower()), None)):
            raise bad_file(f"there is no sheet {wanted!r}: choose from {listed}")
        return book.get_sheet_by_name(name)
    shown = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
    filled = (sheet for sheet in map(book.get_sheet_by_name, shown) if sheet.end)
    if not (first := next(filled, None)):
        raise bad_file(f"no visible sheet has any cells: name one of {listed} with --sheet")
    if next(filled, None):
        raise bad_file(f"the workbook has several sheets: name one of {listed} with --sheet")
    return first


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _EXACT:
        return str(int(cell))
    return str(cell)
