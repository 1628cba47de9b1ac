"""How one manifest differs from another, and whom that breaks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import (
    EDGE_ORIGIN_TEST,
    SOURCE_KIND_TABLE,
    ChangeKind,
    Changes,
    ColumnChange,
    Model,
    ModelChange,
    ModelName,
)
from lakemill.v1.planner_pb2 import CompareRequest
from lakemill.v1.step_pb2 import Column
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.changes import decide
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.problems import NOWHERE, Place, Report
from lakemill_planner.review.breaking import breaking_changes
from lakemill_planner.review.models import built_tables, is_check
from lakemill_planner.review.renames import Renames


def compare(request: CompareRequest, lake: LakeShapes, changes: Changes) -> None:
    before = {model.name: model for model in request.before.models}
    after = {model.name: model for model in request.after.models}
    altered = [
        (before.get(name), new)
        for name, new in after.items()
        if name not in before or before[name].content_hash != new.content_hash
    ]
    pairs: list[tuple[Model | None, Model | None]] = [
        *altered,
        *((old, None) for name, old in before.items() if name not in after),
    ]
    changes.models.extend(_change(old, new) for old, new in pairs)
    if not request.HasField("before") and not request.readers:
        return
    report = Report()
    if request.HasField("before") and request.before.default_schema != request.after.default_schema:
        message = f"the default schema changes from {request.before.default_schema} to {request.after.default_schema}"
        report.warn(
            "default_schema_changed",
            message,
            NOWHERE,
            "models are built anew there; `lakemill prune` drops the old tables",
        )
    if pairs:
        changes.downstream.extend(_downstream(request, pairs, changes.models))
        renames = Renames(request, pairs)
        renames.note_declared(report)
        _warn_of_leftovers(request, pairs, set(renames.declared.values()), report)
        changes.breaking.extend(renames.undeclared(lake))
        changes.breaking.extend(breaking_changes(request, [old for old, _ in pairs if old], lake))
    changes.warnings.extend(report.in_order())


def _change(old: Model | None, new: Model | None) -> ModelChange:
    model = new or old
    assert model
    kind = (
        ChangeKind.CHANGE_KIND_CHANGED
        if old and new
        else ChangeKind.CHANGE_KIND_ADDED
        if new
        else ChangeKind.CHANGE_KIND_REMOVED
    )
    return ModelChange(
        model=model.name,
        kind=kind,
        target=model.step.outputs[0].target if model.step.outputs else None,
        affects_rows=not is_check(model)
        and not (old and new and not _is_edited(old, new) and _shape(old) == _shape(new)),
        columns=_column_changes(old.columns, new.columns) if old and new and old.columns and new.columns else (),
    )


def _is_edited(old: Model | None, new: Model) -> bool:
    return decide(new.step, [old and BuildRecord(hash=old.step.hash)]).reason is not None


def _shape(model: Model) -> list[tuple[str, str]]:
    return [(column.name, column.type) for column in model.columns]


def _column_changes(old: Sequence[Column], new: Sequence[Column]) -> Iterator[ColumnChange]:
    remaining = {fold(column.name): column for column in old}
    for column in new:
        if not (earlier := remaining.pop(fold(column.name), None)):
            yield ColumnChange(column=column.name, kind=ChangeKind.CHANGE_KIND_ADDED, new_type=column.type)
        elif earlier.type != column.type:
            yield ColumnChange(
                column=column.name, kind=ChangeKind.CHANGE_KIND_CHANGED, old_type=earlier.type, new_type=column.type
            )
    for column in remaining.values():
        yield ColumnChange(column=column.name, kind=ChangeKind.CHANGE_KIND_REMOVED, old_type=column.type)


def _downstream(
    request: CompareRequest, pairs: list[tuple[Model | None, Model | None]], changes: Sequence[ModelChange]
) -> list[ModelName]:
    """Within a project by its edges, and between projects by their tables."""
    changed = [pair for pair, change in zip(pairs, changes, strict=True) if change.affects_rows]
    edited = {new.name for old, new in changed if new and _is_edited(old, new)}
    if not changed or (len(edited) == len(request.after.models) and not request.readers):
        return []
    readers: dict[object, list[tuple[str, Model]]] = defaultdict(list)
    for project, manifest in (
        (request.project, request.after),
        *((each.project, each.manifest) for each in request.readers),
    ):
        for model in manifest.models:
            for edge in model.parents:
                if edge.origin != EDGE_ORIGIN_TEST:
                    readers[project, edge.parent].append((project, model))
            for ref in model.source_refs:
                if not ref.internal and ref.kind == SOURCE_KIND_TABLE and not is_check(model):
                    readers[Table.of(ref.table)].append((project, model))
    found: dict[tuple[str, str], None] = {}
    waiting = [(request.project, model) for pair in changed for model in pair if model]
    for project, model in waiting:
        for key in ((project, model.name), *built_tables(model)):
            for reader in readers.pop(key, ()):
                if (reader[0], reader[1].name) not in found:
                    found[reader[0], reader[1].name] = None
                    waiting.append(reader)
    return [
        ModelName(project=project, model=name)
        for project, name in found
        if project != request.project or name not in edited
    ]


def _warn_of_leftovers(
    request: CompareRequest, pairs: list[tuple[Model | None, Model | None]], renamed: set[Table], report: Report
) -> None:
    kept = renamed | {table for _, new in pairs if new for table in built_tables(new)}
    for old, _ in pairs:
        if not old:
            continue
        report.model = old.name
        for table in built_tables(old):
            if table not in kept:
                message = f"no model builds {table} any more, and its table stays in the lake"
                report.warn(
                    "orphaned_table", message, Place(old.path), f"drop it with `lakemill prune {request.project}`"
                )
