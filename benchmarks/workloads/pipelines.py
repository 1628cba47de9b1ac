"""The TPC-H pipeline, where DuckDB's own work is most of the time."""

from collections.abc import Iterator

from benchmarks import measure, tpch
from benchmarks.bench import CONTENDERS, Bench
from benchmarks.measure import Sample
from benchmarks.report import Row, Target
from benchmarks.tools.tool import Tool
from benchmarks.workloads.graphs import first_build


def small(bench: Bench) -> Iterator[Row]:
    return _first_build(bench, bench.scale, Target(2))


def large(bench: Bench) -> Iterator[Row]:
    return _first_build(bench, 10 * bench.scale, Target(1.4, over_floor=1.05))


def hourly(scale_factor: float, hours: int, target: Target, bench: Bench) -> Iterator[Row]:
    hours, scale_factor = bench.scaled(hours, least=6), scale_factor * bench.scale

    def script(tool: Tool) -> Iterator[Sample]:
        tool.build()
        runs = []
        for hour in range(1, hours + 1):
            with tool.connect() as database:
                database.execute(tpch.arrivals(hour))
            runs.append(tool.build_next_hour())
        yield measure.total(runs)

    label = f"{hours} hourly runs of the TPC-H pipeline, scale factor {scale_factor:g}"
    return bench.compare(tpch.pipeline(scale_factor, incremental=True), script, {label: target}, CONTENDERS)


def _first_build(bench: Bench, scale_factor: float, target: Target) -> Iterator[Row]:
    label = f"TPC-H pipeline, scale factor {scale_factor:g}"
    return bench.compare(tpch.pipeline(scale_factor), first_build, {label: target})
