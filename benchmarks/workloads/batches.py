"""A year of daily batches, each too small to hide what a tool spends around its query."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from benchmarks.bench import Bench
from benchmarks.datasets import Dataset
from benchmarks.project import Days, Model, Project
from benchmarks.report import Row, Target
from benchmarks.tools.lakemill import Lakemill
from benchmarks.tools.peers import Dbt, SqlMesh
from benchmarks.workloads.graphs import first_build

_ROWS_A_DAY = 2_000
_FIRST_DAY = datetime(2025, 1, 1, tzinfo=UTC)
_VISITS = """select id, user_id, seen_at, amount,
    row_number() over (partition by user_id order by id) as nth_of_day,
    (sum(amount) over (partition by user_id order by id))::bigint as spent_that_day
from raw.hits"""


def daily(bench: Bench) -> Iterator[Row]:
    count = bench.scaled(365, least=3)
    hits = f"""select i as id, (hash(i) % 500)::integer as user_id, (hash(i, 1) % 100)::integer as amount,
        timestamp '{_FIRST_DAY:%F}' + to_seconds(i * 86400 // {_ROWS_A_DAY}) as seen_at
    from range({count * _ROWS_A_DAY}) as numbers(i)"""
    days = Days("hits", "seen_at", _FIRST_DAY, _FIRST_DAY + timedelta(count))
    project = Project((Model("visits", _VISITS, "incremental", days=days),), Dataset(f"hits-{count}", {"hits": hits}))
    label = f"{count} daily batches of {_ROWS_A_DAY:,} rows, with window functions"
    return bench.compare(project, first_build, {label: Target(5)}, (Lakemill, Dbt, SqlMesh))
