"""The one reader of seeds and loaded CSV files.

DuckDB's own guesses are not safe: it takes 01/02/2024 for the first of February without a word, and rounds a
23-digit code to a DOUBLE. So DuckDB reads each value as text, and a column gets a type only if every value
fits that type exactly.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import duckdb

from lakemill.errors import LakemillError, Reason
from lakemill.tables import fold, identifier, literal
from lakemill.v1.step_pb2 import Column, Seed
from lakemill_common.csvfile import layout, spellings
from lakemill_common.csvfile.options import CsvOptions
from lakemill_common.storage import shape_of

__all__ = ["CsvOptions", "Reading", "seed_columns", "select_csv", "select_seed"]

_SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class Reading:
    sql: str
    warnings: list[str]


def select_csv(path: Path, options: CsvOptions, *, trust_sample: bool = False) -> Reading:
    """A query of the file's rows. It writes a tidy copy beside the file.

    With `trust_sample` it does not, and looks only at the first rows: the query then fails on a later row
    that does not fit, and the caller asks again without.
    """
    found = layout.find(path, options)
    rows = found.rows_sql(path) if trust_sample and found.is_plain else found.tidy_rows_sql(path)
    if options.null_values:
        nulls = ", ".join(map(literal, options.null_values))
        rows = f"(SELECT CASE WHEN COLUMNS(*) NOT IN ({nulls}) THEN COLUMNS(*) END FROM {rows})"
    declared = {fold(name): kind for name, kind in options.column_types.items()}
    if unknown := declared.keys() - {fold(name) for name in found.names}:
        raise LakemillError(Reason.BAD_FILE, f"a type is given for {min(unknown)!r}, which is not in the header")
    selected, warnings = [], list(found.warnings)
    with duckdb.connect() as connection:
        try:
            connection.execute("SET GLOBAL TimeZone = 'UTC'")
            connection.execute(f"CREATE TABLE sample AS FROM {rows} LIMIT {_SAMPLE_ROWS}")
            for index, name in enumerate(found.names):
                column = spellings.TextColumn(connection, "sample" if trust_sample else rows, f"c{index}", name)
                value = column.typed(options, found.delimiter, declared.get(fold(name)), warnings)
                if name:
                    selected.append(f"{value} AS {identifier(name)}")
        except duckdb.Error as error:
            raise LakemillError(Reason.BAD_FILE, str(error).split("\n\n")[0]) from error
    return Reading(f"SELECT {', '.join(selected)} FROM {rows}", warnings)


def select_seed(seed: Seed, folder: Path) -> Reading:
    """Writes the seed into `folder`, where the query expects it."""
    path = folder / "seed.csv"
    path.write_bytes(seed.csv)
    options = CsvOptions(
        seed.column_types,
        seed.delimiter,
        seed.date_format,
        seed.decimal_separator,
        iso_dates_only=seed.iso_dates_only,
        null_values=seed.null_values,
        narrow_types=seed.narrow_types,
    )
    return select_csv(path, options)


def seed_columns(seed: Seed) -> tuple[list[Column], list[str]]:
    """The columns that a seed will have, and the warnings of reading it."""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        reading = select_seed(seed, Path(folder))
        return [Column(name=name, type=str(kind)) for name, kind in shape_of(connection, reading.sql)], reading.warnings
