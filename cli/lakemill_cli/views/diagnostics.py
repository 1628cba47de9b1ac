"""This module writes errors and warnings as compilers do, so that editors can jump to their place."""

from lakemill.v1.manifest_pb2 import Diagnostic
from lakemill.v1.step_pb2 import SEVERITY_ERROR, SEVERITY_NOTE
from lakemill_cli.text import indented

_LABELS = {SEVERITY_ERROR: "error", SEVERITY_NOTE: "note"}


def describe(diagnostic: Diagnostic) -> str:
    place = diagnostic.path + (f":{diagnostic.line}" if diagnostic.path and diagnostic.line else "")
    parts = (_LABELS.get(diagnostic.severity, "warning"), place or diagnostic.model, diagnostic.message)
    first, _, rest = ": ".join(filter(None, parts)).partition("\n")
    return "\n".join([first, *(indented(more) for more in (rest, diagnostic.hint) if more)])
