"""This module writes rows as an Excel workbook. A value that Excel would change is written as text."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from lakemill.tables import identifier
from lakemill_runner.faults import refusal
from lakemill_runner.session.unit_of_work import UnitOfWork

# Excel's limits. A sheet has one more row, for the names.
_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS, _DIGITS = 2**20 - 1, 2**14, 2**15 - 1, 15
_MAX_WIDTH = 60
# Beyond these Excel has only zero and an error.
_IN_RANGE = "{0} = 0 OR abs({0}::DOUBLE) BETWEEN 2.2251e-308 AND 9.99999999999999e307"
# Excel counts days, and gets those before March 1900 wrong. It rounds to milliseconds, even into the next day.
_AS_DAYS = (
    "CASE WHEN {0}::TIMESTAMP >= '1900-03-01' AND {0}::TIMESTAMP < '10000-01-01' "
    "THEN epoch(date_trunc('millisecond', {0}::TIMESTAMP)) / 86400 + 25569 END"
)


def write(work: UnitOfWork, sql: str, path: Path, sheet_name: str) -> int:
    """Returns the number of rows."""
    import xlsxwriter

    shape, count = work.shape(sql), work.value(f"SELECT count(*) FROM (\n{sql}\n)")
    if count > _MAX_ROWS or len(shape) > _MAX_COLUMNS:
        raise refusal(
            f"a sheet holds {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns, and there are {count:,} of {len(shape):,}: "
            "write Parquet or CSV instead"
        )
    cells = [_cell(identifier(name), kind) for name, kind in shape]
    pairs = (f"{value}, {identifier(name)}::VARCHAR" for (name, _), (value, _) in zip(shape, cells, strict=True))
    options = {"constant_memory": True, "tmpdir": str(work.scratch), "use_zip64": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as book:
        sheet, bold = book.add_worksheet(sheet_name or None), book.add_format({"bold": True})
        styles = [book.add_format({"num_format": style}) for _, style in cells]
        widths = [len(name) + 2 for name, _ in shape]  # The filter's button stands beside the name.
        for column, (name, _) in enumerate(shape):
            _write_text(sheet, 0, column, name, bold)

        def fill(result: duckdb.DuckDBPyConnection) -> int:
            line = 0
            for line, row in enumerate(_rows(result), 1):
                for column, (value, text) in enumerate(zip(row[::2], row[1::2], strict=True)):
                    if text is None:
                        continue
                    if len(text) > _MAX_CHARACTERS:
                        limit = f"a cell holds {_MAX_CHARACTERS:,} characters"
                        raise refusal(f"{limit}, and {shape[column][0]} has {len(text):,} in row {line:,}")
                    widths[column] = max(widths[column], len(text))
                    if value is None:
                        _write_text(sheet, line, column, text, None)
                    else:
                        sheet.write(line, column, value, styles[column])
            return line

        written = work.fetch(f"SELECT {', '.join(pairs)} FROM (\n{sql}\n)", fill)
        for column, width in enumerate(widths):
            sheet.set_column(column, column, min(width + 2, _MAX_WIDTH))
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, written, len(shape) - 1)
    return written


def _cell(column: str, kind: DuckDBPyType) -> tuple[str, str]:
    """Returns SQL for the value as a number or a truth, which is NULL where it must be text, and its Excel format."""
    if kind.id == "boolean":
        return column, "General"
    if kind.id in ("float", "double"):
        return f"CASE WHEN {_IN_RANGE.format(column)} THEN {column}::VARCHAR::DOUBLE END", "General"
    if kind.id == "decimal" or re.fullmatch("u?(tiny|small|big|huge)?int(eger)?", kind.id):
        digits = f"length(trim(translate({column}::VARCHAR, '-.', ''), '0'))"
        scale = dict(kind.children)["scale"] if kind.id == "decimal" else 0
        return f"CASE WHEN {digits} <= {_DIGITS} THEN {column}::VARCHAR::DOUBLE END", f"{0:.{scale}f}"
    if kind.id == "date" or kind.id.startswith("timestamp"):
        return _AS_DAYS.format(column), "yyyy-mm-dd" if kind.id == "date" else "yyyy-mm-dd hh:mm:ss"
    if kind.id == "time":
        return f"CASE WHEN hour({column}) < 24 THEN epoch_us({column}) // 1000 / 86400000 END", "hh:mm:ss"
    return "NULL", "General"


def _rows(result: duckdb.DuckDBPyConnection) -> Iterator[tuple[Any, ...]]:
    return itertools.chain.from_iterable(iter(lambda: result.fetchmany(2048), []))


def _write_text(sheet: Any, line: int, column: int, text: str, style: Any) -> None:
    """Unlike the library's `write`, this never makes a formula or a link of the text."""
    # The library takes such a text for XML of its own, unless it comes in parts.
    if text.startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(line, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(line, column, text, style)
