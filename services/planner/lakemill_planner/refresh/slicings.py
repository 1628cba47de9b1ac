"""Finds the keys by which a relation can be computed a part at a time, and writes each as a `Slicing`."""

from collections import Counter
from collections.abc import Callable, Iterable

from lakemill.tables import fold, identifier
from lakemill.v1.refresh_pb2 import ScanTerm, Slicing
from lakemill_planner.refresh import terms, trees
from lakemill_planner.refresh.operators.relation import Demand, Scan, Ties
from lakemill_planner.refresh.terms import Column, Term

# The session chooses among them by the data, and looks at a sample of each key.
_MAX_SLICINGS, _MAX_ALIKE = 16, 4


class Search:
    """Tries keys on one relation, and remembers what stopped those that failed."""

    def __init__(self, restrict: Callable[[Term, Demand, Ties], bool], *, exactly: bool) -> None:
        """With `exactly`, the slices must give no row of any other key."""
        self._restrict, self._exactly = restrict, exactly
        self._obstacles: Counter[str] = Counter()

    @property
    def obstacle(self) -> str:
        """The obstacle that stopped the most keys."""
        return self._obstacles.most_common(1)[0][0] if self._obstacles else "none of its columns can be a key"

    def best(self, keys: Iterable[tuple[str, Term]]) -> list[Slicing]:
        """Returns the slicings that tie the most scans most directly, with a few of each shape."""
        found = []
        for name, term in keys:
            is_exact = self._restrict(term, Demand(takes_null=True), ties := Ties())
            if ties.scans and (is_exact or not self._exactly) and _reads_only_what_counts(ties):
                found.append((name, ties))
            else:
                self._obstacles.update(ties.obstacles[:1])
        found.sort(key=lambda each: (-len(each[1].scans), _indirection(each[1]), not _sounds_like_a_key(each[0])))
        alike: Counter[frozenset[Scan]] = Counter()
        chosen = []
        for name, ties in found:
            alike[shape := frozenset(scan for scan, tie in ties.scans.items() if tie and not tie[1].origins)] += 1
            if alike[shape] <= _MAX_ALIKE:
                chosen.append((name, ties))
        return [slicing(name, ties) for name, ties in chosen[:_MAX_SLICINGS]]


def slicing(key: str, ties: Ties) -> Slicing:
    message = Slicing(key=key)
    for scan, tie in ties.scans.items():
        if not tie:
            message.changed_rows_of = scan.number
            continue
        term, demand = tie
        origins = [_scan_term(*origin) for origin in demand.origins]
        message.ties.add(term=_scan_term(scan, term), origins=origins, takes_null=demand.takes_null)
    return message


def _scan_term(scan: Scan, term: Term) -> ScanTerm:
    def name_of(leaf: Term) -> str:
        assert isinstance(leaf, Column)
        return scan.names[leaf.index]

    if isinstance(term, Column):
        return ScanTerm(scan=scan.number, expression=identifier(name_of(term)))
    return ScanTerm(scan=scan.number, expression=f"({trees.printed_expression(terms.tree_of(term, name_of))})")


def _reads_only_what_counts(ties: Ties) -> bool:
    """Slices and changes hold only the columns that the query reads."""
    tied = ((scan, tie[0]) for scan, tie in ties.scans.items() if tie)
    return all(column.index in scan.read_columns for scan, term in tied for column in terms.columns(term))


def _indirection(ties: Ties) -> int:
    depths: dict[Scan, int] = {}
    for scan, tie in ties.scans.items():
        depths[scan] = max((depths[origin.scan] + 1 for origin in tie[1].origins), default=0) if tie else 0
    return sum(depths.values())


def _sounds_like_a_key(name: str) -> bool:
    return fold(name).endswith(("id", "key"))
