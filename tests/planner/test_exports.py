"""What a plan refuses of `export`."""

import dataclasses

import pytest

from tests.planner.harness import Harness, header


@pytest.mark.parametrize(
    ("export", "words"),
    [
        ("/exports/x.doc", "cannot tell a format"),
        ("{to: /exports/x.csv, delimter: ';'}", "did you mean 'delimiter'"),
        ("{to: /exports/x.xlsx, sheet: 'a/b'}", "cannot name a sheet"),
        ("{to: /exports/x, format: csv, partition_by: id, filename_pattern: ../x}", "filename_pattern"),
        ("{to: 's3://bucket/out/x', format: csv, partition_by: id}", "in one step"),
        ("s3://bucket/out/x.duckdb", "DuckDB file to a URL"),
        ("[/exports/x.csv, /exports/x.csv]", "and so does"),
        ("/exports/../x.csv", "LAKEMILL_EXPORT_LOCATIONS"),
        ("/data/x.duckdb", "LAKEMILL_EXPORT_LOCATIONS"),
        ("s3://bucket/outside/x.csv", "LAKEMILL_EXPORT_LOCATIONS"),
        ("postgresql://bi@db.invalid/other", "LAKEMILL_EXPORT_LOCATIONS"),
        ("postgresql://bi:hunter2@db.invalid/bi", "holds a password"),
    ],
)
def test_a_bad_export_is_refused_at_its_line(harness, export, words):
    places = ("/exports", "s3://bucket/out", "postgresql://bi@db.invalid/bi")
    limits = {"local_files": False, "allowed_locations": ("/data",), "export_locations": places}
    [error] = Harness(dataclasses.replace(harness.settings, **limits)).errors({"a.sql": header(f"export: {export}")})
    assert (error.path, error.line) == ("a.sql", 2)
    assert words in error.text
    assert "hunter2" not in error.text


def test_an_ephemeral_model_has_nothing_to_export(harness):
    [error] = harness.errors({"a.sql": header("export: a.csv", "materialized: ephemeral")})
    assert error.code == "bad_export"


def test_a_dbt_projects_own_setting_of_that_name_exports_nothing(harness):
    files = {"dbt_project.yml": "name: p", "models/a.sql": "{{ config(export='daily') }} select 1 as id"}
    assert not harness.models(files)["a"].step.exports
