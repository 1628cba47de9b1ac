"""This module writes errors and warnings as compilers do, so that editors can jump to their place."""

from collections.abc import Iterable, Iterator

from lakemill.v1.manifest_pb2 import Diagnostic
from lakemill.v1.step_pb2 import SEVERITY_ERROR, SEVERITY_NOTE
from lakemill_cli.text import indented, some_of

_LABELS = {SEVERITY_ERROR: "error", SEVERITY_NOTE: "note"}
# So many places of one message are listed each by itself, and so many messages of one cause.
_PLACES, _MESSAGES = 3, 10


def described(diagnostics: Iterable[Diagnostic]) -> Iterator[str]:
    """Describes diagnostics by cause, so that one fault in a thousand places does not bury the others."""
    causes: dict[object, dict[str, list[Diagnostic]]] = {}
    for each in diagnostics:
        # Messages that differ have one cause if they have one remedy.
        cause = (each.severity, each.code, each.hint or each.message)
        causes.setdefault(cause, {}).setdefault(each.message, []).append(each)
    for by_message in causes.values():
        groups = list(by_message.values())
        for first, *others in groups[:_MESSAGES]:
            if len(others) < _PLACES:
                yield from map(describe, (first, *others))
            else:
                yield f"{describe(first)}\n{indented(f'also at {some_of(list(map(_place, others)), _PLACES)}')}"
        if hidden := sum(map(len, groups[_MESSAGES:])):
            yield indented(f"and {hidden:,} more of this kind, which --format json lists")


def _place(diagnostic: Diagnostic) -> str:
    return diagnostic.path + (f":{diagnostic.line}" if diagnostic.path and diagnostic.line else "") or diagnostic.model


def describe(diagnostic: Diagnostic) -> str:
    parts = (_LABELS.get(diagnostic.severity, "warning"), _place(diagnostic), diagnostic.message)
    first, _, rest = ": ".join(filter(None, parts)).partition("\n")
    return "\n".join([first, *(indented(more) for more in (rest, diagnostic.hint) if more)])
