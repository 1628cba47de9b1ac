"""Generated source tables. Each set is made once, and kept as Parquet and as a DuckDB file."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmarks import WORK
from lakemill.tables import literal


@dataclass(frozen=True)
class Dataset:
    """The tables of the schema `raw`. The name is the key of the cache: change it with the queries."""

    name: str
    queries: Mapping[str, str]
    prelude: str = ""

    def parquet_files(self) -> dict[str, Path]:
        folder = WORK / "data" / self.name
        if not folder.exists():
            self._generate(folder)
        return {table: folder / f"{table}.parquet" for table in self.queries}

    def duckdb_file(self) -> Path:
        file = WORK / "data" / f"{self.name}.duckdb"
        if not file.exists():
            partial = file.with_suffix(".partial")
            partial.unlink(missing_ok=True)
            tables = self.parquet_files()
            with duckdb.connect(partial) as database:
                database.execute("create schema raw")
                for table, parquet in tables.items():
                    database.execute(f"create table raw.{table} as from read_parquet(?)", [str(parquet)])
            partial.rename(file)
        return file

    def _generate(self, folder: Path) -> None:
        partial = folder.with_name(f"{folder.name}.generating")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        with duckdb.connect() as database:
            database.execute(self.prelude)
            for table, query in self.queries.items():
                database.execute(f"copy ({query}) to {literal(f'{partial}/{table}.parquet')} (parquet_version v2)")
        partial.rename(folder)


def events(rows: int, *, start: int = 0, parents: int = 1_000_000) -> str:
    """A query of six columns and about 60 bytes a row. `id` and `created_at` rise; `random_id` is unique too."""
    return f"""select
        i as id, i * 2654435761 % 4294967296 as random_id, (hash(i) % {parents})::bigint as parent_id,
        timestamp '2020-01-01' + to_seconds(i) as created_at, (hash(i, 1) % 10000)::integer as amount,
        'label-of-row' || (100000000000 + hash(i, 2) % 1000000) as label
    from range({start}, {start + rows}) as numbers(i)"""
