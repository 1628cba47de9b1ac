"""Results go to stdout in the chosen format. Progress, warnings and errors go to stderr."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import click
from google.protobuf.message import Message

from lakemill.jsonform import to_json
from lakemill.v1.manifest_pb2 import Diagnostic
from lakemill_cli.listing import Listing
from lakemill_cli.text import safe_block
from lakemill_cli.views.diagnostics import described

_COLOURS = {
    **dict.fromkeys(("built", "succeeded", "passed", "added", "identical"), "green"),
    **dict.fromkeys(("failed", "error", "removed", "breaking"), "red"),
    **dict.fromkeys(("warned", "warning", "skipped", "cancelled", "changed"), "yellow"),
    **dict.fromkeys(("running", "queued", "waiting", "note"), "cyan"),
    "unchanged": "bright_black",
}
# A word is coloured when it fills a cell or opens a line. That is done last, so that views deal only in plain text.
_COLOURED = re.compile(rf"(?:^|(?<=  ))({'|'.join(_COLOURS)})(?=  |:|$)", re.MULTILINE)


class Output:
    """An output prints a command's result in the chosen format, and keeps its warnings for the JSON."""

    def __init__(self, output_format: str) -> None:
        self.format = output_format
        self._warnings: list[Diagnostic] = []
        # Once a result has begun, an error cannot be printed as JSON any more.
        self.has_begun = False

    def result(self, data: Message | dict[str, Any], listing: Listing, prose: Iterable[str] | None = None) -> None:
        """JSON is `data`, and CSV is `listing`. People get `prose` where there is any, else the listing."""
        if self.format == "json":
            document = to_json(data) if isinstance(data, Message) else data
            self.json({**document, "warnings": self._warnings or document.get("warnings", [])})
        elif self.format == "csv":
            listing.write_csv(sys.stdout)
        else:
            self.lines(listing.lines() if prose is None else prose)

    def json(self, data: dict[str, Any], indent: int | None = 2) -> None:
        self.has_begun = True
        # Indenting takes Python's slow encoder, and only people need it.
        print(json.dumps(data, indent=indent if sys.stdout.isatty() else None, default=to_json))

    def lines(self, lines: Iterable[str]) -> None:
        _write(sys.stdout, lines)

    def note(self, *lines: str) -> None:
        _write(sys.stderr, lines)

    def warn(self, diagnostics: Iterable[Diagnostic]) -> None:
        fresh = list(diagnostics)
        self._warnings += fresh
        self.note(*described(fresh))

    def error(self, reason: str, message: str, diagnostics: Sequence[Diagnostic] = ()) -> None:
        self.note(*described(diagnostics), f"error: {message}")
        if self.format == "json" and not self.has_begun:
            self.json({"error": {"reason": reason, "message": message, "diagnostics": list(diagnostics)}})


def for_terminal(text: str, stream: TextIO) -> str:
    """Escapes control characters, and adds colour if the stream is a terminal."""
    text = safe_block(text)
    if stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        return _COLOURED.sub(lambda word: click.style(word[0], fg=_COLOURS[word[0]]), text)
    return text


def _write(stream: TextIO, lines: Iterable[str]) -> None:
    stream.write(for_terminal("".join(f"{line}\n" for line in lines), stream))
    stream.flush()
