"""Gives a sheet's merged cells the meaning that a reader sees. In the file only the first of them has the value."""

from collections.abc import Sequence
from itertools import product

Cell = tuple[int, int]
Rows = list[list[str]]


def spread(rows: Rows, ranges: Sequence[tuple[Cell, Cell]], numbers: set[Cell]) -> bool:
    """Joins a header of several rows and fills labels down, in place. Returns whether a number spans rows.

    Such a number stays in its first row alone, so that a sum is the one that the spreadsheet gives.
    """
    height, width = len(rows), len(rows[0])
    first_of = {
        cell: (top, left)
        for (top, left), (bottom, right) in ranges
        for cell in product(range(top, min(bottom + 1, height)), range(left, min(right + 1, width)))
    }
    # A title has one cell, which is the first.
    start = end = next((index for index, row in enumerate(rows) if any(row[1:])), 0)
    while end + 1 < height and _names_groups(rows, end, first_of):
        end += 1
    if end > start:
        names = []
        for column in range(width):
            cells = dict.fromkeys(first_of.get((row, column), (row, column)) for row in range(start, end + 1))
            names.append(" ".join(filter(None, (rows[row][left].strip() for row, left in cells))))
        rows[start : end + 1] = [*([""] * width for _ in range(start, end)), names]
    below = [(cell, first) for cell, first in first_of.items() if cell[0] > first[0] > end and cell[1] == first[1]]
    for (row, column), first in below:
        if first not in numbers:
            rows[row][column] = rows[first[0]][column]
    return any(first in numbers for _, first in below)


def _names_groups(rows: Rows, index: int, first_of: dict[Cell, Cell]) -> bool:
    """Whether the next row names the columns under this row's wide cells, and has nothing under its other names."""
    wide = {first for (row, column), first in first_of.items() if row == index and column > first[1]}
    groups = {(row, column) for row, column in wide if row == index and rows[row][column]}
    for column, (name, under) in enumerate(zip(rows[index], rows[index + 1], strict=True)):
        if not under if first_of.get((index, column)) in groups else name and under:
            return False
    return bool(groups)
