"""Has a query of a sampled environment read only the sample of its inputs."""

from collections.abc import Collection, Iterable, Sequence

from lakemill.tables import Table
from lakemill.v1.step_pb2 import SampledInput
from lakemill_planner.sql import rewriting


def narrowed(sql: str, path: Sequence[str], sampled: Iterable[SampledInput], own: Collection[Table]) -> str:
    """Narrows a query that gives a model's rows, as its `path` in the step tells. Its own tables stay whole."""
    conditions = {table: each.condition for each in sampled if (table := Table.of(each.table)) not in own}
    if not (conditions and path and path[0] in ("sql", "incremental", "python", "spark")):
        return sql
    return rewriting.reading_from(sql, {table: f"(FROM {table.sql} WHERE {x})" for table, x in conditions.items()})
