"""Files whose cost lies in their columns or their number, and not in their rows."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.project import Project
from benchmarks.report import Figure, Row, describe
from benchmarks.tools.lakemill import Lakemill

_VALUES = ("{0}", "text {0}", "{0}.25", "2026-01-01 10:00:00", "true")


def wide_csv(bench: Bench) -> Iterator[Row]:
    with Lakemill.fresh(Project(())) as mill:
        mill.start()
        for width in (40, 400):
            (file := mill.root / f"wide_{width}.csv").write_text(_csv(width, 1))
            load = bench.median(lambda file=file: mill.run("load", str(file), "--table", "raw.wide", "--replace"))
            yield Figure(f"`load` of one row of {width} columns", describe(load), "under 2 s", load.seconds < 2)


def seeds(bench: Bench) -> Iterator[Row]:
    count = bench.scaled(75, least=5)
    with Lakemill.fresh(Project(())) as mill:
        (mill.folder / "seeds").mkdir(parents=True)
        (mill.folder / "dbt_project.yml").write_text("name: seeded\n")
        for number in range(count):
            (mill.folder / "seeds" / f"seed_{number}.csv").write_text(_csv(20, 100 + number))
        mill.start()
        yield Figure(f"A first plan of a dbt project with {count} seeds of 20 columns", describe(mill.run("plan")))


def _csv(width: int, rows: int) -> str:
    row = ",".join(_VALUES[number % len(_VALUES)] for number in range(width))
    return "\n".join([",".join(f"column_{number}" for number in range(width)), *map(row.format, range(rows)), ""])
