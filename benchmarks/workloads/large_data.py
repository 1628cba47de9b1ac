"""Tables of tens of millions of rows."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from benchmarks import WORK, measure
from benchmarks.bench import Bench
from benchmarks.datasets import Dataset, events
from benchmarks.measure import BenchmarkError, Sample
from benchmarks.project import Model, Project
from benchmarks.report import Figure, Row, at_most, describe, size
from benchmarks.tools.lakemill import Lakemill
from lakemill.tables import literal

_PASS_THROUGH = """# @model:
#   materialized: table


def model(ctx, session):
    return ctx.source("raw", "events").to_arrow_reader()
"""
_GIB = 2**30


def incremental(bench: Bench) -> Iterator[Row]:
    rows = bench.scaled(50_000_000)
    batch = rows // 1000
    cases = {"id": ("keys in order", 0.1), "random_id": ("random keys", 0.2)}
    models = tuple(Model(f"by_{key}", "select * from raw.events", "incremental", key, "created_at") for key in cases)
    with Lakemill.fresh(Project(models, _events(rows))) as mill:
        full = {key: mill.run("build", "--select", f"by_{key}", "--full-refresh") for key in cases}
        added: dict[str, list[Sample]] = {key: [] for key in cases}
        stored = rows
        for _ in bench.rounds():
            with mill.connect() as lake:
                lake.execute(f"insert into raw.events {events(batch, start=stored)}")
            stored += batch
            for key in cases:
                added[key].append(mill.run("build", "--select", f"by_{key}"))
        for key, (order, share) in cases.items():
            mill.expect_same_rows(f"main.by_{key}", "raw.events")
            label = f"Adding 0.1% to {rows:,} rows, {order}, against a full build"
            yield at_most(label, measure.median(added[key]), full[key], share)


def python_pass_through(bench: Bench) -> Iterator[Row]:
    rows = bench.scaled(20_000_000)
    with Lakemill.fresh(Project((Model("in_sql", "select * from raw.events"),), _events(rows))) as mill:
        (mill.folder / "models" / "in_python.py").write_text(_PASS_THROUGH)

        def build(model: str) -> Sample:
            mill.start()  # Back to back, a run would compete with the start of the next spare session.
            return mill.run("build", "--force", "--select", model)

        in_sql, in_python = bench.median(lambda: build("in_sql")), bench.median(lambda: build("in_python"))
        mill.expect_same_rows("main.in_python", "raw.events")
        yield at_most(f"A Python model that passes {rows:,} rows through as Arrow, against SQL", in_python, in_sql, 1.5)


def load_query_and_diff(bench: Bench) -> Iterator[Row]:
    rows = bench.scaled(10_000_000)
    with Lakemill.fresh(Project((), _events(rows))) as mill:
        csv, parquet = mill.root / "events.csv", _events(rows).parquet_files()["events"]
        # Only to show that memory stays flat.
        tenth = mill.run("query", f"from raw.events where id < {rows // 10}", "--format", "csv")
        query = bench.median(lambda: mill.run("query", "from raw.events", "--format", "csv"))
        mill.output.rename(csv)
        bare = _bare(bench, mill, f"copy (from raw.events) to {literal(str(mill.root / 'bare.csv'))}")
        yield at_most(f"`query` of {rows:,} rows as CSV, against bare DuckDB", query, bare, 1.5)
        yield Figure("The same of a tenth of the rows", describe(tenth))
        for kind, file in {"CSV": csv, "Parquet": parquet}.items():
            yield _load(bench, mill, file, f"`load` of {rows:,} rows of {kind}, against bare DuckDB")
        diff = bench.median(lambda: mill.run("diff", "raw.events", "raw.loaded", "--key", "id"))
        yield Figure(f"`diff` by key of two equal tables of {rows:,} rows", describe(diff))


def spill(bench: Bench) -> Iterator[Row]:
    counts = [bench.scaled(millions * 1_000_000) for millions in (134, 92, 36)]
    # The sources, the spill and the joined table.
    if (free := shutil.disk_usage(WORK).free) < (needed := 150 * sum(counts)):
        raise BenchmarkError(f"this workload needs {size(needed)} of disk, and {size(free)} are free")
    project = _joining_project(*counts)
    # What a runner in a container of 3 GiB gives DuckDB by default.
    with Lakemill.fresh(project, LAKEMILL_MEMORY=f"{int(0.4 * 3 * _GIB)}") as mill:
        with measure.watching(lambda: _bytes_in(mill.home.scratch)) as spilled:
            sample = mill.build()
        mill.expect_same_rows("(select id from main.joined)", "(select id from raw.events)")
    yield Figure(
        f"{len(project.models)} models, joining {counts[0]:,}, {counts[1]:,} and {counts[2]:,} rows",
        f"{describe(sample)}, {size(max(spilled))} spilled",
        "spills, within 3 GiB",
        max(spilled) > 0 and sample.peak_bytes <= 3 * _GIB,
    )


def _events(rows: int) -> Dataset:
    return Dataset(f"events-{rows}", {"events": events(rows)})


def _load(bench: Bench, mill: Lakemill, file: Path, label: str) -> Figure:
    load = bench.median(lambda: mill.run("load", str(file), "--table", "raw.loaded", "--replace"))
    mill.expect_same_rows("(select id, label from raw.loaded)", "(select id, label from raw.events)")
    return at_most(
        label, load, _bare(bench, mill, f"create or replace table raw.bare as from {literal(str(file))}"), 1.5
    )


def _bare(bench: Bench, mill: Lakemill, sql: str) -> Sample:
    """A process that does nothing but open the same lake and run the statement."""
    script = ";".join([*mill.lake.load_sql(), *mill.lake.attach_sql(), sql])
    program = [sys.executable, "-c", "import duckdb, sys; duckdb.connect().execute(sys.argv[1])", script]
    return bench.median(lambda: measure.command(program, mill.folder, mill.env, mill.output))


def _joining_project(event_rows: int, session_rows: int, account_rows: int) -> Project:
    tables = {
        "events": events(event_rows, parents=session_rows),
        "sessions": events(session_rows, parents=account_rows),
        "accounts": events(account_rows),
    }
    staging = [Model(f"stg_{table}", f"select * from raw.{table}", "view") for table in tables]
    joined = """select event.id, event.created_at, event.amount + session.amount + account.amount as amount,
    session.label as session_label, account.label as account_label
from {stg_events} as event
join {stg_sessions} as session on session.id = event.parent_id
join {stg_accounts} as account on account.id = session.parent_id"""
    daily = "select created_at::date as day, count(*) as row_count, sum(amount) as amount from {{{}}} group by day"
    rollups = [Model(f"daily_{name}", daily.format(name), key="day") for name in (*(m.name for m in staging), "joined")]
    marts = [
        Model(
            f"mart_{n}", f"select day, avg(amount) over (order by day rows {n} preceding) as trend from {{{of.name}}}"
        )
        for n, of in zip(range(33), cycle(rollups))
    ]
    return Project((*staging, Model("joined", joined), *rollups, *marts), Dataset(f"join-{event_rows}", tables))


def _bytes_in(folder: Path) -> int:
    total = 0
    # Spill files come and go during the walk.
    with contextlib.suppress(FileNotFoundError):
        for file in folder.rglob("duckdb_temp*"):
            total += file.stat().st_size
    return total
