"""Headers, `config()`, property files and folder defaults, and where files may stand."""

import json

import pytest

from lakemill.v1.step_pb2 import Materialization, Severity, Strategy
from tests.planner.harness import Said, header, parents, said

TABLE = Materialization.MATERIALIZATION_TABLE


def test_the_nearest_setting_wins_and_tags_add_up(harness):
    files = {
        "lakemill.yml": "models:\n  +tags: all\n  +owner: a\n  marts:\n    materialized: table\n"
        "    +schema_name: m\n    +owner: b",
        "models/marts/p.yml": "models:\n  - name: x\n    config: {schema_name: p, alias: p, tags: [listed]}",
        "models/marts/x.sql": header("table_name: h", "description: h", sql="{{ config(description='c') }} select 1"),
    }
    model = harness.models(files)["x"]
    target = model.step.outputs[0].target
    assert (model.step.materialization, target.schema, target.name) == (TABLE, "p", "h")
    assert (model.description, model.owner, model.tags) == ("c", "b", ["all", "listed"])


@pytest.mark.parametrize(
    "text",
    [
        "-- @model:\n--   materialized: table\nselect 1",
        "\ufeff-- @model:\r\n--   materialized: table\r\n\r\nselect 1;\r\n",
        "-- @model:\r--   materialized: table\rselect 1",
        "-- A title.\n\n  --@definite:  \n  --\tmaterialized: TABLE\nselect 1",
        "-- @model:\n--   materialized: table\n-- Note: a plain comment follows.\nselect 1",
        "-- @model:\n--   materialized: table\n\n--   an indented remark\nselect 1",
        "-- @model:\n\n--   tags: [a]\n--\n\n--   materialized: table\nselect 1",
        "-- @model:\n-- materialized: table\n-- tags:\n--   - a\n-- then a remark\nselect 1",
        "-- @model: {materialized: table}\nselect 1",
        "/* licence */\n-- @Model\n--   materialized: table\n-- -----\nselect 1",
        "{{ config(\n  materialized = 'table',\n  meta={'a': {'b': true}},\n) }}\nselect 1",
        "{% set kind = 'table' %}{{- config({'materialized': kind}) -}} select 1",
        "{{ config({'materialized': 'table'}) }} select 1",
        "{{ config(**{'materialized': 'table'}) }} select 1",
        "{{ config(tags=['a'], **{'materialized': 'table', 'post-hook': []}) }} select 1",
    ],
)
def test_settings_are_read_however_they_are_laid_out(harness, text):
    assert harness.models({"m.sql": text})["m"].step.materialization == TABLE


@pytest.mark.parametrize("arguments", ["{'alias': 'other'}", "**{'alias': 'other'}"])
def test_a_python_model_takes_its_settings_as_a_mapping(harness, arguments):
    code = f"def model(dbt, session):\n    dbt.config({arguments})\n    return session.sql('select 1')\n"
    assert harness.models({"m.py": code})["m"].step.outputs[0].target.name == "other"


@pytest.mark.parametrize(
    ("files", "expected", "words"),
    [
        ({"m.sql": header("tags: [a]", "materialised: table")}, ("unknown_field", "m.sql", 3), "'materialized'"),
        ({"m.sql": "\n{{ config(materialized='tabel') }} select 1"}, ("bad_value", "m.sql", 2), "'table'"),
        (
            {"m.sql": "select 1\nfrom {{ ref('ordrs') }}", "orders.sql": "select 1"},
            ("unknown_ref", "m.sql", 2),
            "'orders'",
        ),
        ({"m.sql": header("depends_on: ordrs"), "orders.sql": "select 1"}, ("unknown_ref", "m.sql", 2), "'orders'"),
        ({"m.sql": header("tags: [a")}, ("bad_yaml", "m.sql", 3), "YAML"),
        ({"m.sql": header("tags: a", sql="-- materialized: table\nselect 1")}, ("bad_yaml", "m.sql", 3), "indentation"),
        ({"m.sql": "/* @model:\n  tags: a */ select 1"}, ("bad_yaml", "m.sql", 1), "--"),
        ({"m.sql": header("tags: a", "tags: b")}, ("bad_yaml", "m.sql", 3), "twice"),
        ({"m.sql": header("tests:", "  id: [not_nul]")}, ("unknown_test", "m.sql", 3), "'not_null'"),
        ({"m.sql": header("tests: {id: [{unique: {error_if: '> 1; drop'}}]}")}, ("bad_value", "m.sql", 2), "'> 10'"),
        ({"m.sql": header("tests: {id: [{unique: {where: 'a) or (b'}}]}")}, ("bad_value", "m.sql", 2), "parentheses"),
        ({"m.sql": header("schema_name: _lakemill_x")}, ("reserved_schema", "m.sql", 2), "reserved"),
        ({"m.sql": b"select 1\n-- caf\xe9"}, ("bad_encoding", "m.sql", 2), "UTF-8"),
        ({"m.sql": "select 1".encode("utf-16")}, ("bad_encoding", "m.sql", 1), "UTF-8"),
        ({"a/m.sql": "select 1", "b/M.sql": "select 1"}, ("duplicate_name", "b/M.sql", 1), "a/m.sql"),
        ({"a.sql": "select 1", "b.sql": header("table_name: A")}, ("duplicate_target", "b.sql", 2), "a.sql"),
        (
            {"m.sql": "select 1", "lakemill.yml": "name: x\ndefault_shema: y"},
            ("unknown_field", "lakemill.yml", 2),
            "'default_schema'",
        ),
        ({"orders.sql": "select 1", "p.yml": "models:\n- name: ordrs"}, ("unknown_model", "p.yml", 2), "'orders'"),
        ({"m.sql": "select 1", "p.yml": "model:\n- name: m"}, ("unknown_field", "p.yml", 1), "'models'"),
        ({"README.md": "nothing"}, ("no_models", "", 0), "init"),
    ],
)
def test_a_mistake_gets_its_file_its_line_and_the_next_step(harness, files, expected, words):
    [error] = harness.errors(files)
    assert error == Said(*expected)
    assert words in error.text


def test_every_error_is_listed_at_once(harness):
    files = {
        "a.sql": header("colour: red", sql="from {{ ref('x') }},\n{{ ref('y') }}"),
        "b.sql": "selec 1",
        "c.sql": "select nope from raw.shops",
        "d.sql": "select whatever from {{ ref('b') }}",
    }
    assert [(each.path, each.line) for each in harness.errors(files)] == [
        *(("a.sql", 2), ("a.sql", 3), ("a.sql", 4)),
        *(("b.sql", 1), ("c.sql", 1)),
    ]


def test_without_a_models_folder_models_stand_anywhere(harness):
    files = {
        "sources/shop/models/staging/stg.sql": "select {{ one() }} as id from {{ ref('codes') }}",
        "sources/shop/seeds/codes.csv": "code\n007\n",
        "products/sales/macros/one.sql": "{% macro one() %}1{% endmacro %}",
        "products/sales/tests/no_twos.sql": "from {{ ref('stg') }} where id = 2",
        ".hidden/x.sql": "not sql",
        "scripts/tool.py": "print('not a model')",
        "compose.yml": "services: [",
    }
    models = harness.models(files)
    assert list(models) == ["codes", "stg"]
    assert [test.name for test in models["stg"].step.tests] == ["no_twos"]


def test_with_a_models_folder_other_sql_is_left_alone(harness):
    assert list(harness.models({"models/a.sql": "select 1", "scratch/b.sql": "drop table a"})) == ["a"]


def test_a_disabled_model_takes_its_faults_and_its_tests_with_it(harness):
    files = {
        "a.sql": "select 1 as id",
        "off.sql": header("enabled: false", sql="from {{ ref('gone') }}"),
        "tests/t.sql": "from {{ ref('off') }}",
    }
    assert [(model.name, len(model.step.tests)) for model in harness.manifest(files).models] == [("a", 0)]


def incremental(*lines, sql="from raw.orders"):
    return {"m.sql": header("materialized: incremental", *lines, sql=sql)}


@pytest.mark.parametrize(
    ("lines", "strategy"),
    [
        (["unique_key: id"], Strategy.STRATEGY_MERGE),
        (["unique_key: id", "watermark: updated_at"], Strategy.STRATEGY_DELETE_INSERT),
        (["unique_key: id", "delta_keys_sql: select id from {{ this }}"], Strategy.STRATEGY_DELETE_INSERT),
        (["unique_key: id, shop_id", "incremental_strategy: delete+insert"], Strategy.STRATEGY_DELETE_INSERT),
        (["load_key: shop_id", "loads_sql: select id from raw.shops"], Strategy.STRATEGY_APPEND),
    ],
)
def test_the_strategy_follows_from_the_fields(harness, lines, strategy):
    assert harness.models(incremental(*lines))["m"].step.incremental.strategy == strategy


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([], "whole output again"),
        (["incremental_strategy: append", "watermark: updated_at"], "tie"),
        (["watermark: updated_at"], "needs `unique_key`"),
        (["incremental_strategy: insert_overwrite", "watermark: updated_at"], "needs `partition_key`"),
        (["unique_key: id", "lookback: 1 day"], "needs `watermark`"),
        (["unique_key: id", "watermark: id", "lookback: 1 day"], "BIGINT"),
        (["unique_key: id", "watermark: updated_at", "lookback: 3"], "TIMESTAMP"),
        (["unique_key: id", "watermark: updated_at", "lookback: 1 month"], "duration"),
        (["unique_key: id", "watermark: updated"], "'updated_at'"),
        (["unique_key: id", "watermark: updated_at", "load_key: id"], "both"),
        (["unique_key: id", "delta_keys_sql: from raw.shops"], "2 columns"),
    ],
)
def test_an_incremental_model_that_could_go_wrong_is_refused(harness, lines, words):
    [error] = harness.errors(incremental(*lines))
    assert words in error.text


def test_delta_keys_add_lineage_also_from_a_config_call(harness):
    call = "{{ config(materialized='incremental', unique_key='id', delta_keys_sql='from ' ~ ref('changed')) }}"
    model = harness.models({"changed.sql": "select 1 as id", "m.sql": call + "from raw.orders"})["m"]
    assert parents(model) == {"changed"}
    assert {name.name for name in model.step.inputs} == {"changed", "orders"}


PYTHON = """# @model:
#   outputs:
#     good: {tests: {id: [unique]}, contract: {enforced: true, columns: {id: int}}}
#     bad: {}
#   threshold: 5
import not_installed
raise SystemExit("the planner must not run this")

def model(ctx, session):
    return split(ctx.ref("a"), ctx.source("raw", "orders"), ctx.config["threshold"])
"""


def test_a_python_model_is_read_and_not_run(harness):
    files = {"a.sql": "select 1 as id", "p.py": PYTHON, "b.sql": "select id from {{ ref('good') }}"}
    models = harness.models(files)
    step = models["p"].step
    assert (parents(models["p"]), parents(models["b"])) == ({"a"}, {"p"})
    assert [(each.name, each.enforce_contract) for each in step.outputs] == [("good", True), ("bad", False)]
    assert [test.name for test in step.tests] == ["unique_good_id"]
    assert json.loads(step.python.config_json)["threshold"] == 5
    assert step.volatility
    assert models["b"].columns[0].type == "INTEGER"
    assert harness.models(files | {"p.py": PYTHON + "# A comment.\n"})["p"].step.hash == step.hash
    assert harness.models(files | {"p.py": PYTHON.replace("split", "other")})["p"].step.hash != step.hash


def test_a_python_ref_must_be_written_out(harness):
    files = {"p.py": "def model(ctx, session):\n    name = 'a'\n    return ctx.ref(name)"}
    assert harness.errors(files) == [Said("bad_python_model", "p.py", 3)]


def test_a_test_of_several_models_gates_the_last_and_orders_it_after_the_others(harness):
    files = {
        "a_child.sql": header("tests: {id: [{relationships: {to: \"ref('z_parent')\", field: id}}]}"),
        "z_parent.sql": "select 1 as id",
        "top.sql": header("tests: {id: [{relationships: {to: under, field: id}}]}"),
        "under.sql": "from top",
    }
    steps = harness.steps(harness.manifest(files))
    assert {name: len(step.tests) for name, step in steps.items()} == {
        "a_child": 1,
        "z_parent": 0,
        "top": 0,
        "under": 1,
    }
    assert steps["a_child"].after == ["z_parent"]


def test_a_test_that_reads_no_model_gates_a_source_step(harness):
    files = {
        "m.sql": "from raw.shops",
        "tests/t.sql": "from raw.shops where id < 0",
        "tests/u.sql": "select 1 where false",
    }
    steps = harness.steps(harness.manifest(files))
    assert {name: len(step.outputs) for name, step in steps.items()} == {"source:raw.shops": 1, "test:u": 0, "m": 1}
    assert steps["m"].after == ["source:raw.shops"]


def test_a_folder_default_that_matches_nothing_is_pointed_out(harness):
    files = {"lakemill.yml": "models:\n  mart:\n    +materialized: table", "models/marts/m.sql": "select 1"}
    [warning] = said(harness.manifest(files), Severity.SEVERITY_WARN)
    assert warning == Said("unused_defaults", "lakemill.yml", 3)
    assert "'marts'" in warning.text


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_property_file_is_read_however_it_was_saved(harness, newline):
    text = "\ufeff# Shops.\nmodels:\n  - name: café\n    tests: {id: [unique]}\n".replace("\n", newline)
    assert len(harness.models({"cafe\u0301.sql": "select 1 as id", "p.yml": text})["café"].step.tests) == 1
