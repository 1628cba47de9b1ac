"""The queue, and work that several runners share."""

import contextlib
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import measure, shapes
from benchmarks.bench import Bench
from benchmarks.measure import BenchmarkError
from benchmarks.project import Model, Project
from benchmarks.report import Figure, Row, describe, duration
from benchmarks.tools.lakemill import PROGRAMS, Lakemill
from lakemill.v1.access_pb2 import GetStatusRequest
from lakemill.v1.projects_pb2 import ApplyProjectRequest

_HEAVY = "select count(*) as found from range({rows}) as numbers(i) where md5((i + {salt})::varchar) < '1'"


def two_runners(bench: Bench) -> Iterator[Row]:
    rows = bench.scaled(20_000_000)
    project = Project(tuple(Model(f"heavy_{n}", _HEAVY.format(rows=rows, salt=n)) for n in range(4)))
    with Lakemill.fresh(project, LAKEMILL_THREADS="1", LAKEMILL_SESSIONS="1") as mill:
        mill.start()
        one = bench.median(lambda: mill.run("build", "--force", "--threads", "2"))
        with _second_runner(mill):
            two = bench.median(lambda: mill.run("build", "--force", "--threads", "2"))
    speedup = one.seconds / two.seconds
    measured = f"{duration(two.seconds)} against {duration(one.seconds)}: {speedup:.2f}x as fast"
    yield Figure("Four heavy models on two one-thread runners, against one", measured, "1.7x", speedup >= 1.7)


def queue(bench: Bench) -> Iterator[Row]:
    names = [f"project_{number}" for number in range(bench.scaled(100, least=3))]
    with Lakemill.fresh(shapes.layered(5)) as mill:
        source = mill.source()
        for name in names:
            mill.projects.ApplyProject(ApplyProjectRequest(source=source, name=name, default_schema=name))
        with measure.measuring(mill.pids) as sample, ThreadPoolExecutor(len(names)) as clients:
            runs = list(clients.map(mill.run_to_end, names))
        once = sum(run.attempt == 1 and run.counts.built == len(mill.project.models) for run in runs)
        measured = f"{describe(sample)}; {once} built in one attempt"
        yield Figure(f"{len(names)} projects of 5 models, queued at once", measured, "all, once", once == len(names))

        waits = []
        for _ in range(bench.scaled(20, least=3)):
            time.sleep(0.2)  # The runner goes back to waiting.
            run = mill.run_to_end(names[0])
            waits.append((run.start_time.ToNanoseconds() - run.create_time.ToNanoseconds()) / 1e9)
    usual = statistics.median(waits)
    measured = f"{duration(usual)}, at worst {duration(max(waits))}"
    yield Figure("From queued to started, on an idle runner", measured, "within 50 ms", usual <= 0.05)


@contextlib.contextmanager
def _second_runner(mill: Lakemill) -> Iterator[None]:
    settings = {
        "LAKEMILL_LISTEN": mill.home.address("second"),
        "LAKEMILL_CATALOG": mill.home.address("catalog"),
        "LAKEMILL_LAKE_URL": mill.lake.url,
        "LAKEMILL_LAKE_DATA": mill.lake.data,
        "LAKEMILL_LOCAL_FILES": "true",
        "LAKEMILL_SCRATCH": str(mill.root / "second"),
        "LAKEMILL_LOG_LEVEL": "error",
    }
    with subprocess.Popen([PROGRAMS / "lakemill-runner"], env={**mill.env, **settings}) as runner:
        try:
            while len(mill.access.GetStatus(GetStatusRequest()).runners) < 2:
                if runner.poll() is not None:
                    raise BenchmarkError("the second runner did not start")
                time.sleep(0.1)
            # Runners learn of each other from their heartbeats.
            time.sleep(3)
            yield
        finally:
            runner.terminate()
