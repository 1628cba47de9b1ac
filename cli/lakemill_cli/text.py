"""This module formats text, and keeps users' text from acting as commands in a terminal or a spreadsheet."""

import re
from collections.abc import Iterable, Sequence

# Control characters, and the marks that reorder a line.
_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_BLOCK, _IN_LINE = re.compile(f"[{_UNSAFE}]"), re.compile(rf"[\t\n{_UNSAFE}]")
_FORMULA = re.compile(r"\s*[=+\-@]|\t")


def safe_block(text: str) -> str:
    """Keeps line breaks and tabs."""
    return _IN_BLOCK.sub(_escape, text.replace("\r\n", "\n"))


def safe_line(text: str) -> str:
    return text if text.isprintable() else _IN_LINE.sub(_escape, text)


def safe_cell(text: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text."""
    return ("'" if _FORMULA.match(text) else "") + safe_block(text)


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def column_widths(rows: Iterable[Sequence[str]]) -> list[int]:
    return [max(map(width, column)) for column in zip(*rows, strict=True)]


def aligned(cells: Sequence[str], widths: Sequence[int], to_right: Sequence[bool]) -> str:
    padded = (
        " " * (room - width(cell)) + cell if right else cell + " " * (room - width(cell))
        for cell, room, right in zip(cells, widths, to_right, strict=True)
    )
    return "  ".join(padded).rstrip()


def indented(text: str, depth: int = 1) -> str:
    return "\n".join("  " * depth + line for line in text.split("\n"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2f}s"
    minutes, hours, days = int(seconds // 60 % 60), int(seconds // 3600 % 24), int(seconds // 86400)
    return f"{days}d {hours}h" if days else f"{hours}h {minutes}m" if hours else f"{minutes}m {int(seconds % 60)}s"


def _escape(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()
