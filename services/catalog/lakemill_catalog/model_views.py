"""This module decides how much of a version a response carries."""

import copy
import difflib
from collections import defaultdict
from collections.abc import Iterable

from lakemill.errors import LakemillError, Reason
from lakemill.step_sql import foreign_code, sql_fields
from lakemill.v1 import manifest_pb2
from lakemill.v1.manifest_pb2 import Manifest, Model, SourceFile
from lakemill.v1.projects_pb2 import MODEL_VIEW_FULL, MODEL_VIEW_GRAPH, FileDiff, ModelView
from lakemill.v1.step_pb2 import Output, Step, Test

# difflib takes quadratic time on unlucky input.
_MAX_DIFFED_LINES = 5_000


def chosen(manifest: Manifest, name: str) -> list[Model]:
    """Returns the model of that name, or all of them for an empty one."""
    if (found := [model for model in manifest.models if name in ("", model.name)]) or not name:
        return found
    close = difflib.get_close_matches(name, [model.name for model in manifest.models], 1)
    raise LakemillError(Reason.NOT_FOUND, f"no model {name!r}" + (f": did you mean {close[0]!r}?" if close else ""))


def declared_tests(manifest: Manifest) -> dict[str, list[tuple[Step, Test]]]:
    """Returns the tests that each model declares, each with the step that runs it, which may be a later model's."""
    declared = defaultdict(list)
    for model in manifest.models:
        for test in model.step.tests:
            declared[test.declared_by or model.name].append((model.step, test))
    return declared


def with_declared_tests(manifest: Manifest, name: str) -> Model:
    """Returns a copy of the model whose step holds just the tests that it declares."""
    model = copy.deepcopy(chosen(manifest, name)[0])
    del model.step.tests[:]
    model.step.tests.extend(test for _, test in declared_tests(manifest)[name])
    return model


def in_view(model: Model, view: ModelView.ValueType) -> Model:
    """Returns a copy of the model with only what the view includes."""
    if view == MODEL_VIEW_GRAPH:
        outputs = [Output(name=output.name, target=output.target) for output in model.step.outputs]
        step = Step(model=model.name, materialization=model.step.materialization, outputs=outputs)
        return Model(
            name=model.name,
            path=model.path,
            tags=model.tags,
            step=step,
            parents=model.parents,
            source_refs=model.source_refs,
        )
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


def compiled_diffs(before: Manifest, after: Manifest, changed_paths: set[str]) -> list[FileDiff]:
    """Compares the SQL of the models whose own files do not show why they changed."""
    hashes = {model.name: model.content_hash for model in before.models}
    changed = (model for model in after.models if hashes.get(model.name, model.content_hash) != model.content_hash)
    names = {model.name for model in changed if model.path not in changed_paths}
    old, new = ([_compiled(model) for model in side.models if model.name in names] for side in (before, after))
    return file_diffs(old, new, hide_seeds=False)


def _compiled(model: Model) -> SourceFile:
    """Leaves out unit tests, which may hold the rows of seeds."""
    units = {("tests", test.name) for test in model.step.tests if test.HasField("unit")}
    queries = (field.sql for field in sql_fields(model.step) if field.path[:2] not in units)
    return SourceFile(path=model.name, content="\n\n".join(filter(None, [foreign_code(model.step), *queries])).encode())


def is_data(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv"))
