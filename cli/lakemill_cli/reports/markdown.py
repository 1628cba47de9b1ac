"""This module summarizes a `ci` run in Markdown, for a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from lakemill.v1.manifest_pb2 import Changes
from lakemill.v1.runs_pb2 import Run
from lakemill_cli.comparing import Comparison
from lakemill_cli.listing import Listing, shown
from lakemill_cli.text import safe_block, safe_line
from lakemill_cli.views import diffs, plans, runs

# A comment on GitHub holds 65,536 characters.
_MAX_TABLE_ROWS, _MAX_BLOCK_CHARACTERS = 100, 12_000
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#!$@]")


def render(run: Run, changes: Changes, comparisons: Sequence[Comparison], passed: bool) -> str:
    parts = [f"## Lakemill: {_text(run.project)} {'passed' if passed else 'failed'}", _text(runs.summary(run))]
    if changes.breaking:
        parts += ["### Breaking changes", "\n".join(f"- {_text(each.message)}" for each in changes.breaking)]
    if problems := "\n".join(runs.problems(run)).strip():
        parts += ["### Failures and warnings", _block(problems)]
    if changes.models:
        parts += ["### Changed models", "\n".join(_table(plans.changed_models(changes)))]
    if comparisons:
        rows = [(x.before, x.verdict, diffs.row_changes(x), diffs.column_changes(x)) for x in comparisons]
        parts += ["### Against production", "\n".join(_table(Listing(("table", "verdict", "rows", "columns"), rows)))]
    if differing := [each for each in comparisons if each.verdict == "changed"]:
        parts += ["<details><summary>Sample rows</summary>", _block("\n".join(diffs.report(differing))), "</details>"]
    return "\n\n".join(parts) + "\n"


def _table(listing: Listing) -> Iterator[str]:
    rows = list(listing.rows)
    yield _row(name.capitalize() for name in listing.header)
    yield _row("---" for _ in listing.header)
    yield from (_row(_text(shown(cell)) for cell in row) for row in rows[:_MAX_TABLE_ROWS])
    if len(rows) > _MAX_TABLE_ROWS:
        yield f"\nand {len(rows) - _MAX_TABLE_ROWS:,} more"


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", safe_line(text))


def _block(text: str) -> str:
    """Fenced by more backticks than the text has in a row, so that nothing in it can end the block."""
    text = safe_block(text if len(text) <= _MAX_BLOCK_CHARACTERS else text[:_MAX_BLOCK_CHARACTERS] + "\n…")
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}\n{text}\n{fence}"
