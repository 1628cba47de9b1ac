"""Finds the macros in a file. Each is compiled only when called, so one that nobody calls cannot fail a plan."""

import functools
import re
from collections.abc import Iterator

from lakemill_planner.config.project import Macro
from lakemill_planner.problems import Place, ProjectError, unsupported
from lakemill_planner.render.scanning import HIDDEN_BRACE, scan

# What every macro is called inside its own template.
ENTRY = "entry"

_BLOCK = re.compile(r"\{%([-+]?\s*)(end)?(macro|test|materialization)\b\s*(\w*)")


@functools.lru_cache(maxsize=4096)
def package_macros(path: str, text: str) -> tuple[Macro, ...]:
    """A package changes far less often than the project that installs it, so its files are scanned once."""
    return tuple(find_macros(path, text, in_package=True))


def as_written(macro: Macro) -> str:
    """Returns its text with its own name, and without the comment that keeps its lines in place."""
    return macro.text.partition("#}")[2].replace(f"macro {ENTRY}", f"macro {macro.name}", 1)


def find_macros(path: str, text: str, *, in_package: bool = False) -> Iterator[Macro]:
    """A `{% test x %}` block is the macro `test_x`. dbt lets no package replace a materialization of its own."""
    pieces: list[str] = []
    depth, done, line, name, first_line = 0, 0, 1, "", 0
    for start, end, is_tag in scan(text, eager=True):
        tag = text[start:end] if is_tag else HIDDEN_BRACE
        line += text.count("\n", done, start)
        pieces.append(text[done:start])
        if block := _BLOCK.match(tag):
            space, closes, kind, written = block.groups()
            depth += -1 if closes else 1
            if kind == "materialization" and written in ("view", "table", "incremental", "seed") and not in_package:
                raise unsupported(f"replacing the materialization {written!r}", "remove it", Place(path, line))
            if closes and depth == 0 and kind != "materialization":
                yield Macro(name, Place(path, first_line), "".join(pieces) + f"{{%{space}endmacro %}}")
            elif not closes and depth == 1:
                name, first_line = f"test_{written}" if kind == "test" else written, line
                pieces = ["{#" + "\n" * (line - 1) + "#}"]
                tag = f"{{% macro {ENTRY}" + "\n" * block[0].count("\n") + tag[block.end() :]
        pieces.append(tag)
        done, line = end, line + text.count("\n", start, end)
    if depth:
        message = f"the macro {name!r} is not closed"
        raise ProjectError("bad_template", message, "end it with {% endmacro %}", Place(path, first_line))
