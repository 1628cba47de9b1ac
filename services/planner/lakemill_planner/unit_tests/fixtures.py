"""Writes a fixture's rows as a query, in which each value is a literal that is cast to its column's type."""

import decimal
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lakemill.tables import fold, identifier, literal
from lakemill_planner import limits
from lakemill_planner.problems import Place, ProjectError, did_you_mean
from lakemill_planner.render.adapter import Shape

# The spellings that tell a type, narrowest first. Text that YAML has quoted may still be a date or a time.
_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_MOMENTS = {"DATE": _DAY, "TIMESTAMP": f"{_DAY}({_TIME})?", "TIMESTAMPTZ": rf"{_DAY}({_TIME}(Z|[+-][\d:]+)?)?"}
_SPELLINGS = {
    "BOOLEAN": "(?i:true|false)",
    "BIGINT": r"-?(0|[1-9]\d{0,17})",
    "DOUBLE": r"-?(0|[1-9]\d{0,14})(\.\d+)?(e[+-]?\d+)?",
    **_MOMENTS,
}
_EXACT_NUMBER = re.compile(r"U?(?:TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL\(\d+,\s*(\d+)\)")
_TIME_OF_DAY = re.compile(rf"\s*{_DAY}[ T][0:.]*[1-9]")


class Fixture(NamedTuple):
    """Holds some rows, or a query that gives them."""

    place: Place
    # The names of its columns as they were written, by their lower-case forms. The rows go by the latter.
    names: Mapping[str, str] = {}
    rows: Sequence[Mapping[str, Any]] = ()
    sql: str = ""
    # It came from CSV, so a value's type says nothing.
    is_text: bool = False

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]], place: Place, header: Iterable[str] = ()) -> "Fixture":
        if len(rows) > limits.FIXTURE_ROWS:
            message = f"a fixture may have {limits.FIXTURE_ROWS:,} rows"
            raise ProjectError("limit_exceeded", message, "give the few rows that the test is about", place)
        folded = [{fold(name): value for name, value in row.items()} for row in rows]
        if any(len(row) != len(written) for row, written in zip(folded, rows, strict=True)):
            raise ProjectError("bad_value", "a row gives one column twice", place=place)
        return cls(place, {fold(name): name for row in (header, *rows) for name in row}, folded)

    def apparent_shape(self) -> Shape:
        """Returns the types that the values look like, for columns whose real types are not known."""
        columns = ((name, [row.get(key) for row in self.rows]) for key, name in self.names.items())
        return tuple((name, _apparent_type(cells, self.is_text)) for name, cells in columns)

    def query(self, shape: Shape) -> str:
        """Returns a query with the columns of `shape`. Those that a row leaves out are NULL."""
        given = [(name, kind) for name, kind in shape if fold(name) in self.names] or shape[:1]
        rows = (", ".join(self._cell(row.get(fold(name)), name, kind) for name, kind in given) for row in self.rows)
        listed = ",\n".join(f"({row})" for row in rows)
        selected = ", ".join(f"CAST({self._value_of(name)} AS {kind}) AS {identifier(name)}" for name, kind in shape)
        names = ", ".join(identifier(name) for name, _ in given)
        return f"SELECT {selected} " + (f"FROM (VALUES\n{listed}) AS fixture({names})" if listed else "LIMIT 0")

    def _value_of(self, name: str) -> str:
        """DuckDB casts JSON to lists, structs and maps alike."""
        cells = [cell for row in self.rows if (cell := row.get(fold(name))) is not None]
        if not cells:
            return "NULL"
        return f"CAST({identifier(name)} AS JSON)" if any(map(_is_nested, cells)) else identifier(name)

    def _cell(self, value: Any, name: str, kind: str) -> str:
        if value is None:
            return "NULL"
        text = _text(int(value) if isinstance(value, bool) and _EXACT_NUMBER.fullmatch(kind) else value)
        if "\0" in text or _is_rounded(text, kind):
            hint = "write the value as that type holds it"
            raise ProjectError("bad_fixture", f"{text!r} does not fit {name!r}, which is {kind}", hint, self.place)
        return literal(text)


def refuse_other_columns(names: Iterable[str], shape: Shape, owner: str, place: Place) -> None:
    known = {fold(name): name for name, _ in shape}
    for name in names:
        if fold(name) not in known:
            hint = did_you_mean(name, known.values(), f"its columns are {', '.join(known.values())}")
            raise ProjectError("unknown_column", f"{owner} has no column {name!r}", hint, place)


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | dict)


def _text(value: Any) -> str:
    if _is_nested(value) or isinstance(value, bool):
        return json.dumps(value, default=str, ensure_ascii=False)
    return str(value)


def _is_rounded(text: str, kind: str) -> bool:
    """DuckDB would make 2 of 1.5, and a test that expects 1.5 would then pass on 2."""
    if found := _EXACT_NUMBER.fullmatch(kind):
        try:
            _, digits, exponent = decimal.Decimal(text).as_tuple()
        except decimal.InvalidOperation:
            return False  # The cast says what is wrong with it.
        beyond = -exponent - int(found[1] or 0) if isinstance(exponent, int) else 0
        return beyond > 0 and any(digits[-beyond:])
    return kind == "DATE" and bool(_TIME_OF_DAY.match(text))


def _apparent_type(cells: Iterable[Any], is_text: bool) -> str:
    given = [cell for cell in cells if cell is not None]
    if not given:
        return "VARCHAR"
    if all(isinstance(cell, list) for cell in given):
        return f"{_apparent_type((item for cell in given for item in cell), is_text)}[]"
    if all(isinstance(cell, dict) and cell for cell in given):
        keys = dict.fromkeys(key for cell in given for key in cell)
        fields = (f"{identifier(key)} {_apparent_type((cell.get(key) for cell in given), is_text)}" for key in keys)
        return f"STRUCT({', '.join(fields)})"
    spellings = _MOMENTS if not is_text and any(isinstance(cell, str) for cell in given) else _SPELLINGS
    fitting = (kind for kind, form in spellings.items() if all(re.fullmatch(form, _text(cell)) for cell in given))
    return next(fitting, "VARCHAR")
