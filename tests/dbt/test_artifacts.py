"""dbt's own classes read what `artifacts` writes, and its ids are those that dbt gives the same project."""

import json
import os
import subprocess
from pathlib import Path

from tests.dbt import real_dbt

PROPERTIES = """
groups: [{name: finance, owner: {name: Finance}}]
sources:
- name: feed
  schema: SCHEMA
  tables:
  - name: events
    config: {loaded_at_field: seen, freshness: {warn_after: {count: 1, period: hour}}}
    columns: [{name: id, data_tests: [not_null]}]
models:
- name: orders
  description: One row for each order
  config: {group: finance, tags: [daily]}
  data_tests: [{unique: {arguments: {column_name: id + 1}}}]
  columns:
  - name: id
    description: The key
    data_tests:
    - unique: {config: {where: id > 0, severity: warn}}
    - not_null: {name: has_a_key}
    - relationships: {arguments: {to: "ref('kinds')", field: id}}
    - accepted_values: {arguments: {values: [1, 2, 3], quote: false}}
    - at_most: {arguments: {bounds: {high: 9.5, label: "naïve / long enough to pass the length at which dbt cuts"}}}
  - {name: Kind, quote: true, data_tests: [not_null]}
- name: prices
  versions: [{v: 1}]
  columns: [{name: n, data_tests: [unique]}]
unit_tests:
- {name: is_one, model: prices, given: [], expect: {rows: [{n: 1}]}}
"""
PROJECT = {
    "lakemill.yml": None,
    "dbt_project.yml": "name: NAME\nprofile: p\non-run-start: ['create table if not exists SCHEMA.log (n int)']",
    "profiles.yml": "p: {target: t, outputs: {t: {type: duckdb, path: shop.duckdb, schema: SCHEMA}}}",
    "seeds/kinds.csv": "id,kind\n1,a\n",
    "models/properties.yml": PROPERTIES,
    "models/inner/joined.sql": "{{ config(materialized='ephemeral') }} select id from {{ source('feed', 'events') }}",
    "models/orders.sql": "{{ config(materialized='table', post_hook='select 1') }} "
    "select id, kind as Kind from {{ ref('joined') }} join {{ ref('kinds') }} using (id)",
    "models/prices_v1.sql": "select 1 as n",
    "snapshots/history.sql": "{% snapshot history %}{{ config(unique_key='id', strategy='check', check_cols='all') }}"
    "from {{ ref('kinds') }}{% endsnapshot %}",
    "tests/few_orders.sql": "from {{ ref('orders') }} where id > 9",
    "macros/at_most.sql": "{% test at_most(model, column_name, bounds) %}"
    "from {{ model }} where {{ column_name }} > {{ bounds.high }}{% endtest %}",
}


def written(mill, *options):
    mill.cli("artifacts", mill.name, "--output", "written", *options)
    return [json.loads(path.read_text()) for path in sorted((mill.dir / "written").iterdir())]


def statuses(document):
    return {each["unique_id"]: each["status"] for each in document["results"]}


def test_a_dbt_project_and_a_plain_one_give_dbts_artifacts(mill, dbt):
    def filled(text):
        return text and text.replace("SCHEMA", mill.schema).replace("NAME", mill.name)

    mill.write({name: filled(text) for name, text in PROJECT.items()})
    mill.cli("load", "-", "--table", f"{mill.schema}.events", stdin="id,seen\n1,2026-01-01 00:00:00\n")
    mill.build()
    mill.cli("freshness", exit=None)
    mill.build()
    catalog, manifest, results, sources = written(mill)
    parsed = subprocess.run([dbt, "parse"], cwd=mill.dir, env=os.environ | real_dbt.NO_TELEMETRY, capture_output=True)
    assert parsed.returncode == 0, parsed.stdout.decode()
    theirs = json.loads((mill.dir / "target/manifest.json").read_text())

    assert {key: sorted(each) for key, each in manifest["parent_map"].items()} == theirs["parent_map"]
    assert manifest["group_map"].keys() == theirs["group_map"].keys()
    for unique_id, node in (manifest["nodes"] | manifest["sources"]).items():
        same = ["name", "description", "test_metadata", "attached_node"]
        same += ["fqn", "database", "schema", "alias", "tags"] * (node["resource_type"] not in ("test", "operation"))
        other = (theirs["nodes"] | theirs["sources"])[unique_id]
        same += ["column_name"] * bool(other.get("column_name"))
        assert {key: node.get(key) for key in same} == {key: other.get(key) for key in same}, unique_id
    orders, events = f"model.{mill.name}.orders", f"source.{mill.name}.feed.events"
    assert statuses(results).keys() == manifest["parent_map"].keys() - {events, f"model.{mill.name}.joined"}
    assert set(statuses(results).values()) == {"success", "pass"}
    assert statuses(sources) == {events: "warn"}
    assert catalog["nodes"][orders]["columns"]["id"] == {
        "name": "id",
        "type": "BIGINT",
        "index": 1,
        "comment": "The key",
    }
    assert (list(catalog["sources"]), len(catalog["nodes"])) == ([events], 4)

    plain = mill.another()
    header = "-- @model:\n--   materialized: table\n--   tests: {id: [unique, {unique: {where: id > 1}}]}\n"
    plain.write({"a.sql": f"{header}select id from {mill.schema}.events, range(2)", "b.sql": "select id from a"})
    plain.build(exit=1)
    catalog, manifest, results, sources = written(plain, "--run", f"{plain.name}@last")
    a, b = f"model.{plain.name}.a", f"model.{plain.name}.b"
    assert [manifest["parent_map"][each] for each in (a, b)] == [[f"source.{plain.name}.{mill.schema}.events"], [a]]
    assert sorted(statuses(results).values()) == ["error", "fail", "pass", "skipped"]
    assert statuses(results).keys() == manifest["nodes"].keys()
    assert (catalog["nodes"], sources["results"]) == ({}, [])

    reader = [real_dbt.program("python"), Path(__file__).with_name("read_artifacts.py")]
    read = subprocess.run([*reader, mill.dir / "written", plain.dir / "written"], capture_output=True, text=True)
    assert read.returncode == 0, read.stderr[-3000:]
