"""SQL that tells whether two sets of rows are equal, in spite of the values to which DuckDB gives one hash."""

import re
from collections.abc import Iterable

# Some different values of other types share a hash, such as a wide decimal's 0 and -1.
_HASHED_WELL = re.compile(
    r"BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|DECIMAL\(([1-9]|1[0-8]),\d+\)|DATE|TIME|TIMESTAMP[\w ]*"
)
# Different values of these print alike, such as the number 1 and the text '1' in a VARIANT.
_AMBIGUOUS = re.compile(r"\b(VARIANT|GEOMETRY)\b")


def can_tell_apart(kind: str) -> bool:
    """Whether a checksum notices every change to a value of this type."""
    return not _AMBIGUOUS.search(kind)


def checksum(values: Iterable[tuple[str, str]]) -> str:
    """Returns an aggregate of these expressions, each given with its type, that ignores the order of the rows."""
    # The outer hash keeps two changes from cancelling out.
    return f"sum(hash(hash({', '.join(_terms(*each) for each in values) or 0})))"


def _terms(sql: str, kind: str) -> str:
    if _HASHED_WELL.fullmatch(kind):
        return sql
    if kind in ("FLOAT", "DOUBLE"):
        return f"{sql}, signbit({sql})"  # 0.0 and -0.0 share a hash.
    # Texts that differ only in every eighth byte often share one too. So each is also hashed four bytes further on.
    return f"{sql}::VARCHAR, '....' || {sql}::VARCHAR"
