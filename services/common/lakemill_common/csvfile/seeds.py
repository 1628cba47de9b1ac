"""Reads a seed with the reader that it asks for, and tells a plan what that gives."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb

from lakemill.errors import LakemillError
from lakemill.v1.step_pb2 import Column, Seed
from lakemill_common.csvfile import dbt_seeds, plain_seeds
from lakemill_common.csvfile.options import CsvOptions, Reading, bad_file
from lakemill_common.csvfile.reading import select_csv
from lakemill_common.storage import shape_of


class SeedFacts(NamedTuple):
    """Holds what a plan learns by reading a seed."""

    columns: list[Column]
    warnings: list[str]
    # Without `as_dbt` the seed would give another table, or none.
    depends_on_reader: bool


def select_seed(seed: Seed, folder: Path) -> Reading:
    """Writes the seed into `folder`, where the query expects it."""
    path, options = _written(seed, folder)
    return dbt_seeds.read(path, options).reading if seed.as_dbt else select_csv({path: ""}, options)


def examine_seed(seed: Seed) -> SeedFacts:
    """Most seeds of a dbt project take one pass over their values, and no query."""
    with tempfile.TemporaryDirectory() as folder:
        path, options = _written(seed, Path(folder))
        as_dbt = dbt_seeds.read(path, options) if seed.as_dbt else None
        reading = as_dbt.reading if as_dbt else select_csv({path: ""}, options)
        if as_dbt and (differs := plain_seeds.readers_differ(as_dbt, path, options)) is not None:
            return SeedFacts(
                [Column(name=each.name, type=each.type) for each in as_dbt.columns], reading.warnings, differs
            )
        try:
            with duckdb.connect() as connection:
                connection.execute("SET TimeZone = 'UTC'")
                connection.execute(f"CREATE TABLE seed AS {reading.sql}{' LIMIT 0' * (not as_dbt)}")
                columns = [Column(name=name, type=str(kind)) for name, kind in shape_of(connection, "FROM seed")]
                return SeedFacts(columns, reading.warnings, seed.as_dbt and _reads_otherwise(path, options, connection))
        except duckdb.Error as error:
            raise bad_file(_first_paragraphs(error)) from error


def _written(seed: Seed, folder: Path) -> tuple[Path, CsvOptions]:
    (path := folder / "seed.csv").write_bytes(seed.csv)
    # Each of a seed's other fields is the option of the same name.
    options = {field.name: value for field, value in seed.ListFields() if field.name not in ("csv", "as_dbt")}
    return path, CsvOptions(**options)


def _reads_otherwise(path: Path, options: CsvOptions, connection: duckdb.DuckDBPyConnection) -> bool:
    try:
        connection.execute(f"CREATE TABLE guessed AS {select_csv({path: ''}, options).sql}")
    except (LakemillError, duckdb.Error):
        return True
    if shape_of(connection, "FROM seed") != shape_of(connection, "FROM guessed"):
        return True
    odd_rows = "(FROM seed EXCEPT ALL FROM guessed) UNION ALL (FROM guessed EXCEPT ALL FROM seed) LIMIT 1"
    return bool(connection.execute(odd_rows).fetchall())


def _first_paragraphs(error: duckdb.Error) -> str:
    """DuckDB goes on to advise options of its own reader, which a seed does not have."""
    return re.split(r"\n\s*\nColumn \w+ is being|\nPossible ", str(error))[0].strip()
