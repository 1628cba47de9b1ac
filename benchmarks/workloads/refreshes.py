"""Plain tables over many orders, of which few change each hour."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import marts, measure
from benchmarks.bench import CONTENDERS, Bench
from benchmarks.measure import Sample
from benchmarks.project import Project
from benchmarks.report import Figure, Row, Target, at_most, size
from benchmarks.tools.lakemill import Lakemill
from benchmarks.tools.tool import Tool

_HOURS = 3


def hourly(bench: Bench) -> Iterator[Row]:
    orders = bench.scaled(10_000_000, least=10_000)

    def script(tool: Tool) -> Iterator[Sample]:
        yield tool.build()
        for first, scattered in ((1, False), (1 + _HOURS, True)):
            yield measure.total([_next_hour(tool, orders, first + each, scattered) for each in range(_HOURS)])

    targets = {
        f"Marts over {orders:,} orders, first build": Target(),
        f"{_HOURS} hourly runs of those marts, recent orders edited": Target(against_fastest=8),
        f"{_HOURS} more, orders of any age edited": Target(against_fastest=8),
    }
    return bench.compare(marts.shop(orders), script, targets, CONTENDERS)


def first_build(bench: Bench) -> Iterator[Row]:
    project = marts.shop(bench.scaled(2_000_000, least=10_000))
    models = (replace(each, refresh_mode="full") if each.materialized == "table" else each for each in project.models)
    never = replace(project, models=tuple(models))
    turns = [(_built(project), _built(never)) for _ in bench.rounds()]
    prepared, plain = (measure.median([turn[side] for turn in turns]) for side in (0, 1))
    yield at_most("A first build of the marts, against `refresh_mode: full`", prepared, plain, 1.1)


def two_hundredth(bench: Bench) -> Iterator[Row]:
    """Upkeep runs once a day, as it does by default. The runs between those that are timed skip the command line."""
    orders, last = bench.scaled(2_000_000, least=10_000), bench.scaled(200, least=15)
    with Lakemill.fresh(marts.shop(orders)) as mill:
        mill.build()
        built, samples = _bytes(mill), {}
        for hour in range(1, last + 1):
            if 3 <= hour <= 7 or hour > last - 5:
                samples[hour] = _next_hour(mill, orders, hour, scattered=False)
            else:
                with mill.connect() as lake:
                    lake.execute(marts.hour(orders, hour, scattered=False))
                mill.run_to_end(mill.folder.name)
            if hour == 7:
                grown = (_bytes(mill) - built) / hour
                yield Figure("The lake's growth in each hour", f"{size(grown)}, beside {size(built)}")
            if hour % 24 == 0:
                mill.run("maintain")
        early, late = (measure.median(list(samples.values())[part]) for part in (slice(5), slice(5, None)))
        yield at_most(f"Refresh {last} of the marts over {orders:,} orders, against refresh 5", late, early, 1.3)
        mill.run("test", "--verify-refresh")


def _built(project: Project) -> Sample:
    with Lakemill.fresh(project) as mill:
        return mill.build()


def _bytes(mill: Lakemill) -> int:
    return sum(file.stat().st_size for file in mill.home.lake.rglob("*.parquet"))


def _next_hour(tool: Tool, orders: int, hour: int, scattered: bool) -> Sample:
    with tool.connect() as database:
        database.execute(marts.hour(orders, hour, scattered=scattered))
    return tool.build_next_hour()
