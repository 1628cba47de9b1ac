"""An edit of the TPC-H fact table reaches production, with and without an environment that has tested it."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import measure, tpch
from benchmarks.bench import Bench
from benchmarks.measure import BenchmarkError, Sample
from benchmarks.project import Project
from benchmarks.report import Row, at_most
from benchmarks.tools.lakemill import Lakemill

_FACT, _REVENUE = "order_lines", "(1 - l_discount) as revenue"


def tested_edit(bench: Bench) -> Iterator[Row]:
    """Each edit changes every row of the fact table, and with it the three marts."""
    project, built, shipped = tpch.pipeline(bench.scale), list[Sample](), list[Sample]()
    with Lakemill.fresh(project) as mill:
        mill.build()
        for number in bench.rounds():
            mill.write(_edited(project, 2 * number + 1))
            built.append(mill.build())
            mill.write(_edited(project, 2 * number + 2))
            mill.run("ci", "--no-diff")
            shipped.append(mill.build())
            with mill.connect() as lake:
                lake.execute(f"create or replace table main.shipped as from main.{_FACT}")
            mill.run("build", "--force", "--select", _FACT)
            mill.expect_same_rows("main.shipped", f"main.{_FACT}")
            mill.build()
    label = f"Shipping an edit of the TPC-H fact table after `ci`, against building it, scale factor {bench.scale:g}"
    yield at_most(label, measure.median(shipped), measure.median(built), 0.5)


def _edited(project: Project, surcharge: int) -> Project:
    [fact] = (model for model in project.models if model.name == _FACT)
    if _REVENUE not in fact.sql:
        raise BenchmarkError(f"{_FACT} no longer has the expression that the edit changes")
    edited = replace(fact, sql=fact.sql.replace(_REVENUE, f"(1 - l_discount) + {surcharge} as revenue"))
    return replace(project, models=tuple(edited if model is fact else model for model in project.models))
