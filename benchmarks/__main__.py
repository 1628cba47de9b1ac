"""`python -m benchmarks [WORKLOAD...]`"""

import compileall
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial

import click

from benchmarks import WORK, report, shapes
from benchmarks.bench import TOOLS, Bench
from benchmarks.report import Row, Target
from benchmarks.workloads import (
    batches,
    files,
    fleet,
    graphs,
    large_data,
    lifetime,
    packaged,
    pipelines,
    reads,
    refreshes,
    shipping,
    small_project,
    snapshots,
    spark,
    unit_tests,
)

WORKLOADS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "models-10": partial(graphs.layered, 10, Target()),
    "models-200": partial(graphs.layered, 200, Target(5, against_fastest=3)),
    "models-1000": partial(graphs.layered, 1000, Target(5, against_fastest=3, over_floor=1.25)),
    "everyday-200": partial(graphs.everyday, 200, unchanged=Target(15), edited=Target(5), ci=Target()),
    "everyday-1000": partial(
        graphs.everyday,
        1000,
        unchanged=Target(25, against_fastest=10),
        edited=Target(5, against_fastest=4),
        ci=Target(20),
    ),
    "wide": partial(graphs.shaped, shapes.wide, Target(5)),
    "deep": partial(graphs.shaped, shapes.deep, Target(5)),
    "diamond": partial(graphs.shaped, shapes.diamond, Target(5)),
    "many-columns": partial(graphs.shaped, shapes.many_columns, Target(4, against_fastest=2)),
    "plan": graphs.plan,
    "preview": graphs.preview,
    "packaged": packaged.build,
    "small-project": small_project.build,
    "unit-tests": unit_tests.run,
    "cold-start": graphs.cold_start,
    "tpch-1": pipelines.small,
    "tpch-10": pipelines.large,
    "ship": shipping.tested_edit,
    "day": partial(pipelines.hourly, 1, 24, Target(against_fastest=3)),
    "half-day-10": partial(pipelines.hourly, 10, 12, Target(against_fastest=4)),
    "marts": refreshes.hourly,
    "marts-first-build": refreshes.first_build,
    "refresh-200": refreshes.two_hundredth,
    "batches": batches.daily,
    "incremental": large_data.incremental,
    "snapshot": snapshots.few_changes,
    "load": large_data.load_query_and_diff,
    "wide-csv": files.wide_csv,
    "seeds": files.seeds,
    "python": large_data.python_pass_through,
    "spill": large_data.spill,
    "spark": spark.join,
    "idle": lifetime.idle,
    "run-500": lifetime.five_hundredth_run,
    "history": lifetime.long_history,
    "crowded": lifetime.crowded_lake,
    "reads": reads.usual_project,
    "models-10000": reads.huge_project,
    "two-runners": fleet.two_runners,
    "queue": fleet.queue,
}


@click.command(epilog=f"Workloads: {', '.join(WORKLOADS)}.")
@click.argument("workloads", nargs=-1, type=click.Choice(list(WORKLOADS)), metavar="[WORKLOAD]...")
@click.option("--repeats", default=3, type=click.IntRange(min=1), show_default=True, help="Samples for each median.")
@click.option(
    "--patience", default=20.0, show_default=True, help="Seconds after which a tool is not given another repeat."
)
@click.option("--scale", default=1.0, show_default=True, help="Shrinks every workload, for a smoke run.")
@click.option(
    "--only",
    multiple=True,
    type=click.Choice([tool.name for tool in TOOLS]),
    help="Run only these tools, and show the others' last results, marked †. Repeatable.",
)
def main(workloads: tuple[str, ...], repeats: int, patience: float, scale: float, only: tuple[str, ...]) -> None:
    """Runs the workloads, all by default, and prints each result as a row of a Markdown table."""
    bench = Bench(repeats, patience, scale, only or [tool.name for tool in TOOLS])
    rows: list[Row] = []
    failed = []
    WORK.mkdir(exist_ok=True)
    # As an installed wheel has it, and as the peers do, even where Python is told to write no bytecode.
    for folder in ("cli", "protos", "services"):
        compileall.compile_dir(WORK.parents[1] / folder, rx=re.compile("templates"), quiet=1)
    for name in workloads or WORKLOADS:
        started = time.monotonic()
        try:
            for row in WORKLOADS[name](bench):
                rows.append(row)
                print(report.line(row.cells()), flush=True)
                (WORK / "results.md").write_text(report.tables(rows) + "\n")
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    print(f"The tables are in {WORK / 'results.md'}", file=sys.stderr)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
