"""Lists the ways in which a column of text may spell a type."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from lakemill.tables import literal
from lakemill_common.csvfile.options import CsvOptions

# No leading zero and no plus sign: such values are codes and phone numbers.
_WHOLE = r"-?(0|[1-9]\d*)"
_GROUPED = r"-?[1-9]\d{{0,2}}({0}\d{{3}})+"
_SPACES = " \u00a0\u202f"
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
# It matches what a person would take for a number or a date, whether a spelling reads it or not.
NUMBER_OR_DATE = rf"\s*({_WHOLE}|{_ISO_DAY}.*|{_LOOKS_TYPED})\s*"


@dataclass(frozen=True)
class Spelling:
    """Describes one way of writing a type's values as text."""

    type: str
    pattern: str
    # SQL over `@`, the text. It gives NULL for text that it cannot read exactly.
    read: str
    # Names the spelling when another may fit the same text and mean something else.
    rival_name: str = ""
    # If set, one of the column's values at least must hold this pattern.
    evidence: str = ""
    # A value that DuckDB prints just as it was written needs no other check, and the pattern costs more.
    is_as_printed: bool = False

    def attempt(self, text: str) -> str:
        return f"CASE WHEN regexp_full_match({text}, {literal(self._padded)}) THEN {self.read.replace('@', text)} END"

    def may_fit(self, texts: Collection[str]) -> bool:
        """Goes by the pattern alone, and so needs no query."""
        return all(map(re.compile(self._padded, re.ASCII).fullmatch, texts))

    @property
    def _padded(self) -> str:
        return rf"\s*(?:{self.pattern})\s*"


def _as_cast(kind: str, pattern: str) -> Spelling:
    return Spelling(kind, pattern, f"TRY_CAST(@ AS {kind})", is_as_printed=kind != "TIMESTAMPTZ")


MOMENTS = (
    _as_cast("TIMESTAMP", f"{_ISO_DAY}([ T]{_CLOCK})?"),
    _as_cast("TIMESTAMPTZ", rf"{_ISO_DAY}[ T]{_CLOCK}(Z|[-+]\d\d(:?\d\d)?)"),
)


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


def _numbers(options: CsvOptions, has_commas: bool) -> list[Spelling]:
    def grouped_by(marks: str) -> str:
        return f"({_WHOLE}|{_GROUPED.format(f'[{marks}]')})"

    scientific = r"-?\d(\.\d+[eE][-+]?|[eE][-+])\d\d?|NaN|-?(?i:inf|infinity)"
    point = _number(rf"({_WHOLE}(\.\d*)?|-?\.\d+)|{scientific}", "@", "--decimal-separator '.'")
    ungrouped = "regexp_replace(@, '[^0-9.-]', '', 'g')"
    marks = "," + _SPACES * options.more_groupings
    grouped = _number(rf"{grouped_by(marks)}(\.\d+)?", ungrouped, "--decimal-separator '.'")
    with_point = "replace(regexp_replace(@, '[^0-9,-]', '', 'g'), ',', '.')"
    comma = _number(rf"{grouped_by('.' + _SPACES)}(,\d+)?", with_point, "--decimal-separator ','")
    whole = [Spelling("BIGINT", grouped_by(_SPACES), f"TRY_CAST({ungrouped} AS BIGINT)")] * options.more_groupings
    if options.decimal_separator:
        return [*whole, *([comma] if options.decimal_separator == "," else [point, grouped])]
    if not has_commas:
        return [*whole, point, grouped, comma]
    # In a file of commas, "101,102" is as likely a list as a number. Only a value with both marks shows a number.
    shown = [replace(grouped, evidence=rf"\d[{marks}]\d.*\."), replace(comma, evidence=rf"\d[.{_SPACES}]\d.*,")]
    return [*whole, point, *shown * options.more_groupings]


def all_for(options: CsvOptions, has_commas: bool) -> list[Spelling]:
    """Lists the spellings to try, the narrowest first. `has_commas` says that commas separate the file's fields."""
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
        *_numbers(options, has_commas),
        _as_cast("DATE", _ISO_DAY),
        *MOMENTS,
        *([] if options.narrow_types else [_as_cast("TIME", r"\d\d:\d\d:\d\d(\.\d{1,6})?")]),
        *others,
    ]
