"""This module tells which tables a manifest's models stand for, and which columns those have."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from lakemill.kinds import kind_of
from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import Manifest, Model
from lakemill.v1.step_pb2 import Column, Output
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.render.adapter import Shape


def is_check(model: Model) -> bool:
    return kind_of(model.step).is_check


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
    """Returns the columns that binding found, or else those of an enforced contract, or else none."""
    return model.columns or (output.columns if output.enforce_contract else ())


def ephemeral_tables(manifest: Manifest) -> Iterator[tuple[Table, Model]]:
    """Gives each ephemeral model with the name that SQL has for it, though the lake has no such table."""
    if not (ephemeral := [model for model in manifest.models if kind_of(model.step).is_inlined]):
        return
    internal = {Table.of(ref.table) for model in manifest.models for ref in model.source_refs if ref.internal}
    by_name = {fold(table.name): table for table in internal - {table for table, _, _ in built(manifest.models)}}
    for model in ephemeral:
        name = json.loads(model.config_json or "{}").get("alias") or model.name
        yield by_name.get(fold(name)) or Table(manifest.default_schema, name), model


class TableShapes:
    """This class gives the columns of tables, from the manifests where they tell, and else from the lake."""

    def __init__(self, producers: Mapping[Table, tuple[Model, Output]], lake: LakeShapes) -> None:
        self._producers, self._lake = producers, lake
        self._known: dict[Table, Shape] = {}

    def of(self, tables: Sequence[Table]) -> dict[Table, Shape]:
        """A table whose columns are not known has none."""
        new = [table for table in tables if table not in self._known]
        for table in new:
            columns = known_columns(*self._producers[table]) if table in self._producers else ()
            self._known[table] = tuple((each.name, each.type) for each in columns)
        in_lake = self._lake.of([table for table in new if not self._known[table]])
        self._known |= {table: shape or () for table, shape in in_lake.items()}
        return {table: self._known[table] for table in tables}
