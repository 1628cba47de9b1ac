"""Many small models, where a tool's own overhead is most of the time."""

from collections.abc import Callable, Iterator

from benchmarks import shapes
from benchmarks.bench import CONTENDERS, Bench
from benchmarks.measure import BenchmarkError, Sample
from benchmarks.project import Project
from benchmarks.report import Row, Target
from benchmarks.tools.lakemill import Lakemill
from benchmarks.tools.peers import Dbt
from benchmarks.tools.tool import Tool


def layered(models: int, target: Target, bench: Bench) -> Iterator[Row]:
    project = shapes.layered(bench.scaled(models, least=10))
    return bench.compare(project, first_build, {f"First build, {len(project.models):,} models": target})


def shaped(shape: Callable[[int], Project], target: Target, bench: Bench) -> Iterator[Row]:
    project = shape(bench.scaled(200, least=10))
    label = f"First build, {len(project.models)} models, {shape.__name__.replace('_', ' ')}"
    return bench.compare(project, first_build, {label: target})


def plan(bench: Bench) -> Iterator[Row]:
    project = shapes.layered(bench.scaled(1000, least=10))

    def script(tool: Tool) -> Iterator[Sample]:
        yield tool.plan()
        tool.write(project.with_leaf_edited(1))
        yield tool.plan()

    label = f"`plan` against `dbt parse`, {len(project.models):,} models"
    targets = {f"{label}, cold": Target(2), f"{label}, warm, one file edited": Target(4)}
    return bench.compare(project, script, targets, (Lakemill, Dbt), builds=False)


def preview(bench: Bench) -> Iterator[Row]:
    project = shapes.layered(bench.scaled(1000, least=10))

    def script(tool: Tool) -> Iterator[Sample]:
        tool.build()
        # No row of the edited model has a smaller amount, so the output shows whether the edit was read.
        tool.write(project.with_leaf_edited(mark := 777 * 10**12))
        sample = tool.preview(project.models[-1].name)
        if tool.output.read_text().replace(",", "").count(str(mark)[:6]) < 10:
            raise BenchmarkError(f"{tool.name} did not show ten edited rows")
        yield sample

    label = f"`preview` against `dbt show`, {len(project.models):,} models, one edited"
    return bench.compare(project, script, {label: Target(10)}, (Lakemill, Dbt), builds=False)


def cold_start(bench: Bench) -> Iterator[Row]:
    def stopped(tool: Tool) -> Iterator[Sample]:
        tool.stop()
        yield tool.build()

    yield from bench.compare(shapes.layered(10), stopped, {"10 models, the stack stopped": Target(2)}, CONTENDERS)
    # An empty home has no lake to hold sources.
    project = shapes.layered(10, from_files=True)
    yield from bench.compare(project, first_build, {"10 models, an empty `LAKEMILL_HOME`": Target(1)}, CONTENDERS)


def first_build(tool: Tool) -> Iterator[Sample]:
    yield tool.build()


def everyday(models: int, bench: Bench, *, unchanged: Target, edited: Target, ci: Target) -> Iterator[Row]:
    project = shapes.layered(bench.scaled(models, least=10))

    def script(tool: Tool) -> Iterator[Sample]:
        tool.build()
        yield (again := tool.build())
        # Only dbt has a second command for it, which is blind to new source rows.
        yield tool.build_edits() if isinstance(tool, Dbt) else again
        tool.write(project.with_leaf_edited(1))
        yield tool.build_edits()
        tool.write(project.with_leaf_edited(2))
        yield tool.ci()

    targets = {
        "Nothing changed": unchanged,
        "Nothing changed, dbt with `state:modified+`": Target(against_fastest=unchanged.against_fastest),
        "One leaf edited": edited,
        "`ci` after a leaf edit": ci,
    }
    labelled = {f"{what}, {len(project.models):,} models": to for what, to in targets.items()}
    return bench.compare(project, script, labelled, CONTENDERS)
