"""Plans unit tests. Each becomes one query that reads no table, and gives the rows that differ from those expected.

An entry that cannot be read fails the plan. One that does not fit its model fails only that test, as in dbt, and the
plan warns of it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from lakemill.tables import Table
from lakemill.v1.step_pb2 import SEVERITY_ERROR, Test
from lakemill_planner.bind.binder import Binder
from lakemill_planner.config.project import UnitTestEntry
from lakemill_planner.gather.gathering import Gathering
from lakemill_planner.graph import Graph
from lakemill_planner.memo import Memo, digest
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import ProjectError, Report
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.render.template import Template
from lakemill_planner.unit_tests import definitions
from lakemill_planner.unit_tests.composing import Composition
from lakemill_planner.unit_tests.ctes import Columns, CteCompiler
from lakemill_planner.unit_tests.definitions import Definition

_MODEL = Template("{{ builtins.ref(_name, v=_version) }}", None)


@dataclass(eq=False)
class UnitTest:
    """Holds a planned unit test, which serves later plans too while the tables that it consulted are the same."""

    tested: Node
    test: Test
    consulted: dict[Table, tuple[Node | None, Columns]]


def plan(graph: Graph, gathering: Gathering, binder: Binder, memo: Memo, report: Report) -> dict[Node, list[UnitTest]]:
    """Returns the unit tests of each model."""
    found: dict[Node, list[UnitTest]] = defaultdict(list)
    compiler = CteCompiler(graph, gathering, binder)
    faulty = {each.model for each in report.diagnostics if each.severity == SEVERITY_ERROR}
    if "" in faulty:  # It is the whole project's fault, such as a cycle.
        faulty.update(node.name for node in graph.order)
    for entry in gathering.renderer.project.unit_tests:
        units, own = memo.get(entry) or ([], Report())
        if faulty or not units or not all(_is_current(unit, compiler) for unit in units):
            units = _planned(entry, compiler, own := Report(), faulty)
            is_sound = own.reusable and not (own.diagnostics or faulty)
            memo.keep(entry, (units, own) if is_sound else None)
        report.include(own)
        for unit in units:
            others = (*found[unit.tested], *graph.tests.get(unit.tested, ()))
            if any(each.test.name == unit.test.name for each in others):
                message = f"{unit.tested.name} has two tests named {unit.test.name!r}"
                report.error("duplicate_name", message, entry.block.place, "rename one of them")
            found[unit.tested].append(unit)
    return found


def _state(table: Table, compiler: CteCompiler) -> tuple[Node | None, Columns]:
    return compiler.producers.get(table), compiler.columns(table)


def _is_current(unit: UnitTest, compiler: CteCompiler) -> bool:
    return all(_state(table, compiler) == state for table, state in unit.consulted.items())


def _planned(entry: UnitTestEntry, compiler: CteCompiler, report: Report, faulty: set[str]) -> list[UnitTest]:
    """The test of a faulty model is only read, since it would tell of the same faults again."""
    with report.catching(str(entry.block["name"]), entry.block.place):
        if definition := definitions.read(entry, compiler.renderer, report):
            tables = list(_tested_tables(definition, compiler.renderer, report))
            sound = (table for table in tables if compiler.producers[table].name not in faulty)
            return [_composed(definition, table, compiler, report) for table in sound]
    return []


def _tested_tables(definition: Definition, renderer: Renderer, report: Report) -> Iterator[Table]:
    """As in dbt, a test goes when its model is disabled."""
    for version in definition.versions:
        rendering = Rendering(Report(), definition.place, is_snippet=True)
        renderer.render(_MODEL, rendering, _name=definition.model, _version=version)
        if not rendering.refers_to_disabled:
            report.include(rendering.report)
        yield from (target.table for target in rendering.refs.values())


def _composed(definition: Definition, table: Table, compiler: CteCompiler, report: Report) -> UnitTest:
    tested = compiler.producers[table]
    report.model, composition = tested.name, Composition(definition, tested, compiler, report)
    test = Test(name=definition.name, kind="unit", severity=SEVERITY_ERROR, unit=Test.Unit(tags=definition.tags))
    test.path, test.line = definition.place
    project = compiler.renderer.project
    version, package = project.version_in(tested.step.path), project.package_of(test.path)
    test.dbt_name = f"{definition.model}.{definition.name}" + (f"_v{version.v}" if version else "")
    test.package = package.name if package else ""
    for name, hint in compiler.overriding(definition.overrides).unknown.items():
        report.warn("unknown_macro", f"there is no macro {name!r} to override", definition.place, hint)
    try:
        test.sql, test.volatility = composition.query(), composition.volatility
    except ProjectError as error:
        place = error.place if error.place.path else definition.place
        report.warn(error.code, f"the unit test {test.name} will fail: {error.message}", place, error.hint)
        test.unit.error = ": ".join(filter(None, (f"{place.path}:{place.line}", error.message, error.hint)))
    test.unit.seeds.extend(seed.message for seed in composition.seeds)
    test.hash = digest(test.sql, composition.hash, test.unit.error)
    return UnitTest(tested, test, {each: _state(each, compiler) for each in composition.consulted})
