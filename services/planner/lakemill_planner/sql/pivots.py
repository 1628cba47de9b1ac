"""DuckDB cannot serialize a PIVOT whose values come from the data.

A token scan turns each PIVOT into a plain SELECT of the same expressions over the same source. That stand-in is
never run: it lets the real parser find every table and function, so such a query is vetted like any other.
"""

from dataclasses import dataclass

from lakemill_planner.sql.text import Edit, edited, tokens

_KEYWORDS = ("pivot", "pivot_wider")
_JOINS_WITHOUT_CONDITION = ("cross", "natural", "positional")


@dataclass
class _Level:
    """What is known inside one pair of parentheses."""

    # "source" after PIVOT, and "columns" after its ON.
    part: str = ""
    open_joins: int = 0
    listing: bool = False


class StandIn:
    """Holds a query with its PIVOTs turned into SELECTs, and maps its positions back to the original."""

    def __init__(self, sql: str) -> None:
        self._edits = _edits(sql)
        self.sql = edited(sql, self._edits)

    def original(self, position: int) -> int:
        """The position in the query of what stands at `position` in the stand-in."""
        for start, end, text in self._edits:
            if position >= start + len(text):
                position -= len(text) - (end - start)
            else:
                break
        return position


def _edits(sql: str) -> list[Edit]:
    found = tokens(sql)
    words = [token.word for token in found]
    edits, levels = [], [_Level()]
    for index, (start, word) in enumerate(found):
        level, before, text = levels[-1], words[index - 1] if index else "(", None
        if word in ("(", "[", "{"):
            levels.append(_Level(listing=level.part == "columns" and before == "in"))
        elif word in (")", "]", "}") and len(levels) > 1:
            levels.pop()
        elif word in _KEYWORDS and before not in (".", "as") and not _is_standard(words, index + 1):
            level.part, text = "source", "FROM"
        elif word == "as" and level.listing and before in ("'", *"0123456789"):
            text = ","  # `IN ('a' AS first)`
        else:
            text = _clause(level, word)
        if text is not None:
            edits.append(Edit(start, start + len(word), text))
    return edits


def _clause(level: _Level, word: str) -> str | None:
    match level.part, word:
        case "source", "join":
            level.open_joins += 1
        case "source", _ if word in _JOINS_WITHOUT_CONDITION or (word in ("on", "using") and level.open_joins):
            level.open_joins -= 1
        case "source", "on" | "using":
            level.part = "columns" if word == "on" else ""
            return "SELECT"
        case "columns", "using":
            level.part = ""
            return ","
    return None


def _is_standard(words: list[str], start: int) -> bool:
    """Whether the words after PIVOT are `(aggregates FOR ...)`, which always lists its values."""
    depth = 0
    for word in (words[at] for at in range(start, len(words))):
        depth += (word in ("(", "[")) - (word in (")", "]"))
        if depth <= 0 or (depth == 1 and word in ("for", "select", "from")):
            return depth == 1 and word == "for"
    return False
