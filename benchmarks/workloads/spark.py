"""A join that runs on Spark: what the step adds to the query, and what it costs the runner."""

import json
import shutil
from collections.abc import Iterator

from benchmarks import measure
from benchmarks.bench import Bench
from benchmarks.datasets import Dataset, events
from benchmarks.measure import Sample
from benchmarks.project import Project
from benchmarks.report import Figure, Row, at_most, size
from benchmarks.tools.lakemill import Lakemill
from tests.support.spark import Cluster, on_spark, running_cluster

_JOIN = """select e.id, e.label, e.amount + s.amount + a.amount as amount, a.created_at
from {events} e join {sessions} s on e.parent_id = s.id join {accounts} a on s.parent_id = a.id"""


def join(bench: Bench) -> Iterator[Row]:
    few, many = (bench.scaled(2_000_000, least=1_000) * times for times in (1, 10))
    with running_cluster(java_options="") as cluster:
        small, _ = _measure(bench, cluster, few)
        large, by_hand = _measure(bench, cluster, many)
    yield at_most(
        f"A Spark step that joins {many:,} rows, against its query by hand", Sample(large.seconds), by_hand, 1.2
    )
    ratio = large.peak_bytes / small.peak_bytes
    measured = f"{size(large.peak_bytes)} against {size(small.peak_bytes)}: {ratio:.2f}x"
    yield Figure(f"The runner's memory in that step, against {few:,} rows", measured, "at most 1.1x", ratio <= 1.1)


def _measure(bench: Bench, cluster: Cluster, rows: int) -> tuple[Sample, Sample]:
    """The two take turns, after one turn each that warms the JVMs up and does not count."""
    tables = {
        "events": events(rows, parents=rows // 4),
        "sessions": events(rows // 4, parents=rows // 20),
        "accounts": events(rows // 20),
    }
    with Lakemill.fresh(Project((), Dataset(f"spark-{rows}", tables)), **cluster.env) as mill:
        sources = {table: f"{{{{ source('raw', '{table}') }}}}" for table in tables}
        (mill.folder / "joined.sql").write_text(on_spark(_JOIN.format_map(sources)))
        turns = [(_step(mill), _by_hand(mill, cluster)) for _ in range(bench.repeats + 1)]
        mill.expect_same_rows("main.joined", f"read_parquet('{mill.root}/by-hand/*.parquet')")
    steps, by_hand = zip(*turns[1:], strict=True)
    return measure.median(steps), measure.median(by_hand)


def _step(mill: Lakemill) -> Sample:
    """The time is the step's own, and the memory is that of the runner with its sessions."""
    runner = mill.home.read_state()["processes"]["runner"]
    with measure.measuring(lambda: [runner]) as sample:
        mill.run("build", "--force", "--format", "json")
    [step] = json.loads(mill.output.read_text())["run"]["steps"]
    return Sample(step["seconds"], sample.peak_bytes)


def _by_hand(mill: Lakemill, cluster: Cluster) -> Sample:
    """From a session that is already open, over the same files."""
    files = {table: f"parquet.`{file}`" for table, file in mill.project.sources.parquet_files().items()}
    shutil.rmtree(output := mill.root / "by-hand", ignore_errors=True)
    with measure.measuring(tuple) as sample:
        cluster.client.sql(_JOIN.format_map(files)).write.parquet(str(output))
    return sample
