"""Reads seeds and loaded CSV files. Nothing else in Lakemill does.

DuckDB's own guesses are not safe: it takes 01/02/2024 for the first of February without a word, and rounds a
23-digit code to a DOUBLE. So DuckDB reads each value as text, and a column gets a type only if every value
fits that type exactly. A dbt project's seeds are read by dbt's rules instead, in `dbt_seeds`.
"""

import copy
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb

from lakemill.errors import LakemillError
from lakemill.tables import fold, identifier, literal
from lakemill.v1.step_pb2 import Column, Seed
from lakemill_common.csvfile import dbt_seeds, layout, spellings
from lakemill_common.csvfile.options import CsvOptions, Reading, bad_file
from lakemill_common.storage import shape_of

__all__ = ["CsvOptions", "Reading", "examine_seed", "select_csv", "select_seed"]

_SAMPLE_ROWS = 20_000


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
            [(sampled,)] = connection.execute(f"CREATE TABLE sample AS FROM {rows} LIMIT {_SAMPLE_ROWS}").fetchall()
            # Each column is asked several questions, and opening the file costs more than answering one.
            examined = "sample" if trust_sample or sampled < _SAMPLE_ROWS else rows
            for index, name in enumerate(found.names):
                column = spellings.TextColumn(connection, examined, f"c{index}", name)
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
    options = {field.name: value for field, value in seed.ListFields() if field.name not in ("csv", "as_dbt")}
    return (dbt_seeds.select if seed.as_dbt else select_csv)(path, CsvOptions(**options))


class SeedFacts(NamedTuple):
    """Holds what a plan learns by reading a seed."""

    columns: list[Column]
    warnings: list[str]
    # Without `as_dbt` the seed would give another table, or none.
    depends_on_reader: bool


def examine_seed(seed: Seed) -> SeedFacts:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        reading = select_seed(seed, Path(folder))
        try:
            shape = shape_of(connection, reading.sql)
            differs = seed.as_dbt and _reads_otherwise(seed, reading, Path(folder), connection)
        except duckdb.Error as error:
            raise bad_file(_first_paragraphs(error)) from error
        return SeedFacts([Column(name=name, type=str(kind)) for name, kind in shape], reading.warnings, differs)


def _reads_otherwise(seed: Seed, reading: Reading, folder: Path, connection: duckdb.DuckDBPyConnection) -> bool:
    connection.execute(f"SET TimeZone = 'UTC'; CREATE TABLE as_dbt AS {reading.sql}")
    guessed = copy.copy(seed)
    guessed.as_dbt = False
    try:
        connection.execute(f"CREATE TABLE guessed AS {select_seed(guessed, folder).sql}")
    except (LakemillError, duckdb.Error):
        return True
    if shape_of(connection, "FROM as_dbt") != shape_of(connection, "FROM guessed"):
        return True
    odd_rows = "(FROM as_dbt EXCEPT ALL FROM guessed) UNION ALL (FROM guessed EXCEPT ALL FROM as_dbt) LIMIT 1"
    return bool(connection.execute(odd_rows).fetchall())


def _first_paragraphs(error: duckdb.Error) -> str:
    """DuckDB goes on to advise options of its own reader, which a seed does not have."""
    return re.split(r"\n\s*\nColumn \w+ is being|\nPossible ", str(error))[0].strip()
