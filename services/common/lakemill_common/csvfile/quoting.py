"""Handles the quotes of a CSV file. Inside quotes, most writers double one. MySQL and Spark put a backslash first."""

import collections
import csv
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator

from lakemill_common.csvfile.options import bad_file

_QUOTE_OR_PAIR = re.compile(r'"|\\.', re.DOTALL)
_UNESCAPED = {'\\"': '""', "\\\\": "\\", "\\\n": "\n"}


def escape_in(lines: Callable[[], Iterable[str]], delimiter: str) -> str:
    """A backslash before a quote may also end a path, so it is an escape only if that gives fewer broken rows."""
    if not any('\\"' in line for line in lines()):
        return '"'
    return min('"\\', key=lambda escape: _odd_rows(doubled(lines(), escape), delimiter))


def doubled(lines: Iterable[str], escape: str) -> Iterator[str]:
    """Rewrites backslashes as doubled quotes. Outside quotes they stay, where Python's own reader would drop them."""
    is_inside = False

    def rewritten(found: re.Match[str]) -> str:
        nonlocal is_inside
        is_inside ^= found[0] == '"'
        return _UNESCAPED.get(found[0], found[0]) if is_inside else found[0]

    return iter(lines) if escape == '"' else (_QUOTE_OR_PAIR.sub(rewritten, line) for line in lines)


def refuse_open_quote(lines: Iterable[str], delimiter: str, skips_spaces: bool = False) -> None:
    """A quote that never closes would swallow the rest of the file into one value."""
    reader = csv.reader(itertools.chain(lines, ["\n", "end"]), delimiter=delimiter, skipinitialspace=skips_spaces)
    *before, (_, last) = collections.deque(((reader.line_num, row) for row in reader), 2)
    if last != ["end"]:
        raise bad_file(f"a quote opens in the row at line {before[0][0] + 1 if before else 1} and never closes")


def _odd_rows(lines: Iterable[str], delimiter: str) -> float:
    """Counts the rows that lack the commonest number of fields. Text after a closing quote is worse than any count."""
    try:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        widths = collections.Counter(map(len, filter(None, rows)))
    except csv.Error:
        return math.inf
    return widths.total() - max(widths.values(), default=0)
