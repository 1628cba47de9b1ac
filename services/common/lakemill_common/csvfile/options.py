"""Defines the options for reading a CSV file, what a reading gives, and the error for a file that cannot be read."""

import contextlib
import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lakemill.errors import LakemillError, Reason


class Care(enum.Enum):
    """How much of a file is looked at first, from the quickest way to the surest.

    With all but the last, the query may fail on a row that does not fit, and the caller then asks with the next.
    """

    FIRST_ROWS = enum.auto()
    ALL_VALUES = enum.auto()
    # Python parses each line and writes a tidy copy beside the file, so a fault is found with its line.
    ALL_LINES = enum.auto()


@dataclass(frozen=True)
class CsvOptions:
    """Holds what the user says of a file. An empty option is worked out from the file."""

    column_types: Mapping[str, str] = field(default_factory=dict)
    delimiter: str = ""
    date_format: str = ""
    decimal_separator: str = ""
    encoding: str = ""
    # What stands before a quote inside quotes: another quote, or a backslash.
    escape: str = ""
    no_header: bool = False
    # For a file with no header. The default is column0, column1, …
    column_names: Sequence[str] = ()
    # Also take 1 234 for a whole number, and "1,234.50" for a number in a file of commas. A seed does not: its types
    # must follow from its step's hash.
    more_groupings: bool = False
    # Dates in other spellings stay text.
    iso_dates_only: bool = False
    null_values: Sequence[str] = ()
    # INTEGER where it fits or there are no values, and no TIME.
    narrow_types: bool = False
    # Columns to leave as text if the file has them, by folded name.
    text_columns: frozenset[str] = frozenset()
    # The name of a further column, for the path that each row was read from.
    path_column: str = ""


@dataclass(frozen=True)
class Reading:
    """Holds a query of a file's rows, and what the user should know about how it was read."""

    sql: str
    warnings: list[str]


def bad_file(message: str) -> LakemillError:
    return LakemillError(Reason.BAD_FILE, message)


@contextlib.contextmanager
def blaming(file_name: str) -> Iterator[None]:
    """Says which file an error is about, if that has a name."""
    try:
        yield
    except LakemillError as error:
        raise LakemillError(error.reason, about(file_name, error.message)) from error


def about(file_name: str, message: str) -> str:
    return f"{file_name}: {message}" if file_name else message
