"""Gives each model the errors that are its alone, so that a run which leaves the model out can go ahead, as in dbt."""

from collections import defaultdict
from collections.abc import Iterable

from lakemill.kinds import kind_of
from lakemill.v1.manifest_pb2 import Diagnostic, Manifest
from lakemill.v1.step_pb2 import SEVERITY_ERROR
from lakemill_planner.memo import digest


def attach(manifest: Manifest, diagnostics: Iterable[Diagnostic]) -> None:
    """An ephemeral model's errors are also those of its readers, since its query is part of theirs."""
    errors: dict[str, list[Diagnostic]] = defaultdict(list)
    for each in diagnostics:
        if each.severity == SEVERITY_ERROR:
            errors[each.model].append(each)
    inlined = {model.name for model in manifest.models if kind_of(model.step).is_inlined}
    for model in manifest.models:
        errors[model.name] += (each for edge in model.parents if edge.parent in inlined for each in errors[edge.parent])
        if distinct := {each.SerializeToString(): each for each in errors[model.name]}:
            errors[model.name] = list(distinct.values())
            model.errors.extend(distinct.values())
            model.content_hash = digest(model.content_hash, *distinct)
