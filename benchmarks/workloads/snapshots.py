"""A snapshot of a large table in which little has changed, under each strategy."""

from collections import defaultdict
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.datasets import Dataset, events
from benchmarks.measure import BenchmarkError, Sample
from benchmarks.project import Project
from benchmarks.report import Comparison, Row, Target
from benchmarks.tools.lakemill import Lakemill
from benchmarks.tools.peers import Dbt

_STRATEGIES = {"timestamp": "updated_at='created_at'", "check": "check_cols='all'"}
_SNAPSHOT = """{{% snapshot by_{strategy} %}}
{{{{ config(unique_key='id', strategy='{strategy}', {setting}, hard_deletes='invalidate') }}}}
select * from raw.events
{{% endsnapshot %}}
"""
# The check strategy's times and ids come from the clock, so they differ between the tools.
_SUMMARY = """select count(*), count(dbt_valid_to), sum(hash(id, amount, label, created_at, dbt_valid_to is null)),
    (select sum(hash(dbt_scd_id, dbt_valid_from)) from main.by_timestamp) from main.by_check"""


def few_changes(bench: Bench) -> Iterator[Row]:
    rows = bench.scaled(10_000_000, least=10_000)
    project = Project((), Dataset(f"events-{rows}", {"events": events(rows)}))
    samples: dict[tuple[str, str], dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    summaries = set()
    for kind in (kind for kind in (Lakemill, Dbt) if kind.name in bench.tools):
        with kind.fresh(project) as tool:
            assert isinstance(tool, Lakemill | Dbt)
            _write_snapshots(tool)
            for number in range(bench.repeats + 1):
                if number:
                    _change(tool, rows, number)
                for strategy in _STRATEGIES:
                    samples["0.1% changed" if number else "first run", strategy][kind.name].append(_run(tool, strategy))
            with tool.connect() as database:
                summaries.add(database.sql(_SUMMARY).fetchone())
    if len(summaries) > 1:
        raise BenchmarkError(f"the tools disagree on the snapshots' rows: {summaries}")
    for (case, strategy), taken in samples.items():
        target = Target() if case == "first run" else Target(3)
        yield Comparison(f"Snapshot of {rows:,} rows, `{strategy}`, {case}", taken, target)


def _write_snapshots(tool: Lakemill | Dbt) -> None:
    (folder := tool.folder / "snapshots").mkdir()
    for strategy, setting in _STRATEGIES.items():
        (folder / f"{strategy}.sql").write_text(_SNAPSHOT.format(strategy=strategy, setting=setting))


def _change(tool: Lakemill | Dbt, rows: int, number: int) -> None:
    """Of every 10,000 rows, 8 are updated, one is deleted and one is new. They lie all over the table."""
    new, share = rows // 10_000, f"hash(id, {number}) % 10000"
    with tool.connect() as database:
        database.execute(
            f"update raw.events set amount = amount + 1, created_at = created_at + interval 1 day where {share} < 8;"
            f"delete from raw.events where {share} = 8;"
            f"insert into raw.events {events(new, start=rows + number * new)}"
        )


def _run(tool: Lakemill | Dbt, strategy: str) -> Sample:
    if isinstance(tool, Dbt):
        return tool.run("snapshot", "--quiet", "--log-level-file", "none", "--select", f"by_{strategy}")
    return tool.run("build", "--select", f"by_{strategy}")
