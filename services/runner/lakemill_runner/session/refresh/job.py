"""One table on its way to being refreshed, with all that the ways of refreshing it share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lakemill.tables import Table, identifier
from lakemill.v1.refresh_pb2 import RefreshRecipe, Slicing
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.refresh.choosing import Chooser, tied
from lakemill_runner.session.refresh.inputs import Inputs
from lakemill_runner.session.refresh.limits import Limits
from lakemill_runner.session.refresh.slices import Slicer, Values
from lakemill_runner.session.refresh.workspace import DeclinedError


@dataclass
class Job:
    """A step with its recipe."""

    run: StepRun
    recipe: RefreshRecipe
    inputs: Inputs
    limits: Limits
    chooser: Chooser

    @property
    def target(self) -> Table:
        return Table.of(self.run.step.outputs[0].target)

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

    def storable(self, sql: str, names: Sequence[str]) -> str:
        """Gives one of the recipe's queries the table's names, and the casts and checks that the lake needs."""
        return self.run.storable(f"FROM (\n{sql}\n) AS result({', '.join(map(identifier, names))})").sql

    def table_of(self, scan: int) -> Table:
        return Table.of(self.recipe.scans[scan].table.name)
