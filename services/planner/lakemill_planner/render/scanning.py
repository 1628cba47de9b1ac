"""Tells Jinja's braces from SQL's: `like '{%'`, `'{{1,2},{3,4}}'` and a `ref()` in a comment are not tags."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Stands for a brace that Jinja must not see. No file may hold this character.
HIDDEN_BRACE = "\0"

_OPENING = r"\{[{%#]"
# For each state: a tag's opening, or what leaves the state.
_IN_CODE = re.compile(rf"""{_OPENING}|"[^"{{]*"|['"]|--|/\*|(?<![\w$])\$(?:[A-Za-z_]\w*)?\$|(?<!\w)[eE]'""")
_CLOSINGS = {"--": r"\n", "/*": r"\*/|/\*", "e'": r"\\.|''|'"}
_JINJA_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_IN_TAG = re.compile(rf"{_JINJA_STRING}|%\}}|[][(){{}},:]", re.DOTALL)
_STATEMENT = re.compile(
    r"\{%[-+]?\s*(?:(?:end)?(?:if|for|set|raw|call|filter|macro|with|test)|elif|else|do|break|continue)\b"
)
_RAW = re.compile(r"\{%[-+]?\s*raw\s*[-+]?%\}")
_END_RAW = re.compile(r"\{%[-+]?\s*endraw\s*[-+]?%\}")
_EXPRESSION = re.compile(r"\{\{(?:-?\s|-?[A-Za-z_(])")
_REFERENCE = re.compile(r"\{\{-?\s*(?:ref|source)\s*\([^(){}]*\)\s*-?\}\}")
_AFTER_DEPENDS_ON = re.compile(r"\s*depends[_ ]on\b", re.IGNORECASE)
# How far a tag inside quotes may reach.
_QUOTED_TAG_LENGTH = 2_000


class Span(NamedTuple):
    """Marks a tag, or a brace of the SQL that Jinja would take for the start of one."""

    start: int
    end: int
    is_tag: bool


def scan(text: str, *, eager: bool) -> Iterator[Span]:
    """Each tag, and each opening that only looks like one.

    With `eager`, as under dbt, whatever can be a tag is one, in SQL comments too.
    """
    state, opened, depth, position = "", 0, 0, 0
    pattern = _IN_CODE
    while found := pattern.search(text, position):
        token, position = found[0], found.end()
        if token[0] == "{":
            start = found.start()
            if not state:
                end: int | None = _end_of_tag(text, start, len(text)) or len(text)
            elif state in ("--", "/*"):
                end = _end_in_comment(text, start, opened, eager)
            else:
                end = _end_in_quotes(text, start, eager)
            position = end or start + 1
            yield Span(start, position, bool(end))
        elif not state:
            if token[0] != '"' or len(token) == 1:
                state, opened, depth = token.lower() if token == "E'" else token, position, 1
                pattern = re.compile(f"{_OPENING}|{_CLOSINGS.get(state) or re.escape(state)}", re.DOTALL)
        elif state != "e'" or token == "'":
            depth += 1 if token == "/*" else -1
            if not depth:
                state, pattern = "", _IN_CODE


def _end_in_comment(text: str, start: int, opened: int, eager: bool) -> int | None:
    if reference := _REFERENCE.match(text, start, start + _QUOTED_TAG_LENGTH):
        return reference.end() if _AFTER_DEPENDS_ON.match(text, opened, opened + 100) else None
    return _end_of_tag(text, start, start + 10 * _QUOTED_TAG_LENGTH) if eager else None


def _end_in_quotes(text: str, start: int, eager: bool) -> int | None:
    limit = start + _QUOTED_TAG_LENGTH
    if text[start + 1] == "#":
        end = _end_of_tag(text, start, limit)
        return end if end and "'" not in text[start:end] else None
    expression = text[start + 1] == "{" and (eager or _EXPRESSION.match(text, start))
    return _end_of_tag(text, start, limit, listless=True) if expression or _STATEMENT.match(text, start) else None


def _end_of_tag(text: str, start: int, limit: int, *, listless: bool = False) -> int | None:
    """With `listless`, `{{a,b}}` is no tag: that is how SQL writes a nested array."""
    kind, depth = text[start + 1], 0
    if kind == "#":
        return end + 2 if (end := text.find("#}", start + 2, limit)) >= 0 else None
    if kind == "%" and _RAW.match(text, start):
        return closing.end() if (closing := _END_RAW.search(text, start, limit)) else None
    for found in _IN_TAG.finditer(text, start + 2, limit):
        token = found[0]
        if token in ("(", "[", "{"):
            depth += 1
        elif depth:
            depth -= token in (")", "]", "}")
        elif token == "%}" or token == "}":
            closing_text = "%}" if kind == "%" else "}}"
            return found.start() + 2 if text.startswith(closing_text, found.start()) else None
        elif listless and kind == "{" and token in (",", ":"):
            return None
    return None
