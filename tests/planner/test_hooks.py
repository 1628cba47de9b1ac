"""What a hook may hold, and where extensions come from."""

import dataclasses
import functools
import gzip
import http.server
import json
import threading
from pathlib import Path

import duckdb
import pytest

from lakemill.extension_files import extension_file
from lakemill_common.engine_options import EngineOptions
from tests.planner.harness import Harness, columns


def hooked(*hooks, field="post_hook"):
    return {"a.sql": f"{{{{ config({field}={json.dumps(hooks)}) }}}} select 1 as id"}


def with_engine(harness, **options):
    return Harness(dataclasses.replace(harness.settings, engine=EngineOptions(**options)))


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        ("insert into log select getenv('HOME')", "getenv()"),
        ("insert into log from duckdb_databases()", "duckdb_databases()"),
        ("update log set a = current_setting('temp_directory')", "this setting"),
        ("delete from log using '/etc/accounts.csv' f where f.a = log.a", "/etc/accounts.csv"),
        ("create table log (a text default getenv('HOME'))", "getenv()"),
        ("alter table log alter a type text using (select 1)", "a query in"),
        ("create macro f() as table from read_text('/etc/accounts')", "/etc/accounts"),
        ("create macro f(x := getenv('HOME')) as x", "getenv()"),
        ("set variable v = (from query('select 1'))", "query()"),
        ("select 1; drop table _lakemill.lease", "writing to"),
        ("delete from __ducklake_metadata_lake.public.ducklake_table", "the database"),
        ("copy (select 1) to '/exports/../etc/x.csv'", "LAKEMILL_EXPORT_LOCATIONS"),
        ("copy (select 1) to '/data/x.csv'", "LAKEMILL_EXPORT_LOCATIONS"),
        ("copy (select 1 a) to '/exports/x' (partition_by a, filename_pattern '../x')", "FILENAME_PATTERN"),
        ("copy (select 1 a) to '/exports/x' (partition_by a, append)", "APPEND"),
        ("copy {{ this }} to '/exports/x.csv'; delete from {{ this }}", "before it is changed"),
        ("set enable_external_access = true", "LAKEMILL_ALLOWED_SETTINGS"),
        ("set TimeZone = 'Mars/Olympus'", "cannot be"),
        ("load spatial", "LAKEMILL_ALLOWED_EXTENSIONS"),
        ("load '/tmp/mine.duckdb_extension'", "LAKEMILL_ALLOWED_EXTENSIONS"),
        ("install h3 from community", "another repository"),
        ("attach 'other.db'", "under `attach`"),
        ("call ducklake_expire_snapshots('lake')", "CALL in a hook"),
        ("insert into log values (1) on conflict do nothing", "no keys"),
        ("insert log values (1)", "expected INTO"),
        ("create macro f(x as 1", "expected"),
    ],
)
def test_a_hook_reaches_no_more_than_a_model(harness, hook, words):
    limits = {"local_files": False, "allowed_locations": ("/data",), "export_locations": ("/exports",)}
    [error] = Harness(dataclasses.replace(harness.settings, **limits)).errors(hooked(hook))
    assert (error.path, error.line) == ("a.sql", 1)
    assert words in error.text


def test_an_export_cannot_replace_the_files_of_the_lake(harness):
    for path in (f"{harness.settings.data}x.parquet", Path(harness.settings.data).parent):
        [error] = harness.errors(hooked(f"copy (select 1) to '{path}'"))
        assert error.code == "not_allowed"


def test_only_a_hook_that_does_something_is_in_the_hash(harness):
    def hashed(*hooks):
        return harness.models(hooked(*hooks))["a"].step.hash

    assert hashed() == hashed("grant select on {{ this }} to x; analyze", "set threads = 4", "-- nothing;")
    assert hashed("insert into log select 1") == hashed("INSERT INTO log /* one */ SELECT  1;")
    assert len({hashed(), hashed("insert into log select 1"), hashed("insert into log select 2")}) == 3


def test_a_model_is_bound_with_its_own_settings_and_macros(harness):
    header = "set integer_division = true; create temp macro f(x) as x / 2"
    files = {
        "lakemill.yml": "on-run-start: create macro f(x) as x::text",
        "a.sql": f"{{% call set_sql_header(config) %}} {header} {{% endcall %}} select f(7) as v",
        "b.sql": "select f(7) as v, 7 / 2 as w",
    }
    models = harness.models(files)
    assert (columns(models["a"]), columns(models["b"])) == ({"v": "INTEGER"}, {"v": "VARCHAR", "w": "DOUBLE"})


@pytest.fixture
def repository(tmp_path):
    """Stands in for DuckDB's. It serves the signed `excel` under its own name, and a damaged copy of it as `inet`."""
    [(platform,)] = duckdb.sql("pragma platform").fetchall()
    (folder := tmp_path / "served" / f"v{duckdb.__version__}" / platform).mkdir(parents=True)
    signed = Path(extension_file("excel")).read_bytes()
    for name, content in {"excel": signed, "inet": signed[:1000] + b"?" + signed[1001:]}.items():
        (folder / f"{name}.duckdb_extension.gz").write_bytes(gzip.compress(content, 1))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_extension_without_a_wheel_is_downloaded_if_that_is_on_and_it_is_signed(
    harness, repository, tmp_path, monkeypatch
):
    def errors(name, **options):
        limited = with_engine(harness, extensions=(name,), directory=str(tmp_path / "kept"), **options)
        return [each.text for each in limited.errors({"lakemill.yml": f"extensions: [{name}]", "a.sql": "select 1"})]

    monkeypatch.setattr("lakemill_common.extensions.is_installed", lambda _: False)
    assert "LAKEMILL_EXTENSION_REPOSITORY" in errors("excel")[0]
    assert errors("excel", repository=repository) == []
    assert errors("excel") == []
    assert "signature" in errors("inet", repository=repository)[0]


@pytest.mark.parametrize("options", ["", ", allowed_drivers = ['OGR_VRT']"])
def test_a_file_cannot_lead_gdal_to_another(harness, tmp_path, options):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    layer = f'<OGRVRTLayer name="other"><SrcDataSource>{tmp_path}/other.csv</SrcDataSource></OGRVRTLayer>'
    (tmp_path / "link.vrt").write_text(f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>")
    reads = {"direct.sql": "other.csv", "linked.sql": "link.vrt"}
    files = {name: f"select a from st_read('{tmp_path}/{file}'{options})" for name, file in reads.items()}
    models = with_engine(harness, extensions=("spatial",)).models({"lakemill.yml": "extensions: [spatial]", **files})
    assert columns(models["direct"]) == {"a": "VARCHAR"}
    assert "Could not open" in models["linked"].unchecked
