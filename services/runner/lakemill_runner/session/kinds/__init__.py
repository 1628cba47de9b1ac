"""How each kind of model writes, in the module that has the kind's name in `lakemill.kinds`.

Each module has a function `write(run)`, which says whether it replaced the step's tables. A kind that stores rows also
takes `rows`, so that a kind which gets its rows in another way than SQL can have them stored.
"""

import contextlib
import importlib
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import ModuleType

from lakemill.kinds import Kind
from lakemill.tables import Table
from lakemill.v1.session_pb2 import LakeObject, RunStep
from lakemill.v1.step_pb2 import Step
from lakemill_common.storage import Stored, check_watermark, storable
from lakemill_runner.session.data_tests import DataTests
from lakemill_runner.session.quirks import Quirk
from lakemill_runner.session.templates import Templates
from lakemill_runner.session.unit_of_work import UnitOfWork, in_order


@dataclass
class StepRun:
    """One step in the open transaction, with all that its kind needs to write it."""

    work: UnitOfWork
    request: RunStep
    templates: Templates
    tests: DataTests
    quirks: set[Quirk]
    # For a table that is kept up from what changed. It says whether it replaced the table.
    refresh: "Callable[[StepRun], bool] | None" = None

    @property
    def step(self) -> Step:
        return self.request.step

    @property
    def targets(self) -> dict[Table, LakeObject | None]:
        """Each output's table, with what stands in its place now."""
        existing = {Table(each.schema, each.name): each for each in self.request.existing}
        return {table: existing.get(table) for table in (Table.of(output.target) for output in self.step.outputs)}

    def storable(self, sql: str) -> Stored:
        """Wraps a query in the casts and checks that the lake needs."""
        shape = self.work.shape(sql)
        check_watermark(self.step.incremental.watermark, shape)
        stored = storable(sql, shape, drop_collations=Quirk.COLLATED_TEXT in self.quirks)
        self.work.note(*stored.notes)
        self.work.note_columns(stored.shape)
        if Quirk.COLLATED_TEXT in self.quirks:
            self.work.note("text is stored without its collation, since the lake has none")
        if Quirk.CONSTANT_LIST in self.quirks:
            self.work.stage(name := f"_lakemill_{uuid.uuid4().hex}", stored.sql)
            return replace(stored, sql=f"FROM {name}")
        return stored


# Given whether only a batch is wanted, this has a query for each output, which is valid inside its block.
Rows = Callable[[StepRun, bool], contextlib.AbstractContextManager[list[str]]]


@contextlib.contextmanager
def sql_rows(run: StepRun, incremental: bool) -> Iterator[list[str]]:
    # Only the query that will run is rendered: the other may ask about a table that is not there.
    if incremental:
        run.templates.fill("incremental")
    if not (batch := incremental and run.step.incremental.sql):
        run.templates.fill("sql")
        run.templates.fill("incremental", "loads_sql")
    yield [batch or (in_order(run.step.sql) if run.step.stores_in_order and not incremental else run.step.sql)]


def module_of(kind: Kind) -> ModuleType:
    return importlib.import_module(f"{__name__}.{kind.name}")
