"""This module finds the changes that need `--allow-breaking`.

Those are a broken contract, and the removal of a table or a column that a model still reads.
"""

from collections import defaultdict
from collections.abc import Iterator

from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import Diagnostic, Model
from lakemill.v1.planner_pb2 import CompareRequest
from lakemill.v1.step_pb2 import Output
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.problems import Place, Report
from lakemill_planner.review.column_flow import ColumnFlows
from lakemill_planner.review.models import TableShapes, built, is_check, known_columns

_HINT = "change its readers first, or pass --allow-breaking"


def breaking_changes(request: CompareRequest, altered: list[Model], lake: LakeShapes) -> list[Diagnostic]:
    """Returns an error for each break. `altered` holds the earlier state of each changed or removed model."""
    readers: dict[Table, list[tuple[str, Model]]] = defaultdict(list)
    for each in request.readers:
        for model in each.manifest.models:
            for table in () if is_check(model) or not model.step.outputs else map(Table.of, model.step.inputs):
                readers[table].append((each.project, model))
    for table, model in _left_reading(request, altered):
        readers[table].append((request.project, model))
    at_stake = [
        (table, model, output) for table, model, output in built(altered) if output.enforce_contract or table in readers
    ]
    if not at_stake:
        return []
    report = Report()
    now = {table: (model, output) for table, model, output in built(request.after.models)}
    for table, model, output in at_stake:
        report.model, place = model.name, Place((now[table][0] if table in now else model).path, 1)
        read_by = f"; it is read by {_named(readers[table])}" if readers[table] else ""
        for how in _broken_contract(output, now[table][1] if table in now else None):
            report.error("contract_broken", f"the contract of {table} is broken: {how}{read_by}", place, _HINT)
        if table not in now:
            if readers[table]:
                report.error("table_removed", f"{table} is no longer built{read_by}", place, _HINT)
            continue
        for column, users in _lost_columns(request, table, (model, output), now[table], readers[table], lake):
            report.error(
                "column_removed", f"the column {table}.{column} is removed; it is read by {_named(users)}", place, _HINT
            )
    return report.in_order()


def _left_reading(request: CompareRequest, altered: list[Model]) -> Iterator[tuple[Table, Model]]:
    """Gives each table that the project no longer builds, with each of its own models that still reads it.

    A table that is now declared as a source is left out, since the user means it to stay in the lake.
    """
    models = request.after.models
    gone = {table for table, _, _ in built(altered)} - {table for table, _, _ in built(models)}
    if not gone:
        return
    gone -= {Table.of(ref.table) for model in models for ref in model.source_refs if ref.source}
    for model in models:
        # An ephemeral model has no outputs. Its inputs count as those of its readers, and not as its own.
        own = model.step.inputs if model.step.outputs else ()
        read = map(Table.of, (*own, *(name for test in model.step.tests for name in test.inputs)))
        yield from ((table, model) for table in gone.intersection(read))


def _broken_contract(old: Output, new: Output | None) -> Iterator[str]:
    if not old.enforce_contract:
        return
    if not new or not new.enforce_contract:
        yield "it is no longer enforced" if new else "the table is no longer built"
        return
    types = {fold(column.name): column.type for column in new.columns}
    for column in old.columns:
        if (kind := types.get(fold(column.name))) != column.type:
            yield f"the column {column.name} " + (f"changes from {column.type} to {kind}" if kind else "is removed")


def _lost_columns(
    request: CompareRequest,
    table: Table,
    old: tuple[Model, Output],
    new: tuple[Model, Output],
    readers: list[tuple[str, Model]],
    lake: LakeShapes,
) -> Iterator[tuple[str, list[tuple[str, Model]]]]:
    kept = {fold(column.name) for column in known_columns(*new)}
    if not kept or not readers:
        return
    if not (lost := [name for name, _ in TableShapes({table: old}, lake).of([table])[table] if fold(name) not in kept]):
        return
    manifests = {request.project: request.before} | {each.project: each.manifest for each in request.readers}
    producers = {each: (model, output) for whole in manifests.values() for each, model, output in built(whole.models)}
    with ColumnFlows(lake, TableShapes(producers, lake)) as flows:
        used = [(reader, flows.columns_read(reader[1].step, manifests[reader[0]], table)) for reader in readers]
    for name in lost:
        if users := [reader for reader, names in used if names is None or fold(name) in names]:
            yield name, users


def _named(readers: list[tuple[str, Model]]) -> str:
    return ", ".join(f"{project}.{model.name}" for project, model in readers)
