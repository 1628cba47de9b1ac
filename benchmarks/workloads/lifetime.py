"""A stack at rest, and a project as it grows old."""

import time
from collections.abc import Iterator

from benchmarks import measure, shapes
from benchmarks.bench import Bench
from benchmarks.datasets import Dataset, events
from benchmarks.measure import Sample
from benchmarks.project import Model, Project
from benchmarks.report import Figure, Row, at_most, duration, size
from benchmarks.tools.lakemill import Lakemill
from lakemill.v1.projects_pb2 import ApplyProjectRequest

_ROWS_PER_RUN = 100
_HOURLY = Project(
    (
        Model("stg_events", "select * from raw.events", "view"),
        Model("history", "select * from {stg_events}", "incremental", "id", "created_at"),
        Model("totals", "select amount % 10 as bucket, count(*) as row_count from {history} group by 1", key="bucket"),
    ),
    Dataset(f"events-{_ROWS_PER_RUN}", {"events": events(_ROWS_PER_RUN)}),
)


def idle(bench: Bench) -> Iterator[Row]:
    with Lakemill.fresh(shapes.layered(bench.scaled(200, least=10))) as mill:
        mill.build()
        time.sleep(3)
        held = measure.memory(mill.pids())
        label = f"The idle stack, after building {len(mill.project.models)} models"
        yield Figure(label, size(held), "under 400 MB", held < 400e6)
        mill.stop()
        seconds = measure.median([mill.run("--help") for _ in range(9)]).seconds
        yield Figure("`lakemill --help`", duration(seconds), "under 0.15 s", seconds < 0.15)


def five_hundredth_run(bench: Bench) -> Iterator[Row]:
    """Each run has new rows. Each figure is the median of five runs in a row; those between skip the command line."""
    last = bench.scaled(500, least=15)
    with Lakemill.fresh(_HOURLY) as mill, mill.connect() as lake:
        starts = iter(range(_ROWS_PER_RUN, 10**9, _ROWS_PER_RUN))

        def add_rows() -> None:
            lake.execute(f"insert into raw.events {events(_ROWS_PER_RUN, start=next(starts))}")

        def builds(count: int) -> Sample:
            samples = []
            for _ in range(count):
                add_rows()
                samples.append(mill.build())
            return measure.median(samples)

        builds(2)
        fifth = builds(5)
        for _ in range(8, last - 2):
            add_rows()
            mill.run_to_end(mill.folder.name)
        yield at_most(f"Run {last} of a project, against run 5, with no upkeep between", builds(5), fifth, 1.2)
        mill.run("maintain")
        yield at_most("The same after `maintain`", builds(5), fifth, 1.2)
        mill.expect_same_rows("main.history", "raw.events")


def long_history(bench: Bench) -> Iterator[Row]:
    versions, runs = bench.scaled(1000, least=10), bench.scaled(100_000, least=100)
    with Lakemill.fresh(shapes.layered(10)) as mill:
        name = mill.folder.name
        _apply_editions(mill, range(versions))
        copying = _COPY_RUN.format(columns=mill.catalog_value(_WRITABLE_COLUMNS))
        mill.catalog_value(copying, mill.run_to_end(name).id, runs - 1)
        mill.catalog_value("analyze")
        for command in (["list"], ["get", name], ["versions", name], ["runs", name]):
            seconds = measure.median([mill.run(*command) for _ in range(5)]).seconds
            yield Figure(f"`{command[0]}`, with {versions:,} versions and {runs:,} runs", duration(seconds))

    with Lakemill.fresh(shapes.layered(bench.scaled(1000, least=10))) as mill:
        empty = mill.catalog_value(_CATALOG_BYTES)
        _apply_editions(mill, range(1))
        first = mill.catalog_value(_CATALOG_BYTES)
        _apply_editions(mill, range(1, 11))
        each = (mill.catalog_value(_CATALOG_BYTES) - first) / 10
        models = len(mill.project.models)
        per_model = (first - empty) / models
        measured = f"{size(each)}; the first version took {size(per_model)} a model"
        label = f"Stored by a version that changes one of {models:,} models"
        yield Figure(label, measured, "about one model: at most 3", each <= 3 * per_model)


def _apply_editions(mill: Lakemill, editions: range) -> None:
    original = mill.project
    for edition in editions:
        mill.write(original.with_leaf_edited(edition))
        mill.projects.ApplyProject(ApplyProjectRequest(source=mill.source()))
    mill.project = original


# Rows as they are stored, without the slack of pages and indexes, which would drown one model.
_CATALOG_BYTES = """
    select sum((xpath('//bytes/text()', query_to_xml(
        format('select coalesce(sum(pg_column_size(t.*)), 0) as bytes from %s as t', relid::regclass), false, true, ''
    )))[1]::text::bigint)::bigint
    from pg_stat_user_tables
"""
_WRITABLE_COLUMNS = """
    select string_agg(quote_ident(column_name), ', ') from information_schema.columns
    where table_name = 'runs' and is_generated = 'NEVER' and is_identity = 'NO'
"""
_COPY_RUN = """
    insert into runs ({columns}) select {columns} from (
        select copy.* from runs, generate_series(1, $2::integer) as number,
            jsonb_populate_record(runs, jsonb_build_object('id', runs.id || '-' || number, 'request_id', null)) as copy
        where runs.id = $1
    ) as copies
"""


def crowded_lake(bench: Bench) -> Iterator[Row]:
    """The pause stands for the time between two commands of a person's."""
    others = bench.scaled(5000, least=10)
    with Lakemill.fresh(shapes.layered(5)) as mill, mill.connect() as lake:

        def rebuild() -> Sample:
            time.sleep(1)
            return mill.run("build", str(mill.folder), "--force")

        mill.build()
        alone = bench.median(rebuild)
        columns = ", ".join(f"c{number} integer" for number in range(8))
        for first in range(0, others, 500):
            tables = (f"create table other.t{n} ({columns})" for n in range(first, min(first + 500, others)))
            lake.execute(f"begin; create schema if not exists other; {'; '.join(tables)}; commit")
        rebuild()
        label = f"A rebuild of 5 models beside {others:,} other tables, against one beside none"
        yield at_most(label, bench.median(rebuild), alone, 1.2)
