"""Lists the ways in which a column of text may spell a type, and chooses among them."""

import functools
from dataclasses import dataclass

import duckdb

from lakemill.tables import fold, identifier, literal
from lakemill_common.csvfile.options import CsvOptions, bad_file
from lakemill_common.storage import exact_cast

# No leading zero and no plus sign: such values are codes and phone numbers.
_WHOLE = r"-?(0|[1-9]\d*)"
_GROUPED = r"-?[1-9]\d{{0,2}}({0}\d{{3}})+"
_POINT_OR_SPACE = r"[. \x{a0}\x{202f}]"
_CLOCK = r"\d{1,2}:\d\d(:\d\d(\.\d{1,6}0*)?)?"
_ISO_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK_FORMATS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", "T%H:%M:%S", " %I:%M:%S %p", " %I:%M %p")
_DAY_FORMATS = {
    **{f"%d{mark}%m{mark}%Y": rf"\d\d?[{mark}]\d\d?[{mark}]\d{{4}}" for mark in "/.-"},
    **{f"%m{mark}%d{mark}%Y": rf"\d\d?[{mark}]\d\d?[{mark}]\d{{4}}" for mark in "/.-"},
    "%Y/%m/%d": r"\d{4}/\d\d?/\d\d?",
    "%d %b %Y": r"\d\d? [A-Za-z]{3} \d{4}",
    "%d-%b-%Y": r"\d\d?-[A-Za-z]{3}-\d{4}",
    "%b %d, %Y": r"[A-Za-z]{3} \d\d?, \d{4}",
}
_LOOKS_TYPED = (
    r"[^\pL\d]{0,2}[1-9０-９][\d０-９]*[.,][\d０-９.,\s\x{a0}]*\d\D{0,5}|\d\d?[/.-]\d\d?[/.-]\d\d(\d\d)?( .*)?"  # noqa: RUF001
)


@dataclass(frozen=True)
class Spelling:
    """Describes one way of writing a type's values as text."""

    type: str
    pattern: str
    # SQL over `@`, the text. It gives NULL for text that it cannot read exactly.
    read: str
    # Names the spelling when another may fit the same text and mean something else.
    rival_name: str = ""

    def attempt(self, text: str) -> str:
        pattern = literal(rf"\s*(?:{self.pattern})\s*")
        return f"CASE WHEN regexp_full_match({text}, {pattern}) THEN {self.read.replace('@', text)} END"


def _as_cast(kind: str, pattern: str) -> Spelling:
    return Spelling(kind, pattern, f"TRY_CAST(@ AS {kind})")


def _number(pattern: str, digits: str, rival_name: str = "") -> Spelling:
    # A DOUBLE holds any 15 digits, and whatever it prints itself.
    double = f"TRY_CAST({digits} AS DOUBLE)"
    significant = f"trim(regexp_replace(regexp_replace({digits}, '[eE].*', ''), '\\D', '', 'g'), '0')"
    exact = f"strlen(@) < 16 OR {double}::VARCHAR = {digits} OR strlen({significant}) < 16"
    return Spelling("DOUBLE", pattern, f"CASE WHEN {exact} THEN {double} END", rival_name)


def _day(day_format: str, pattern: str, with_clock: bool) -> Spelling:
    formats = [day_format + clock for clock in _CLOCK_FORMATS] if with_clock else [day_format]
    kind = "TIMESTAMP" if with_clock else "DATE"
    read = f"try_strptime(trim(@), [{', '.join(map(literal, formats))}])::{kind}"
    return Spelling(kind, pattern + (".*" if with_clock else ""), read, f"--date-format '{day_format}'")


def _spellings(options: CsvOptions, delimiter: str) -> list[Spelling]:
    """The narrowest first."""
    scientific = r"-?\d(\.\d+[eE][-+]?|[eE][-+])\d\d?|NaN|-?(?i:inf|infinity)"
    point = _number(rf"({_WHOLE}(\.\d*)?|-?\.\d+)|{scientific}", "@", "--decimal-separator '.'")
    grouped = _number(rf"({_WHOLE}|{_GROUPED.format(',')})(\.\d+)?", "replace(@, ',', '')", "--decimal-separator '.'")
    with_point = "replace(regexp_replace(@, '[^0-9,-]', '', 'g'), ',', '.')"
    comma = _number(rf"({_WHOLE}|{_GROUPED.format(_POINT_OR_SPACE)})(,\d+)?", with_point, "--decimal-separator ','")
    # In a file of commas, "1,2" is as likely a list as a number.
    detected = [point] if delimiter == "," else [point, grouped, comma]
    numbers = {".": [point, grouped], ",": [comma]}.get(options.decimal_separator, detected)
    if options.date_format:
        has_clock = "%H" in options.date_format or "%I" in options.date_format
        given = [_day(options.date_format, ".*", clock) for clock in ([True] if has_clock else [False, True])]
        others = []
    else:
        given = []
        formats = {} if options.iso_dates_only else _DAY_FORMATS
        others = [_day(*each, with_clock) for with_clock in (False, True) for each in formats.items()]
    return [
        *given,
        Spelling("BOOLEAN", "(?i:true|false)", "lower(trim(@)) = 'true'"),
        *([_as_cast("INTEGER", _WHOLE)] if options.narrow_types else []),
        _as_cast("BIGINT", _WHOLE),
        *numbers,
        _as_cast("DATE", _ISO_DAY),
        _as_cast("TIMESTAMP", f"{_ISO_DAY}([ T]{_CLOCK})?"),
        _as_cast("TIMESTAMPTZ", rf"{_ISO_DAY}[ T]{_CLOCK}(Z|[-+]\d\d(:?\d\d)?)"),
        *([] if options.narrow_types else [_as_cast("TIME", r"\d\d:\d\d:\d\d(\.\d{1,6})?")]),
        *others,
    ]


@dataclass(frozen=True)
class TextColumn:
    """Finds the type of one column, by asking which spellings fit all its values."""

    connection: duckdb.DuckDBPyConnection
    rows: str
    text: str
    name: str

    def typed(self, options: CsvOptions, delimiter: str, declared: str | None, warnings: list[str]) -> str:
        """SQL for the column's values."""
        if not self.name:
            if value := self._first("true"):
                raise bad_file(f"the value {value!r} is in a column that the header does not name")
            return "NULL"
        target = str(duckdb.sqltype(declared)) if declared else None
        if target == "VARCHAR" or (not target and fold(self.name) in options.text_columns):
            return self.text
        if options.narrow_types and not target and not self._first("true"):
            return "NULL::INTEGER"
        spelling = self._choose(_spellings(options, delimiter), None if target else warnings)
        if not spelling:
            return f"CAST(nullif(trim({self.text}), '') AS {target})" if target else self.text
        complaint = f"{literal(f'column {identifier(self.name)}: cannot read as {spelling.type}: ')} || {self.text}"
        refusal = f"CASE WHEN trim({self.text}) <> '' THEN error({complaint}) END"
        value = f"coalesce({spelling.attempt(self.text)}, {refusal})"
        return exact_cast(value, spelling.type, target, self.name) if target else value

    def _choose(self, spellings: list[Spelling], warnings: list[str] | None) -> Spelling | None:
        if not self._first("true"):
            return None
        # One value rules out most spellings at no cost.
        attempts = ", ".join(spelling.attempt(self.text) + " IS NOT NULL" for spelling in spellings)
        [fits_first] = self.connection.execute(f"SELECT {attempts} FROM ({self._first_sql('true')})").fetchall()
        misfit = functools.cache(lambda spelling: self._first(f"{spelling.attempt(self.text)} IS NULL"))
        candidates = [spelling for spelling, fits in zip(spellings, fits_first, strict=True) if fits]
        chosen = next((spelling for spelling in candidates if not misfit(spelling)), None)
        if chosen and chosen.rival_name:
            rivals = (each for each in candidates if each.type == chosen.type and each != chosen and not misfit(each))
            for rival in rivals:
                self._refuse_ambiguity(chosen, rival)
        if not chosen and warnings is not None:
            warnings.extend(self._why_text(misfit(candidates[-1]) if candidates else None))
        return chosen

    def _refuse_ambiguity(self, one: Spelling, other: Spelling) -> None:
        if value := self._first(f"{one.attempt(self.text)} <> {other.attempt(self.text)}"):
            problem = f"column {identifier(self.name)} is ambiguous: {value!r} can be read in two ways"
            for_seeds = "for a seed, set `date_format` or `decimal_separator`"
            raise bad_file(f"{problem}. Load it with {one.rival_name} or {other.rival_name}; {for_seeds}")

    def _why_text(self, misfit: str | None) -> list[str]:
        """Text loses nothing, but is a surprise where most values look like numbers or dates."""
        typed = rf"\s*({_WHOLE}|{_ISO_DAY}.*|{_LOOKS_TYPED})\s*"
        matches = rf"avg(({self.text} ~ {literal(typed)})::INT), bool_or({self.text} ~ '0\d+')"
        [(share, has_codes)] = self.connection.execute(f"SELECT {matches} FROM sample").fetchall()
        if has_codes or (share or 0) <= 0.5:
            return []
        value = misfit or self._first("true")
        hint = "A date format or a decimal separator can say how to read it"
        return [f"column {identifier(self.name)} stays text, because {value!r} is not a plain number or date. {hint}"]

    def _first(self, condition: str) -> str | None:
        found = self.connection.execute(self._first_sql(condition)).fetchall()
        return found[0][0] if found else None

    def _first_sql(self, condition: str) -> str:
        return f"SELECT {self.text} FROM {self.rows} WHERE trim({self.text}) <> '' AND {condition} LIMIT 1"
