"""Treats SQL as text: it finds tokens, and makes edits at known positions."""

import bisect
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

import duckdb

_WORD = r"[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*"
_NAME = rf"""{_WORD}|"(?:[^"]|"")*+"|'(?:[^']|'')*+'"""
_GAP = r"(?:\s|--[^\n]*+|/\*.*?\*/)*+"
_FIRST_PART = re.compile(f"({_NAME})", re.ASCII)
_NEXT_PART = re.compile(rf"{_GAP}\.{_GAP}({_NAME})", re.ASCII | re.DOTALL)
_TOKEN = re.compile(rf"{_WORD}|.", re.ASCII | re.DOTALL)
# DuckDB takes these for spaces, and removes them before it counts positions.
_WIDE_SPACE = re.compile("[\u00a0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]")
_QUOTED_OR_WIDE_SPACE = re.compile(
    rf"""('[^']*+'|"[^"]*+"|--[^\n]*+|\$(\w*+)\$.*?(?:\$\2\$|\Z))|{_WIDE_SPACE.pattern}""", re.DOTALL
)


class Edit(NamedTuple):
    """Replaces the text between two positions."""

    start: int
    end: int
    text: str


class Token(NamedTuple):
    """Marks where a token of a query starts, and what it is."""

    start: int
    # A bare word in lower case, or else the token's first character.
    word: str


class Offsets:
    """Turns DuckDB's byte positions into positions in a string."""

    def __init__(self, sql: str) -> None:
        ends = () if sql.isascii() else itertools.accumulate((len(char.encode()) for char in sql), initial=0)
        self._chars = {byte: char for char, byte in enumerate(ends)}

    def __call__(self, byte: int) -> int:
        return self._chars.get(byte, byte)


class Moves:
    """Tells where a position in a text is once these edits have been made."""

    def __init__(self, edits: Iterable[Edit]) -> None:
        in_order = sorted(set(edits))
        self._ends = [edit.end for edit in in_order]
        self._growth = list(itertools.accumulate((len(text) - end + start for start, end, text in in_order), initial=0))

    def __call__(self, position: int) -> int:
        return position + self._growth[bisect.bisect_right(self._ends, position)]


def tokens(sql: str) -> list[Token]:
    offsets = Offsets(sql)
    found = (_TOKEN.match(sql, offsets(byte)) for byte, _ in duckdb.tokenize(sql))
    return [Token(each.start(), each[0].lower()) for each in found if each]


def tidy(sql: str) -> str:
    """Without closing semicolons, and with plain spaces. Lines keep their numbers."""
    if not sql.isascii() and _WIDE_SPACE.search(sql):
        sql = _QUOTED_OR_WIDE_SPACE.sub(lambda found: found[1] or " ", sql)
    if ";" in sql:
        found = tokens(sql)
        closing = list(itertools.takewhile(lambda token: token.word == ";", reversed(found)))
        opening = itertools.takewhile(lambda token: token.word == ";", found[: len(found) - len(closing)])
        sql = edited(sql, (Edit(token.start, token.start + 1, "") for token in (*opening, *closing)))
    return sql.rstrip()


def end_of_name(sql: str, start: int, parts: Iterable[str]) -> int | None:
    """Where a dotted name ends. None unless the text at `start` spells those very parts."""
    end, pattern = start, _FIRST_PART
    for part in parts:
        if not (found := pattern.match(sql, end)):
            return None
        quote = found[1][0]
        if part != (found[1][1:-1].replace(quote * 2, quote) if quote in "\"'" else found[1]):
            return None
        end, pattern = found.end(), _NEXT_PART
    return end


def edited(sql: str, edits: Iterable[Edit]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end, text in sorted(set(edits)):
        pieces += (sql[done:start], text)
        done = end
    return "".join(pieces) + sql[done:]


def is_balanced(fragment: str) -> bool:
    """The fragment cannot close a parenthesis that is put around it."""
    steps = [{"(": 1, ")": -1}.get(token.word, 0) for token in tokens(f"({fragment}\n)")]
    *inside, last = itertools.accumulate(steps)
    return last == 0 and all(depth > 0 for depth in inside)


def split_at_commas(fragment: str) -> list[str]:
    """Splits a list of expressions, and leaves alone the commas within brackets, quotes and comments."""
    depth, cuts = 0, [-1]
    for start, word in tokens(fragment):
        depth += (word in "([{") - (word in ")]}")
        if word == "," and not depth:
            cuts.append(start)
    return [fragment[start + 1 : end] for start, end in itertools.pairwise([*cuts, len(fragment)])]


def line_at(sql: str, position: int) -> int:
    return sql.count("\n", 0, position) + 1
