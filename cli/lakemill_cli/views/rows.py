"""This module lays out a query's rows as a table, however many there are."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence

from lakemill.v1.step_pb2 import Column
from lakemill_cli import text

# The first batch sets the columns' widths. A later value that is wider pushes its row out, and is never cut.
_BATCH_ROWS = 1000
_MAX_PADDING = 80
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|DOUBLE|FLOAT|DECIMAL\(\d+,\d+\)")


def table(columns: Sequence[Column], chunks: Iterable[bytes]) -> Iterator[str]:
    """Blocks of lines, from bytes in ROW_FORMAT_TEXT."""
    rows = (["NULL" if cell is None else text.safe_line(cell) for cell in json.loads(line)] for line in _lines(chunks))
    header, numeric = (
        [text.safe_line(each.name) for each in columns],
        [bool(_NUMERIC.fullmatch(x.type)) for x in columns],
    )
    batch, count = list(itertools.islice(rows, _BATCH_ROWS)), 0
    widths = [min(width, _MAX_PADDING) for width in text.column_widths([header, *batch])]
    yield text.aligned(header, widths, numeric) + "\n" + "  ".join("-" * width for width in widths) + "\n"
    while batch:
        count += len(batch)
        yield "".join(text.aligned(row, widths, numeric) + "\n" for row in batch)
        batch = list(itertools.islice(rows, _BATCH_ROWS))
    yield f"({text.counted(count, 'row')})\n"


def drawing(chunks: Iterable[bytes]) -> Iterator[str]:
    """Yields the lines of a query's plan, which need no heading."""
    return (f"{text.safe_line(json.loads(line)[0])}\n" for line in _lines(chunks))


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pieces: list[bytes] = []
    for chunk in chunks:
        pieces.append(chunk)
        if b"\n" in chunk:
            *whole, rest = b"".join(pieces).split(b"\n")
            pieces = [rest]
            yield from whole
    yield from filter(None, [b"".join(pieces)])
