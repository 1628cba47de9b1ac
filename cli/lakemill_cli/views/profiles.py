"""This module shows where the time of a run's slow statements went."""

from collections.abc import Iterator

from lakemill.v1.runs_pb2 import Run, Statement
from lakemill_cli.listing import Cell, Listing
from lakemill_cli.text import duration, indented, safe_line

_HEADER = ("operator", "duration", "share", "rows_in", "rows_out", "detail")
_SQL_CHARACTERS = 100
_NONE = (
    "No statement has a profile. One is kept if it took a quarter of a second, and its step read much or was slow "
    "the time before."
)


def operators(run: Run) -> Listing:
    rows = (
        (model, number, statement.profile.spill_bytes, *row)
        for number, (model, statement) in enumerate(_slowest_first(run), 1)
        for row in _rows(statement)
    )
    return Listing(("model", "statement", "spill_bytes", *_HEADER), rows)


def report(run: Run) -> Iterator[str]:
    if not (profiled := _slowest_first(run)):
        yield _NONE
    for model, statement in profiled:
        profile, sql = statement.profile, " ".join(statement.sql.split())
        spill = f"{profile.spill_bytes / 2**20:,.0f} MiB spilled" if profile.spill_bytes else "nothing spilled"
        times = f"{duration(statement.seconds)}, {duration(profile.cpu_seconds)} in operators"
        yield f"{safe_line(model)}: {times}, {spill}"
        yield indented(safe_line(sql[:_SQL_CHARACTERS]) + "…" * (len(sql) > _SQL_CHARACTERS))
        yield from map(indented, Listing(_HEADER, _rows(statement)).lines())
        yield ""


def _slowest_first(run: Run) -> list[tuple[str, Statement]]:
    profiled = ((step.model, each) for step in run.steps for each in step.statements if each.HasField("profile"))
    return sorted(profiled, key=lambda pair: -pair[1].seconds)


def _rows(statement: Statement) -> Iterator[tuple[Cell, ...]]:
    for each in statement.profile.operators:
        share = each.seconds / (statement.profile.cpu_seconds or 1)
        yield each.name, each.seconds, f"{share:.0%}", each.input_rows or None, each.rows, each.detail
