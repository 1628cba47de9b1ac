"""This module decides how much of a version a response carries."""

import difflib
from collections.abc import Iterable

from lakemill.step_sql import sql_fields
from lakemill.v1 import manifest_pb2
from lakemill.v1.manifest_pb2 import Model, SourceFile
from lakemill.v1.projects_pb2 import MODEL_VIEW_FULL, MODEL_VIEW_GRAPH, FileDiff, ModelView
from lakemill.v1.step_pb2 import Output, Step

# difflib takes quadratic time on unlucky input.
_MAX_DIFFED_LINES = 5_000


def in_view(model: Model, view: ModelView.ValueType) -> Model:
    """Returns a copy of the model with only what the view includes."""
    if view == MODEL_VIEW_GRAPH:
        outputs = [Output(name=output.name, target=output.target) for output in model.step.outputs]
        step = Step(model=model.name, materialization=model.step.materialization, outputs=outputs)
        return Model(name=model.name, tags=model.tags, step=step, parents=model.parents, source_refs=model.source_refs)
    shown = Model()
    shown.CopyFrom(model)
    if view != MODEL_VIEW_FULL:
        shown.step.ClearField("body")
        for field in sql_fields(shown.step):
            field.replace("")
        for test in shown.step.tests:
            test.ClearField("scan")
    return shown


def file_diffs(before: Iterable[SourceFile], after: Iterable[SourceFile], hide_seeds: bool) -> list[FileDiff]:
    old, new = ({file.path: file.content for file in files} for files in (before, after))
    diffs = []
    for path in sorted(old.keys() | new.keys()):
        if old.get(path) == new.get(path):
            continue
        kind = manifest_pb2.CHANGE_KIND_CHANGED
        if path not in old or path not in new:
            kind = manifest_pb2.CHANGE_KIND_REMOVED if path in old else manifest_pb2.CHANGE_KIND_ADDED
        one, other = (side.get(path, b"").decode("utf-8-sig", "replace").splitlines() for side in (old, new))
        is_shown = len(one) + len(other) < _MAX_DIFFED_LINES and not (hide_seeds and is_data(path))
        lines = difflib.unified_diff(one, other, f"a/{path}", f"b/{path}", lineterm="") if is_shown else ()
        diffs.append(FileDiff(path=path, kind=kind, unified_diff="\n".join(lines)))
    return diffs


def is_data(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv"))
