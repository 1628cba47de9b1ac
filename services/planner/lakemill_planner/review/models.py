"""Small questions about a manifest's models."""

from collections.abc import Iterable, Iterator, Sequence

from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import Model
from lakemill.v1.step_pb2 import Column, Materialization, Output
from lakemill_planner.bind.lake_shapes import LakeShapes


def is_check(model: Model) -> bool:
    return model.step.materialization == Materialization.MATERIALIZATION_SOURCE


def built(models: Iterable[Model]) -> Iterator[tuple[Table, Model, Output]]:
    return (
        (Table.of(output.target), model, output)
        for model in models
        if not is_check(model)
        for output in model.step.outputs
    )


def built_tables(model: Model) -> list[Table]:
    return [table for table, _, _ in built([model])]


def known_columns(model: Model, output: Output) -> Sequence[Column]:
    """Empty when neither binding nor a contract tells them."""
    return model.columns or (output.columns if output.enforce_contract else ())


def column_names(
    tables: Iterable[Table], producers: dict[Table, tuple[Model, Output]], lake: LakeShapes
) -> dict[Table, list[str]]:
    """From the manifests where they tell, and else from the lake."""
    names = {
        table: [each.name for each in known_columns(*producers[table])] if table in producers else []
        for table in tables
    }
    for table, shape in lake.of([table for table, found in names.items() if not found]).items():
        names[table] = [name for name, _ in shape or ()]
    return names
