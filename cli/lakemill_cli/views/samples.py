"""This module lays out the sample rows of tests and diffs, which arrive as JSON objects."""

import json
from collections.abc import Sequence
from typing import Any

from lakemill_cli.listing import Listing


def samples(rows: Sequence[str]) -> Listing:
    objects = [parse_sample(row) for row in rows]
    header = list(dict.fromkeys(name for row in objects for name in row))
    return Listing(header, [[sample_cell(row.get(name)) for name in header] for row in objects], keep_header=True)


def parse_sample(row: str) -> Any:
    """Numbers stay as the server wrote them: a float would round a wide decimal."""
    return json.loads(row, parse_float=str, parse_int=str, parse_constant=str)


def sample_cell(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case list():
            return f"[{', '.join(map(sample_cell, value))}]"
        case dict():
            return "{" + ", ".join(f"{name}: {sample_cell(item)}" for name, item in value.items()) + "}"
        case _:
            # Quotes show what would pass for something else, or not be seen at all.
            text = str(value)
            return f"'{text}'" if text in ("", "NULL") or text != text.strip() else text
