"""Reads seeds and loaded CSV files. Nothing else in Lakemill does.

DuckDB's own guesses are not safe: it takes 01/02/2024 for the first of February without a word, and rounds a
23-digit code to a DOUBLE. So DuckDB reads each value as text, and a column gets a type only if every value
fits that type exactly.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import duckdb

from lakemill.tables import fold, identifier, literal
from lakemill.v1.step_pb2 import Column, Seed
from lakemill_common.csvfile import layout, spellings
from lakemill_common.csvfile.options import CsvOptions, bad_file
from lakemill_common.storage import shape_of

__all__ = ["CsvOptions", "Reading", "seed_columns", "select_csv", "select_seed"]

_SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class Reading:
    """Holds a query of a file's rows, and what the user should know about how it was read."""

    sql: str
    warnings: list[str]


def select_csv(path: Path, options: CsvOptions, *, trust_sample: bool = False) -> Reading:
    """A query of the file's rows. It writes a tidy copy beside the file.

    With `trust_sample` it does not, and looks only at the first rows: the query then fails on a later row
    that does not fit, and the caller asks again without.
    """
    found = layout.find(path, options)
    rows = found.rows_sql(path) if trust_sample and found.is_readable_in_place else found.tidy_rows_sql(path)
    if options.null_values:
        nulls = ", ".join(map(literal, options.null_values))
        rows = f"(SELECT CASE WHEN COLUMNS(*) NOT IN ({nulls}) THEN COLUMNS(*) END FROM {rows})"
    declared = {fold(name): kind for name, kind in options.column_types.items()}
    if unknown := declared.keys() - {fold(name) for name in found.names}:
        raise bad_file(f"a type is given for {min(unknown)!r}, which is not in the header")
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
            raise bad_file(str(error).split("\n\n")[0]) from error
    return Reading(f"SELECT {', '.join(selected)} FROM {rows}", warnings)


def select_seed(seed: Seed, folder: Path) -> Reading:
    """Writes the seed into `folder`, where the query expects it."""
    path = folder / "seed.csv"
    path.write_bytes(seed.csv)
    # Each of a seed's other fields is the option of the same name.
    options = {field.name: value for field, value in seed.ListFields() if field.name != "csv"}
    return select_csv(path, CsvOptions(**options))


def seed_columns(seed: Seed) -> tuple[list[Column], list[str]]:
    """The columns that a seed will have, and the warnings of reading it."""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        reading = select_seed(seed, Path(folder))
        return [Column(name=name, type=str(kind)) for name, kind in shape_of(connection, reading.sql)], reading.warnings
