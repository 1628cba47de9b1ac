"""Many unit tests of small models."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks import shapes
from benchmarks.bench import Bench
from benchmarks.measure import Sample
from benchmarks.project import Model, Project
from benchmarks.report import Row, Target
from benchmarks.tools.lakemill import Lakemill
from benchmarks.tools.peers import Dbt

_TESTS_PER_MODEL = 4
_TOTALS = """with large as (select * from {orders} where amount >= %d)
select names.category, count(*) as orders, sum(large.amount)::bigint as amount
from large join {names} as names using (id) group by names.category"""


def run(bench: Bench) -> Iterator[Row]:
    parents = (Model("orders", "select * from raw.source_0"), Model("names", "select * from raw.source_1"))
    models = [Model(f"totals_{number}", _TOTALS % number) for number in range(bench.scaled(50))]
    untested = Project((*parents, *models), shapes.SOURCES)
    tests = [_test(model, least, case) for least, model in enumerate(models) for case in range(_TESTS_PER_MODEL)]

    def script(tool: Lakemill | Dbt) -> Iterator[Sample]:
        # dbt takes the types of the inputs from their tables.
        tool.build()
        tool.write(replace(untested, unit_tests=tuple(tests)))
        options = ("--quiet", "--log-level-file", "none", "--no-write-json") if isinstance(tool, Dbt) else ()
        for _ in range(2):
            yield tool.run("test", "--select", "test_type:unit", *options)

    targets = {f"{len(tests)} unit tests, {state}": Target(10) for state in ("just written", "run again")}
    return bench.compare(untested, script, targets, (Lakemill, Dbt))


def _test(model: Model, least: int, case: int) -> dict[str, Any]:
    """Two of the five orders are too small to count."""
    orders = [{"id": key, "amount": least + (key - 2) * (case + 1)} for key in range(5)]
    names = [{"id": key, "category": "odd" if key % 2 else "even"} for key in range(5)]
    expected = [
        {"category": "even", "orders": 2, "amount": orders[2]["amount"] + orders[4]["amount"]},
        {"category": "odd", "orders": 1, "amount": orders[3]["amount"]},
    ]
    given = [{"input": "ref('orders')", "rows": orders}, {"input": "ref('names')", "rows": names}]
    return {"name": f"{model.name}_case_{case}", "model": model.name, "given": given, "expect": {"rows": expected}}
