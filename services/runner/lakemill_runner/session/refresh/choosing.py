"""Chooses among a recipe's slicings and foldings, by the sizes of the tables and the number of their keys."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from lakemill.tables import Table
from lakemill.v1.refresh_pb2 import RefreshRecipe, ScanTerm, Slicing
from lakemill_runner.session.refresh.inputs import SAMPLE_ROWS, Inputs
from lakemill_runner.session.refresh.limits import ROWS_OF_A_FINE_KEY

# A key with this many times fewer values than the best is not considered, however directly it ties the scans.
_COARSER = 20
# A scan that is read whole counts as this many joins away from the key.
_WHOLE = 10


class Chooser:
    """Estimates what the ways of one recipe would cost."""

    def __init__(self, inputs: Inputs, recipe: RefreshRecipe) -> None:
        self._inputs, self._recipe = inputs, recipe
        self._tables = [Table.of(scan.table.name) for scan in recipe.scans]

    def rows(self, scans: Collection[int]) -> int:
        return sum(self._inputs.count(self._tables[scan]) for scan in scans)

    def best(self, slicings: Sequence[Slicing], changed: Collection[int]) -> Slicing | None:
        """Returns the cheapest of those under which every changed row can be traced to its keys."""
        for each in slicings:
            if each.HasField("changed_rows_of") and list(changed) == [each.changed_rows_of]:
                return each
        keyed = [each for each in slicings if not each.HasField("changed_rows_of") and tied(each) >= set(changed)]
        if len(keyed) < 2:
            return next(iter(keyed), None)
        sampled = self._sampled([term for each in keyed for term in _anchors(each)])
        keys = [max(sampled[self._tables[term.scan]][term.expression] for term in _anchors(each)) for each in keyed]
        fine = [each for each, count in zip(keyed, keys, strict=True) if count * _COARSER >= max(keys)]
        return min(fine, key=self._effort)

    def keys(self, slicing: Slicing, *, sampled: bool = False) -> int:
        """Estimates how many keys there are, in the largest table that has them."""
        anchor = self._largest_anchor(slicing)
        return self._inputs.distinct(self._tables[anchor.scan], [anchor.expression], sampled=sampled)[anchor.expression]

    def folding(self) -> int | None:
        """Returns the folding whose states are worth keeping, if replacing keys would not do as well without."""
        foldings, everything = self._recipe.foldings, range(len(self._tables))
        if not foldings or self._has_fine_key(self._recipe.replacements, everything):
            return None
        # The highest aggregates keep the least, but may sit on lower ones of which any change touches every group.
        for number, folding in enumerate(foldings[:-1]):
            if all(self._has_fine_key(part.slicings, fold.scans) for fold in folding.folds for part in fold.parts):
                return number
        return len(foldings) - 1

    def _has_fine_key(self, slicings: Sequence[Slicing], scans: Collection[int]) -> bool:
        largest = max(scans, key=lambda scan: self.rows([scan]))
        large = [scan for scan in scans if 2 * self.rows([scan]) >= self.rows([largest])]
        if not (slicing := self.best(slicings, large)):
            return False
        if slicing.HasField("changed_rows_of"):
            return True
        # A key has at least as many rows in the table as in a sample, so a coarse one needs no look at the rest.
        sample = min(self.rows([self._largest_anchor(slicing).scan]), SAMPLE_ROWS)
        if sample > ROWS_OF_A_FINE_KEY * self.keys(slicing, sampled=True):
            return False
        return self.rows([largest]) <= ROWS_OF_A_FINE_KEY * self.keys(slicing)

    def _largest_anchor(self, slicing: Slicing) -> ScanTerm:
        return max(_anchors(slicing), key=lambda term: self.rows([term.scan]))

    def _sampled(self, terms: list[ScanTerm]) -> dict[Table, dict[str, int]]:
        wanted = defaultdict(list)
        for term in terms:
            wanted[self._tables[term.scan]].append(term.expression)
        return {table: self._inputs.distinct(table, each, sampled=True) for table, each in wanted.items()}

    def _effort(self, slicing: Slicing) -> float:
        """Files are skipped best by the key itself, where it is a column."""
        distances = dict.fromkeys(range(len(self._tables)), float(_WHOLE))
        for tie in slicing.ties:
            joins = max((distances[origin.scan] + 1 for origin in tie.origins), default=0)
            distances[tie.term.scan] = joins + 0.5 * tie.term.expression.startswith("(")
        return sum(self.rows([scan]) * distance for scan, distance in distances.items())


def tied(slicing: Slicing) -> set[int]:
    return {tie.term.scan for tie in slicing.ties}


def _anchors(slicing: Slicing) -> list[ScanTerm]:
    return [tie.term for tie in slicing.ties if not tie.origins]
