"""Planning a Spark model with no cluster. tests/spark has those that need one."""

import socket

import pytest

from lakemill.v1.step_pb2 import SEVERITY_WARN
from lakemill_common.spark import Cluster, NoSparkError
from lakemill_planner.kinds.spark import text
from tests.planner.harness import columns, header, parents, said


def spark(sql, *fields):
    return header("engine: spark", *fields, sql=sql)


def test_it_keeps_its_sql_and_its_edges_and_goes_unchecked(harness, monkeypatch):
    monkeypatch.delenv("LAKEMILL_SPARK_URL", raising=False)
    sql = "select explode(`a b`), '{{ ref('parent') }}' from {{ ref('parent') }} p, {{ source('raw', 'shops') }} s;"
    manifest = harness.manifest({"parent.sql": "select 1 as id", "model.sql": spark(sql)}, fresh=True)
    model = manifest.models[-1]
    assert (parents(model), columns(model)) == ({"parent"}, {})
    assert sorted(name.name for name in model.step.inputs) == ["parent", "shops"]
    assert model.step.spark.source.strip().endswith(
        """select explode(`a b`), '"main"."parent"' from `lakemill_main_parent` p, `lakemill_raw_shops` s"""
    )
    [warning] = said(manifest, SEVERITY_WARN)
    assert "set LAKEMILL_SPARK_URL" in warning.text


@pytest.mark.parametrize(
    ("file", "code"),
    [
        (spark("select 1", "materialized: view"), "bad_value"),
        (header("engine: flink"), "bad_value"),
        (spark("select 1", "refresh_mode: incremental"), "unsupported"),
        (spark("select {{ run_query('select 1').rows[0][0] if execute }}"), "unsupported"),
        (spark("from {{ this }}"), "cycle"),
    ],
)
def test_what_spark_cannot_do_is_refused(harness, file, code):
    assert [each.code for each in harness.errors({"model.sql": file})] == [code]


def test_engine_keeps_its_own_meaning_in_python_and_in_a_dbt_project(harness):
    code = "# @model:\n#   engine: fast\ndef model(ctx, session):\n    return ctx.config['engine']\n"
    assert '"fast"' in harness.models({"model.py": code})["model"].step.python.config_json
    files = {"dbt_project.yml": "name: shop", "models/model.sql": "{{ config(engine='MergeTree()') }} select 1 as id"}
    assert harness.models(files)["model"].step.sql


@pytest.mark.parametrize(
    ("one", "other", "are_equal"),
    [
        ("select 1 -- one\n  from t", "/* two */ select 1 from t", True),
        ("select '-- one'", "select '-- two'", False),
        (r"select 'it\'s  -- one'", r"select 'it\'s  -- two'", False),
        (r"select r'\', ' -- one'", r"select r'\', ' -- two'", False),
        ("select /*+ broadcast(a) */ 1", "select 1", False),
        ("select /* /* */ ' */ ' -- one'", "select /* /* */ ' */ ' -- two'", False),
    ],
)
def test_only_comments_and_spacing_are_left_out_of_the_hash(one, other, are_equal):
    assert (text.without_comments(one) == text.without_comments(other)) == are_equal


def test_the_clock_and_chance_make_it_volatile():
    queries = ("select RAND (1)", "select current_date", "select unix_timestamp(day), 'now()', uuid -- rand()")
    assert list(map(text.volatility, queries)) == ["uses rand", "uses current_date", ""]


def test_a_profile_that_the_operator_has_not_listed_is_refused_before_any_call():
    with pytest.raises(NoSparkError, match=r"profile 'small'.*LAKEMILL_SPARK_PROFILES"):
        Cluster("sc://localhost:1", "", ("large",)).session("small")


@pytest.mark.filterwarnings("ignore:.RETRIES_EXCEEDED")
def test_a_cluster_that_is_down_leaves_the_model_unchecked(harness, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LAKEMILL_SPARK_URL", f"sc://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("LAKEMILL_SPARK_PROFILES", "default")
        [warning] = said(harness.manifest({"model.sql": spark("select 2 as id")}), SEVERITY_WARN)
    assert "cannot reach Spark at 127.0.0.1" in warning.text
