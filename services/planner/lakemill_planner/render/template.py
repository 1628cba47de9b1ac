"""Prepares a text for rendering, and spots the templates that can do without Jinja.

Most models hold only literal `ref`, `source`, `var` and `config` calls. Compiling those with Jinja too would make a
cold `lakemill plan` of 1,000 models take 30 to 55% more CPU time (0.35 to 0.8 s), and their first build 3 to 6% more.
"""

import ast
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from lakemill_planner.render.scanning import HIDDEN_BRACE, scan

_NAME = r"""\s*(?:'([^'\\]*)'|"([^"\\]*)")\s*"""
_REFERENCE = re.compile(rf"\{{\{{\s*(ref|source|var)\({_NAME}(?:,{_NAME})?\)\s*\}}\}}")
_CONFIG = re.compile(r"\{\{\s*(config\(.{0,5000}\))\s*\}\}", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "none": None}


class Call(NamedTuple):
    """Holds a call whose arguments are all literals."""

    function: str
    arguments: tuple[str, ...]
    keywords: dict[str, Any]
    line: int


@dataclass(frozen=True)
class Template:
    """Holds a text to render, cut into pieces if it needs no Jinja."""

    # The text, with SQL's own braces hidden from Jinja.
    text: str
    # Its text and calls in order, or None if it holds anything else and so needs Jinja.
    pieces: list[str | Call] | None

    @classmethod
    def of(cls, text: str, *, eager: bool = False) -> "Template":
        if "{" not in text:
            return cls(text, [text])
        masked: list[str] = []
        pieces: list[str | Call] | None = []
        done, line = 0, 1
        for start, end, is_tag in scan(text, eager=eager):
            before, tag = text[done:start], text[start:end] if is_tag else HIDDEN_BRACE
            masked += (before, tag)
            line += before.count("\n")
            if pieces is not None and (piece := _simple(tag, line) if is_tag else tag) is not None:
                pieces += (before, piece, "\n" * tag.count("\n") if tag.startswith("{{") else "")
            else:
                pieces = None
            done, line = end, line + tag.count("\n")
        return cls("".join(masked) + text[done:], None if pieces is None else [*pieces, text[done:]])


def _simple(tag: str, line: int) -> str | Call | None:
    if found := _REFERENCE.fullmatch(tag):
        return Call(found[1], tuple(name for name in found.groups()[1:] if name is not None), {}, line)
    if tag.startswith("{#") and tag.endswith("#}") and "-" not in (tag[2], tag[-3]):
        return ""
    if (found := _CONFIG.fullmatch(tag)) and "\\" not in tag:
        try:
            call = ast.parse(found[1], mode="eval").body
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
                keywords = {each.arg: _literal(each.value) for each in call.keywords if each.arg}
                # A mapping after `**` is left to Jinja.
                return Call("config", (), keywords, line) if len(keywords) == len(call.keywords) else None
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return None
    return None


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.List(items) | ast.Tuple(items):
            return [_literal(item) for item in items]
        case ast.Dict(keys, items):
            return {key and _literal(key): _literal(item) for key, item in zip(keys, items, strict=True)}
    raise ValueError("not a literal")
