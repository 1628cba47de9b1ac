"""One table on its way to being refreshed, with all that the ways of refreshing it share."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import duckdb

from lakemill.tables import Table, identifier
from lakemill.v1.refresh_pb2 import RefreshRecipe, RefreshTask, Slicing
from lakemill.v1.session_pb2 import FAULT_KIND_REFRESH, FAULT_KIND_TRANSIENT
from lakemill_runner.faults import FaultError
from lakemill_runner.session.data_tests import Written
from lakemill_runner.session.diagnosis import diagnose
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.refresh.choosing import Chooser, tied
from lakemill_runner.session.refresh.inputs import Inputs
from lakemill_runner.session.refresh.limits import Limits
from lakemill_runner.session.refresh.slices import Slicer, Values
from lakemill_runner.session.refresh.workspace import DeclinedError, Workspace
from lakemill_runner.session.unit_of_work import UnitOfWork


@dataclass
class TableRefresh:
    """Holds the step that is refreshed, with its recipe, its inputs and the limits on its cost."""

    run: StepRun
    recipe: RefreshRecipe
    inputs: Inputs
    limits: Limits
    chooser: Chooser

    @classmethod
    def of(cls, space: Workspace, run: StepRun) -> Self:
        task = run.request.refresh
        inputs = Inputs(run.work, space, task)
        return cls(run, task.recipe, inputs, Limits.of(run.step), Chooser(inputs, task.recipe))

    @property
    def task(self) -> RefreshTask:
        return self.run.request.refresh

    @property
    def work(self) -> UnitOfWork:
        return self.run.work

    @property
    def no_changed_rows(self) -> Written:
        """Tells the tests that those which held still do."""
        return Written(f"(FROM {self.target.sql} LIMIT 0)", frozenset(), key_checked=False)

    @property
    def target(self) -> Table:
        return Table.of(self.run.step.outputs[0].target)

    def follows_last_build(self) -> bool:
        """Tells whether the query makes its rows from its tables in the same way as when the record was signed."""
        record = self.task.record
        if record.lacks_recipe:
            return record.signature == self.inputs.signature(self.run.step.sql) and not self.inputs.has_new_view()
        return record.signature == self.recipe.signature

    def sign(self) -> None:
        """Records what the next run needs in order to go on from here."""
        task, record = self.task, self.work.outcome.refresh_record
        record.lacks_recipe |= not task.HasField("recipe")
        record.signature = self.inputs.signature(self.run.step.sql) if record.lacks_recipe else self.recipe.signature
        record.estimates.update(self.inputs.used_estimates)
        record.written_with.extend(each.name for each in task.sources if each.is_written)
        record.input_rows.update({table.sql: self.inputs.count(table) for table in self.inputs.tables})

    def slicing(self, slicings: Sequence[Slicing], scans: Collection[int], changed: Collection[int]) -> Slicing:
        """Raises DeclinedError."""
        if not (slicing := self.chooser.best(slicings, changed)):
            untied = min((set(changed) - tied(each) for each in slicings), key=len) or changed
            raise DeclinedError(f"a change to {self.table_of(min(untied))} may bear on any of its rows")
        whole = (
            set(scans) - tied(slicing) - ({slicing.changed_rows_of} if slicing.HasField("changed_rows_of") else set())
        )
        if self.chooser.rows(whole) > self.limits.rows_read_whole(self.chooser.rows(scans)):
            largest = max(whole, key=lambda scan: self.chooser.rows([scan]))
            raise DeclinedError(f"a refresh would read all of {self.table_of(largest)}")
        return slicing

    def changed_keys(self, slicer: Slicer, slicing: Slicing) -> Values:
        """Raises DeclinedError."""
        keys = slicer.changed_keys(slicing)
        if not self.limits.is_eager and keys.rows.count > self.limits.changed_keys(self.chooser.keys(slicing)):
            raise DeclinedError(f"over a tenth of the values of {slicing.key or 'its key'} changed")
        return keys

    def table_of(self, scan: int) -> Table:
        return Table.of(self.recipe.scans[scan].table.name)


def with_names(sql: str, names: Sequence[str]) -> str:
    """Gives one of a recipe's queries the names of the table's columns."""
    return f"FROM (\n{sql}\n) AS result({', '.join(map(identifier, names))})"


@contextlib.contextmanager
def falling_back() -> Iterator[None]:
    """An error has aborted the transaction, so it is for the runner to try the step again with a rebuild."""
    try:
        yield
    except duckdb.Error as error:
        if (fault := diagnose(error)).kind == FAULT_KIND_TRANSIENT:
            raise
        fault.kind = FAULT_KIND_REFRESH
        raise FaultError(fault) from error
