"""Chooses a spelling for each column of text.

The values of all columns stand in one relation, and each question is asked of all columns at once. So the number of
queries does not grow with the file's width, and neither does their length.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import duckdb

from lakemill.tables import identifier, literal
from lakemill_common.csvfile.options import bad_file
from lakemill_common.csvfile.spellings import NUMBER_OR_DATE, Spelling

# The number of a column, and a condition on `text`.
Question = tuple[int, str]


def cells_sql(rows: str, numbers: Sequence[int]) -> str:
    """Returns a query of the values that are not blank in the columns c0, c1, …, each with its column's number."""
    texts = ", ".join(f"c{number}" for number in numbers)
    cells = f"SELECT unnest({list(numbers)}) AS number, unnest([{texts}]) AS text FROM ({rows})"
    return f"FROM ({cells}) WHERE trim(text) <> ''"


class Inference:
    """Finds the first spelling that fits all of a column's values in the relation `cells`, which `cells_sql` gives."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, names: Sequence[str], spellings: list[Spelling]) -> None:
        self._connection, self._names = connection, names
        # A column with no values has none. One value rules out most spellings at no cost.
        self.examples: dict[int, str] = dict(self._run("SELECT number, min(text) FROM cells GROUP BY number"))
        self._candidates = {
            number: [each for each in spellings if each.may_fit([text])] for number, text in self.examples.items()
        }
        pairs = [(number, each) for number, candidates in self._candidates.items() for each in candidates]
        self._found = self._least(
            [(number, _misfits(each)) for number, each in pairs]
            + [(number, _shows(each)) for number, each in pairs if each.evidence]
        )
        fitting: dict[int, list[Spelling]] = defaultdict(list)
        for number, each in pairs:
            is_shown = not each.evidence or (number, _shows(each)) in self._found
            if is_shown and (number, _misfits(each)) not in self._found:
                fitting[number].append(each)
        self._refuse_ambiguity(fitting)
        self.chosen = {number: first for number, (first, *_) in fitting.items()}

    def warnings(self, numbers: Iterable[int]) -> list[str]:
        """Text loses nothing, but is a surprise in those of these columns that mostly look like numbers or dates."""
        if not (untyped := [number for number in numbers if number in self.examples and number not in self.chosen]):
            return []
        surprising = self._run(
            f"SELECT number FROM cells WHERE number IN {untyped} GROUP BY number "
            rf"HAVING avg((text ~ {literal(NUMBER_OR_DATE)})::INT) > 0.5 AND NOT bool_or(text ~ '0\d+') ORDER BY number"
        )
        hint = "A date format or a decimal separator can say how to read it"
        return [
            f"column {identifier(self._names[number])} stays text, because {self._misfit(number)!r} is not a plain "
            f"number or date. {hint}"
            for (number,) in surprising
        ]

    def _misfit(self, number: int) -> str:
        misfits = (self._found.get((number, _misfits(each))) for each in reversed(self._candidates[number]))
        return next(filter(None, misfits), self.examples[number])

    def _refuse_ambiguity(self, fitting: Mapping[int, list[Spelling]]) -> None:
        rivals = {
            (number, f"{one.attempt('text')} <> {other.attempt('text')}"): (one, other)
            for number, (one, *others) in sorted(fitting.items())
            for other in others
            if one.rival_name and other.type == one.type
        }
        differing = self._least(rivals)
        for question, (one, other) in rivals.items():
            if value := differing.get(question):
                name = identifier(self._names[question[0]])
                problem = f"column {name} is ambiguous: {value!r} can be read in two ways"
                for_seeds = "for a seed, set `date_format` or `decimal_separator`"
                raise bad_file(f"{problem}. Load it with {one.rival_name} or {other.rival_name}; {for_seeds}")

    def _least(self, questions: Iterable[Question]) -> dict[Question, str]:
        """Returns the least value of each column that meets its condition, if one does, from one pass over them all."""
        asking: dict[str, list[int]] = defaultdict(list)
        for number, condition in questions:
            asking[condition].append(number)
        if not asking:
            return {}
        answers = (
            f"min(CASE WHEN number IN {numbers} THEN CASE WHEN {condition} THEN text END END)"
            for condition, numbers in asking.items()
        )
        rows = self._run(f"SELECT number, {', '.join(answers)} FROM cells GROUP BY number")
        return {
            (number, condition): text
            for number, *texts in rows
            for condition, text in zip(asking, texts, strict=True)
            if text is not None
        }

    def _run(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()


def _misfits(spelling: Spelling) -> str:
    return f"{spelling.attempt('text')} IS NULL"


def _shows(spelling: Spelling) -> str:
    return f"regexp_matches(text, {literal(spelling.evidence)})"
