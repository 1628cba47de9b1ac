"""Reads the YAML in the comments at the top of a model."""

import re
import textwrap
from collections.abc import Container

from lakemill_planner.config import yamltext
from lakemill_planner.config.yamltext import Block
from lakemill_planner.problems import Place, ProjectError

_FIELD = re.compile(r"[\w+-]+:(\s|$)")


def split_header(text: str, path: str, marker: str, known: Container[str]) -> tuple[Block, str]:
    """The header's fields, and the text with the header's lines left blank.

    The header is the comment lines after `@model:` that are indented deeper than it or, where nobody indented,
    that look like fields. So a plain comment may follow it.
    """
    pattern = rf"^[^\S\n]*+{marker}++([^\S\n]*+)@(?:model|definite)\b[^\S\n]*(:?)(.*)$"
    opening = re.search(pattern, text, re.IGNORECASE | re.MULTILINE)
    if not opening and (misplaced := re.search(r"/\*[\s*]*+@(model|definite):", text)):
        place = Place(path, text.count("\n", 0, misplaced.start()) + 1)
        raise ProjectError("bad_yaml", "a header cannot stand in /* */", "start each of its lines with --", place)
    if not opening or (opening[3].strip() and not opening[2]):
        return Block(place=Place(path, 1)), text
    before, lines = text[: opening.start()], text[opening.end() :].split("\n")[1:]
    line = before.count("\n") + 1
    fields = _field_lines(lines, marker, len(opening[1].expandtabs(4)), known)
    if opening[3].strip() and not opening[3].lstrip().startswith("#"):
        if any(fields):
            message = "fields stand both beside and below `@model:`"
            raise ProjectError("bad_yaml", message, "put each on its own line", Place(path, line))
        block = yamltext.load_block(opening[3], Place(path, line))
    else:
        block = yamltext.load_block(textwrap.dedent("\n".join(fields)) + "\n", Place(path, line + 1))
    return block, before + "\n" * (len(fields) + 1) + "\n".join(lines[len(fields) :])


def _field_lines(lines: list[str], marker: str, margin: int, known: Container[str]) -> list[str]:
    fields: list[str] = []
    indented, after_gap = None, False
    for line in lines:
        content = line.lstrip()
        if content and not content.startswith(marker):
            break
        after_gap |= not content
        content = content.removeprefix(marker)
        words = content.lstrip()
        indent = len(content[: len(content) - len(words)].expandtabs(4))
        if not words.strip(marker[0] + " "):
            fields.append("")
            continue
        looks_like_field = _FIELD.match(words) is not None
        if indented is None:
            indented = indent > margin
        if indent <= margin:
            # A field that lost its indent must not pass for a comment.
            is_field = words.partition(":")[0] in known and looks_like_field
            is_unindented_yaml = not indented and (looks_like_field or words.startswith(("- ", "#")))
            continues = not after_gap and (is_field or is_unindented_yaml)
        else:
            continues = looks_like_field or not after_gap
        if not continues:
            break
        fields.append(" " * indent + words)
        after_gap = False
    return fields
