"""Finds the keys by which a relation can be computed a part at a time, and writes each as a `Slicing`."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from lakemill.tables import fold, identifier
from lakemill.v1.refresh_pb2 import ScanTerm, Slicing
from lakemill_planner.refresh import terms, trees
from lakemill_planner.refresh.operators.relation import Key, Scan, Ties
from lakemill_planner.refresh.terms import Column, Term
from lakemill_planner.refresh.trees import ObstacleError

# The session chooses among them by the data, and looks at a sample of each key.
_MAX_SLICINGS, _MAX_ALIKE = 16, 4


def best(keys: Iterable[Key], *, exactly: bool) -> list[Slicing]:
    """Returns the slicings that tie the most scans most directly, with a few of each shape. Raises ObstacleError.

    With `exactly`, the slices must give no row of any other key.
    """
    by_rows, found, obstacles = [], [], Counter[str]()
    for key in keys:
        is_exact = key.tie(ties := Ties())
        if None in ties.scans.values():
            by_rows.append((key.name, ties))
        elif ties.scans and (is_exact or not exactly) and _reads_only_what_counts(ties):
            found.append((key.name, ties))
        else:
            obstacles.update(ties.obstacles[:1])
    if not (found or by_rows):
        raise ObstacleError(obstacles.most_common(1)[0][0] if obstacles else "none of its columns can be a key")
    found.sort(key=lambda each: (-len(each[1].scans), _indirection(each[1]), not _sounds_like_a_key(each[0])))
    alike: dict[frozenset[Scan], list[Ties]] = defaultdict(list)
    chosen = []
    for name, ties in found:
        others = alike[frozenset(scan for scan, tie in ties.scans.items() if tie and not tie[1].origins)]
        if len(others) < _MAX_ALIKE and all(ties.scans != other.scans for other in others):
            others.append(ties)
            chosen.append((name, ties))
    return [_slicing(name, ties) for name, ties in (*chosen[:_MAX_SLICINGS], *by_rows)]


def _slicing(key: str, ties: Ties) -> Slicing:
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
