"""This module prints rows under a header, as a table for people or as CSV for programs."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC
from typing import TextIO

from google.protobuf.timestamp_pb2 import Timestamp

from lakemill.v1.step_pb2 import TableName
from lakemill_cli import text

# A float is a number of seconds.
Cell = str | bool | int | float | Timestamp | TableName | None


@dataclass(frozen=True)
class Listing:
    """A listing is a command's main table: a header, and rows of cells."""

    header: Sequence[str]
    # Often a generator, so that a format that does not print the rows does not pay for them.
    rows: Iterable[Sequence[Cell]]
    # This sentence is printed in place of a table with no rows.
    when_empty: str = ""
    # The header holds a user's column names, which are shown as they are.
    keep_header: bool = False

    def lines(self) -> Iterator[str]:
        """Leaves out the columns that are empty in every row."""
        if not (rows := list(self.rows)):
            yield from filter(None, [self.when_empty])
            return
        columns = [
            (name, [text.safe_line(shown(cell)) for cell in cells], any(type(cell) in (int, float) for cell in cells))
            for name, cells in zip(self.header, zip(*rows, strict=True), strict=True)
        ]
        columns = [column for column in columns if any(column[1])]
        table = list(zip(*([self._title(name), *cells] for name, cells, _ in columns), strict=True))
        widths, numeric = text.column_widths(table), [numeric for _, _, numeric in columns]
        yield from (text.aligned(row, widths, numeric) for row in table)

    def _title(self, name: str) -> str:
        return text.safe_line(name) if self.keep_header else name.upper().replace("_", " ")

    def write_csv(self, file: TextIO, with_header: bool = True) -> None:
        writer = csv.writer(file, lineterminator="\n")
        if with_header:
            writer.writerow(self.header)
        writer.writerows([_exact(cell) for cell in row] for row in self.rows)


def shown(cell: Cell) -> str:
    match cell:
        case None | Timestamp(seconds=0) | TableName(name=""):
            return ""
        case Timestamp():
            return f"{cell.ToDatetime(UTC).astimezone():%Y-%m-%d %H:%M:%S}"
        case TableName():
            return f"{cell.schema}.{cell.name}"
        case bool():
            return "yes" if cell else "no"
        case int():
            return f"{cell:,}"
        case float():
            return text.duration(cell)
        case _:
            return cell


def facts(**named: Cell) -> Iterator[str]:
    """A line of `name: value` for each that has a value."""
    return (f"{name.replace('_', ' ')}: {shown(cell)}" for name, cell in named.items() if shown(cell))


def _exact(cell: Cell) -> object:
    match cell:
        case Timestamp() if cell.seconds:
            return cell.ToJsonString()
        case bool():
            return str(cell).lower()
        case int() | float():
            return round(cell, 3)
        case _:
            return text.safe_cell(shown(cell))
