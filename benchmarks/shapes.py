"""Generated graphs of small models, each a CTE, a join and a group-by."""

import random
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.datasets import Dataset
from benchmarks.project import Model, Project
from lakemill.tables import literal

SOURCES = Dataset(
    "small",
    {
        f"source_{number}": f"""select i as id, 'c' || i % 17 as category, (hash(i, {number}) % 1000)::bigint as amount
                                from range(1000) as numbers(i)"""
        for number in range(10)
    },
)


def layered(models: int, *, from_files: bool = False) -> Project:
    return _graph([max(1, models // 5)] * 5, from_files=from_files)


def wide(models: int) -> Project:
    return _graph([models])


def deep(models: int) -> Project:
    return _graph([1] * models)


def diamond(models: int) -> Project:
    """One model fans out, doubling at each layer, and narrows to one again."""
    rising = [2**power for power in range(max(1, (models // 4).bit_length()))]
    return _graph([*rising, max(1, models - 2 * sum(rising)), *reversed(rising)])


def many_columns(models: int) -> Project:
    """Layered, and each model also derives 37 columns, for 40 in all."""
    kinds = ("amount * {} + id", "category || '-{}'", "date '2020-01-01' + (id + {})::int", "amount / {}")
    derived = ", ".join(f"{kinds[number % 4].format(number)} as attribute_{number}" for number in range(1, 38))
    project = layered(models)
    widened = (replace(model, sql=f"select *, {derived} from ({model.sql}) as narrow") for model in project.models)
    return replace(project, models=tuple(widened))


def _graph(widths: Sequence[int], *, from_files: bool = False) -> Project:
    """Each model joins two relations of the layer before. 40% are views, and a fifth have tests."""
    chance = random.Random(1)
    models: list[Model] = []
    above = [
        f"read_parquet({literal(str(file))})" if from_files else f"raw.{table}"
        for table, file in SOURCES.parquet_files().items()
    ]
    for width in widths:
        parents: list[str] = []
        while len(parents) < 2 * width:
            parents += chance.sample(above, len(above))
        layer = [_model(len(models) + i, parents[2 * i], parents[2 * i + 1]) for i in range(width)]
        models += layer
        above = [f"{{{model.name}}}" for model in layer]
    return Project(tuple(models), None if from_files else SOURCES)


def _model(number: int, left: str, right: str) -> Model:
    sql = f"""with kept as (
    select id, category, amount from {left} where amount >= 0
)
select kept.id, kept.category, ((sum(kept.amount + other.amount) + {number}) % 100003)::bigint as amount
from kept
join {right} as other on other.id = kept.id
group by kept.id, kept.category"""
    is_view, is_tested = number % 10 in (0, 3, 4, 6), number % 5 == 4
    return Model(f"model_{number:05}", sql, "view" if is_view else "table", key="id" if is_tested else "")
