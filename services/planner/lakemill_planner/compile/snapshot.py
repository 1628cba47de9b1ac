"""Picks the steps of a run, and keeps their order across the models that it leaves out."""

import copy
from collections.abc import Sequence

from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.planner_pb2 import (
    PURPOSE_BUILD,
    PURPOSE_FRESHNESS,
    PURPOSE_TEST,
    PURPOSE_UNSPECIFIED,
    CompileRequest,
)
from lakemill.v1.step_pb2 import Snapshot, Step, Test
from lakemill_planner.commit_units import CommitUnits
from lakemill_planner.compile import selectors
from lakemill_planner.compile.environment import Environment
from lakemill_planner.compile.hooks import add_run_hooks
from lakemill_planner.compile.lineage import Lineage
from lakemill_planner.compile.matches import Match
from lakemill_planner.compile.selection import Selector
from lakemill_planner.edges import reach
from lakemill_planner.memo import digest

_BUILDS = (PURPOSE_BUILD, PURPOSE_UNSPECIFIED)


def compile_snapshot(request: CompileRequest, snapshot: Snapshot) -> None:
    manifest, lineage = request.manifest, Lineage(request.manifest)
    match, excluded = _matches(request, lineage)
    redirect = request.redirect if request.HasField("redirect") else None
    environment = Environment(redirect, lineage, match.steps, manifest.run_hooks) if redirect else None
    _drop_tests(match, lineage)
    selected = _chosen(request, match, excluded, lineage, environment)
    borrowed = _tests_gating_others(match, excluded, lineage) if request.purpose == PURPOSE_TEST else {}
    chosen = sorted(index for index in selected | borrowed.keys() if _has_work(index, request, lineage))
    snapshot.folder = manifest.folder
    snapshot.attachments.extend(manifest.attachments)
    if manifest.HasField("setup"):
        snapshot.setup.CopyFrom(manifest.setup)
    snapshot.steps.extend(lineage.models[index].step for index in chosen)
    after = _nearest_ancestors(lineage, set(chosen)) if len(chosen) < len(lineage.models) else None
    for index, step in zip(chosen, snapshot.steps, strict=True):
        step.column_count = len(lineage.models[index].columns)
        if after:
            step.after[:] = [lineage.models[each].name for each in sorted(after[index])]
        if index in borrowed:
            del step.tests[:]
            step.tests.extend(borrowed[index])
        _adapt(step, request, is_check=index in lineage.checks)
    if request.purpose in _BUILDS:
        _adopt_declared_tests(snapshot.steps, lineage)
        _unite_commits(snapshot.steps)
        _spare_built_tables(snapshot.steps, lineage)
        add_run_hooks(snapshot, manifest.run_hooks)
    if manifest.HasField("operation"):
        del snapshot.steps[:]
        snapshot.steps.append(manifest.operation)
    if environment:
        environment.redirect(snapshot.steps)
        environment.redirect_macros(snapshot.setup)
        snapshot.environment_tables.extend(environment.tables)
        snapshot.sampled_inputs.extend(environment.sampled_inputs)
        snapshot.schema_prefix = request.redirect.schema_prefix
    snapshot.hash = digest(snapshot.SerializeToString(deterministic=True))


def _matches(request: CompileRequest, lineage: Lineage) -> tuple[Match, set[int]]:
    """Returns what the selection matches, and the models that it excludes."""
    selection, selector = request.selection, Selector(lineage, request.manifest)
    default = next((each.name for each in request.manifest.selectors if each.is_default), None)
    if default is not None and not (selection.select or selection.exclude):
        return selector.named(default), set()
    excluded = selector.matching(selection.exclude)
    included = selector.matching(selection.select) if selection.select else Match(set(range(len(lineage.models))))
    return included.without(excluded), set(excluded.models)


def _drop_tests(match: Match, lineage: Lineage) -> None:
    """Takes the excluded tests out of this run's copy of their steps."""
    for index in {index for index, _ in match.dropped}:
        kept = [test for test in lineage.models[index].step.tests if (index, test.name) not in match.dropped]
        lineage.models[index] = model = copy.deepcopy(lineage.models[index])
        del model.step.tests[:]
        model.step.tests.extend(kept)


def _chosen(
    request: CompileRequest, match: Match, excluded: set[int], lineage: Lineage, environment: Environment | None
) -> set[int]:
    """A build takes the model of a test that is selected alone, and `test` takes just that test."""
    selection, chosen = request.selection, set(match.models) if request.purpose == PURPOSE_TEST else match.steps
    builds = request.purpose in _BUILDS
    if not match.steps and (selection.select or selection.exclude) and (builds or not _names_a_source(request)):
        hint = ": add a + to take what reads a source" if _names_a_source(request) else ""
        raise selectors.bad(f"the selection matches nothing{hint}")
    if environment and builds:
        chosen = _with_moved_ancestors(chosen & environment.differing, excluded, lineage, environment)
    if request.purpose != PURPOSE_TEST and (lineage.checks or lineage.ephemeral):
        chosen |= _guards(chosen, lineage) - excluded
    return chosen


def _tests_gating_others(match: Match, excluded: set[int], lineage: Lineage) -> dict[int, list[Test]]:
    """The tests that are selected alone or read a selected model, by the unselected steps that they gate."""
    tables = {Table.of(output.target) for index in match.models for output in lineage.models[index].step.outputs}
    left_out = excluded.union(match.models)

    def is_wanted(index: int, test: Test) -> bool:
        return (index, test.name) in match.tests or not tables.isdisjoint(map(Table.of, test.inputs))

    others = ((index, model.step.tests) for index, model in enumerate(lineage.models) if index not in left_out)
    found = {index: [test for test in tests if is_wanted(index, test)] for index, tests in others}
    return {index: tests for index, tests in found.items() if tests}


def _adopt_declared_tests(steps: Sequence[Step], lineage: Lineage) -> None:
    """A selected model's test runs even if its usual step is left out, with the last selected model that it reads."""
    chosen = {step.model: step for step in steps}
    left_out = (model.step for model in lineage.models if model.name not in chosen)
    for test in (test for step in left_out for test in step.tests if test.declared_by in chosen):
        read = set(map(Table.of, test.inputs))
        readers = (step for step in reversed(steps) if not read.isdisjoint(Table.of(o.target) for o in step.outputs))
        last = next(readers, chosen[test.declared_by])
        last.tests.append(test)
        if last.model != test.declared_by and test.declared_by not in last.after:
            last.after.append(test.declared_by)


def _unite_commits(steps: Sequence[Step]) -> None:
    if late := [(index, test) for index, step in enumerate(steps) for test in step.tests if test.declared_by]:
        position = {step.model: index for index, step in enumerate(steps)}
        units = CommitUnits(steps, [[position[name] for name in step.after] for step in steps])
        for index, test in late:
            units.hold(test, index)
        for index, first in units.first.items():
            steps[index].commit_with = steps[first].model


def _spare_built_tables(steps: Sequence[Step], lineage: Lineage) -> None:
    """A table's one build record is its model's, so a check of a table that the project builds has no output."""
    for step in (step for step in steps if kind_of(step).is_check and step.outputs):
        if lineage.after[lineage.position[step.model]]:
            step.inputs.append(step.outputs.pop().target)


def _names_a_source(request: CompileRequest) -> bool:
    return any("source:" in each for each in request.selection.select)


def _with_moved_ancestors(chosen: set[int], excluded: set[int], lineage: Lineage, environment: Environment) -> set[int]:
    """Else a step would read a table that the environment lacks, or has from an earlier edit."""
    needed = reach(chosen, lineage.after) & environment.moved
    if missing := needed & excluded - lineage.ephemeral:
        name = lineage.models[min(missing)].name
        raise selectors.bad(
            f"{name} is excluded, but it differs from production and selected models read it: exclude {name}+"
        )
    return chosen | needed


def _guards(chosen: set[int], lineage: Lineage) -> set[int]:
    """The checks of the sources and the ephemeral models that the chosen steps read."""
    guards = lineage.checks | lineage.ephemeral
    return reach(chosen, [[parent for parent in parents if parent in guards] for parents in lineage.after])


def _has_work(index: int, request: CompileRequest, lineage: Lineage) -> bool:
    if request.purpose == PURPOSE_FRESHNESS:
        return lineage.models[index].step.HasField("freshness")
    if request.verifies_refresh and kind_of(lineage.models[index].step).is_refreshable:
        return True
    if request.purpose == PURPOSE_TEST or index in lineage.ephemeral:
        return bool(lineage.models[index].step.tests)
    if index in lineage.checks:
        step = lineage.models[index].step
        return bool(step.tests) or (request.manifest.stop_on_stale_source and step.HasField("freshness"))
    return True


def _nearest_ancestors(lineage: Lineage, chosen: set[int]) -> dict[int, set[int]]:
    nearest: dict[int, set[int]] = {}
    for index in sorted(reach(chosen, lineage.after)):
        parents = lineage.after[index]
        if len(parents) == 1 and parents[0] not in chosen:
            nearest[index] = nearest[parents[0]]
        else:
            nearest[index] = {
                each for parent in parents for each in ((parent,) if parent in chosen else nearest[parent])
            }
    return nearest


def _adapt(step: Step, request: CompileRequest, *, is_check: bool) -> None:
    profile = step.compute_profile or request.compute_profile
    if profile:
        step.compute_profile = "" if profile == "default" else profile
    if request.purpose == PURPOSE_FRESHNESS:
        step.ClearField("tests")
    elif is_check and (request.purpose == PURPOSE_TEST or not request.manifest.stop_on_stale_source):
        step.ClearField("freshness")
