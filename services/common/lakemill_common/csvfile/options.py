"""Defines the options for reading a CSV file, what a reading gives, and the error for a file that cannot be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lakemill.errors import LakemillError, Reason


@dataclass(frozen=True)
class CsvOptions:
    """Holds what the user says of a file. An empty option is worked out from the file."""

    column_types: Mapping[str, str] = field(default_factory=dict)
    delimiter: str = ""
    date_format: str = ""
    decimal_separator: str = ""
    encoding: str = ""
    # Dates in other spellings stay text.
    iso_dates_only: bool = False
    null_values: Sequence[str] = ()
    # INTEGER where it fits or there are no values, and no TIME.
    narrow_types: bool = False
    # Columns to leave as text if the file has them, by folded name.
    text_columns: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Reading:
    """Holds a query of a file's rows, and what the user should know about how it was read."""

    sql: str
    warnings: list[str]


def bad_file(message: str) -> LakemillError:
    return LakemillError(Reason.BAD_FILE, message)
