"""Increments by load id, with dlt itself writing to the lake."""

import re

import dlt
from dlt.destinations.impl.ducklake.configuration import DuckLakeCredentials

from lakemill.extension_files import extension_file


def test_each_dlt_load_is_processed_once(mill, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME__DLTHUB_TELEMETRY", "false")
    attach, s = mill.cli("attach", "--writable").stdout, mill.schema
    [url], [data] = re.findall(r"URI '(.*?)'", attach), re.findall(r"DATA_PATH '(.*?)'", attach)
    credentials = DuckLakeCredentials("lake", metadata_schema="public", catalog=url, storage=data)
    credentials.statements = [f"LOAD '{extension_file(name)}'" for name in ("postgres_scanner", "ducklake")]
    credentials.global_config = {"autoinstall_known_extensions": False}
    destination = dlt.destinations.ducklake(credentials)
    pipeline = dlt.pipeline(
        "events", pipelines_dir=str(tmp_path / "dlt"), destination=destination, dataset_name=f"{s}_raw"
    )
    mill.write(
        {
            "events.sql": f"""-- @model:
--   materialized: incremental
--   load_key: _dlt_load_id
--   loads_sql: select load_id from {s}_raw._dlt_loads where status = 0
select n, _dlt_load_id from {s}_raw.events"""
        }
    )
    pipeline.run([{"n": 1}, {"n": 2}], table_name="events")
    assert mill.build()["events"]["rows"] == 2
    assert mill.build()["events"]["state"] == "unchanged"
    pipeline.run([{"n": 3}], table_name="events")
    assert mill.build()["events"]["rows"] == 1
    assert mill.query(f"select n from {s}.events order by n") == [(1,), (2,), (3,)]
