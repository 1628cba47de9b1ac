"""The same projects under real dbt and under Lakemill, table for table, over two rounds of data."""

import os
import shutil
import subprocess
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from tests.dbt.real_dbt import NO_TELEMETRY

HERE = Path(__file__).parent
ENV = {"BAKERY_REGION": "north"}


def tables(connection, database, prefix):
    """Each table's kind, columns and rows. The lake stores HUGEINT as BIGINT."""
    connection.execute("set TimeZone = 'UTC'")
    listing = "select table_schema, table_name, table_type from information_schema.tables where table_catalog = ?"
    found = {}
    for schema, name, kind in connection.execute(listing, [database]).fetchall():
        if schema.startswith(prefix):
            rows = connection.sql(f'from "{database}"."{schema}"."{name}" order by all')
            types = [str(each).replace("HUGEINT", "BIGINT") for each in rows.types]
            found[f"{schema}.{name}"] = (kind, list(zip(rows.columns, types, strict=True)), rows.fetchall())
    return found


@pytest.mark.parametrize(
    ("project", "database", "count"),
    [
        ("bakery", "ovens", 12),
        ("weather", "stations", 6),
        ("harbour", "port", 4),
        ("market", "stalls", 9),
        ("ferry", "crossings", 5),
    ],
)
def test_a_dbt_project_gives_the_same_tables_with_no_edit(mill, dbt, tmp_path, monkeypatch, project, database, count):
    theirs, earlier = tmp_path / "under_dbt", {}
    mill.write({"lakemill.yml": None})
    mill.env |= ENV
    for files in ("projects", "second_round"):
        for folder in (theirs, mill.dir):
            shutil.copytree(HERE / files / project, folder, dirs_exist_ok=True)
            if not (folder / "registry.duckdb").exists():
                with duckdb.connect(folder / "registry.duckdb") as registry:
                    registry.execute("create table ships as from (values ('IMO1', 'NO'), ('IMO2', 'PT')) t(ship, flag)")
        monkeypatch.chdir(theirs)  # dbt's views name files by relative paths.
        run = subprocess.run([dbt, "build"], env=os.environ | ENV | NO_TELEMETRY, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout
        mill.build()

        with duckdb.connect(f"{database}.duckdb", read_only=True) as connection:
            expected = tables(connection, database, project)
        actual = tables(mill.lake(), "lake", project)
        assert (sorted(actual), len(actual)) == (sorted(expected), count)
        for name in expected:
            assert actual[name] == expected[name], name
        assert actual != earlier
        earlier = actual


def test_external_models_write_the_files_that_dbt_writes(mill, dbt, tmp_path, monkeypatch):
    def files(folder):
        found = {str(path.relative_to(folder)): path for path in folder.glob("out/**/*.*")}
        return {
            name: pq.ParquetFile(path).read() if path.suffix == ".parquet" else path.read_text()
            for name, path in found.items()
        }

    theirs = tmp_path / "under_dbt"
    (theirs / "out").mkdir(parents=True)
    monkeypatch.chdir(theirs)
    mill.write({"lakemill.yml": None})
    for folder in (theirs, mill.dir):
        shutil.copytree(HERE / "projects/dairy", folder, dirs_exist_ok=True)
    mill.build()
    run = subprocess.run([dbt, "build"], env=os.environ | NO_TELEMETRY, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert len(files(theirs)) == 6
    assert files(mill.dir) == files(theirs)
    with duckdb.connect("churns.duckdb", read_only=True) as connection:
        expected = {name: rest for name, (_kind, *rest) in tables(connection, "churns", "dairy").items()}
    assert {name: rest for name, (_kind, *rest) in tables(mill.lake(), "lake", "dairy").items()} == expected


def test_settings_seeds_selectors_and_row_order_are_dbts(mill, dbt, tmp_path, monkeypatch):
    mill.write({"lakemill.yml": None})
    mill.env |= ENV
    for folder in (tmp_path / "under_dbt", mill.dir):
        shutil.copytree(HERE / "projects/library", folder, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "under_dbt")
    run = subprocess.run([dbt, "build"], env=os.environ | ENV | NO_TELEMETRY, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    mill.build()

    with duckdb.connect("books.duckdb", read_only=True) as connection:
        expected = tables(connection, "books", "library")
    actual = tables(mill.lake(), "lake", "library")
    assert (sorted(actual), len(actual)) == (sorted(expected), 9)
    for name in expected:
        assert actual[name] == expected[name], name
