"""Lakes that something else created, and the extensions that open them."""

import dataclasses
from pathlib import Path

import duckdb
import pytest

from lakemill.errors import LakemillError
from lakemill.extension_files import extension_file
from lakemill_common import engine
from lakemill_common.lake import Lake, attach
from lakemill_common.lake_settings import LakeSettings
from lakemill_runner.session.ducklake import WritableLake


@pytest.fixture
def settings(postgres, tmp_path):
    return LakeSettings(postgres.new_database(), f"{tmp_path}/")


def create(settings, *options, then="select 1"):
    with engine.connect(settings) as connection:
        connection.execute(";".join(settings.attach_sql(*options)))
        Lake(connection).change_metadata(then)


def test_an_encrypted_lake_in_a_folder_is_written_encrypted(settings, tmp_path):
    create(settings, "ENCRYPTED")
    with engine.connect(settings) as connection:
        WritableLake.open(connection, settings)
        engine.confine(connection, settings)
        assert connection.execute("create table t as select 'plain' as word; from t").fetchall() == [("plain",)]
    [file] = tmp_path.rglob("*.parquet")
    assert file.read_bytes().startswith(b"PARE")


def test_a_lake_that_cannot_be_opened_as_it_is_names_the_setting_that_helps(settings):
    create(settings, then="update ducklake_metadata set value = '0.4' where key = 'version'")
    with engine.connect(settings) as connection:
        for opening in (Lake.read_only, WritableLake.open):
            with pytest.raises(LakemillError, match=r"version 0\.4.*LAKEMILL_MIGRATE_LAKE=true"):
                opening(connection, settings)
        WritableLake.open(connection, dataclasses.replace(settings, may_migrate=True))
    with engine.connect(settings) as connection:
        with pytest.raises(LakemillError, match=f"files in {settings.data}, .*LAKEMILL_LAKE_DATA"):
            Lake.read_only(connection, dataclasses.replace(settings, data="/elsewhere/"))
        assert Lake.read_only(connection, settings)


def test_an_extensions_package_is_not_imported_and_its_file_must_be_duckdbs(tmp_path, monkeypatch):
    (folder := tmp_path / "duckdb_extension_tpch/extensions/v1").mkdir(parents=True)
    (tmp_path / "duckdb_extension_tpch/__init__.py").write_text("raise SystemExit('imported')")
    (folder / "tpch.duckdb_extension").write_bytes(b"changed" + Path(extension_file("tpch")).read_bytes()[7:])
    monkeypatch.syspath_prepend(tmp_path)
    with engine.connect(LakeSettings("postgresql://lake", "/lake/")) as connection:
        assert connection.sql("select current_setting('allow_community_extensions')").fetchall() == [(False,)]
        with pytest.raises(duckdb.IOException, match="signature"):
            connection.load_extension(extension_file("tpch"))


@pytest.mark.parametrize("opening", [WritableLake.open, Lake.read_only])
def test_an_opening_that_lost_postgres_halfway_can_be_tried_again(settings, opening):
    with engine.connect(settings) as connection:
        WritableLake.open(connection, settings)
        connection.execute("create table kept as select 7 as n")
    with engine.connect(settings) as connection:
        attach(connection, settings)
        with pytest.raises(duckdb.Error, match=r"terminating connection|server closed the connection"):
            Lake(connection).metadata("select pg_terminate_backend(pg_backend_pid())")
        opening(connection, settings)
        assert connection.execute("from kept").fetchall() == [(7,)]
