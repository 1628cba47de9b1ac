"""dbt's rules for packages, as the planner applies them. tests/dbt holds whole projects to real dbt."""

import duckdb
import pytest

from lakemill.v1.step_pb2 import MATERIALIZATION_TABLE
from tests.planner.harness import Said, parents

TOOLS = {
    "dbt_packages/tools/dbt_project.yml": "name: tools\n",
    "dbt_packages/tools/macros/m.sql": """
        {% macro word() %}{{ return(adapter.dispatch('word', 'tools')()) }}{% endmacro %}
        {% macro default__word() %}'tools default'{% endmacro %}
        {% macro duckdb__word() %}'tools duckdb'{% endmacro %}
        {% macro _hidden() %}'hidden'{{ nothing }}{% endmacro %}
        {% materialization table, default %}{% endmaterialization %}
    """,
    "dbt_packages/shim/dbt_project.yml": "name: shim\nmacro-paths: [src]\n",
    "dbt_packages/shim/src/m.sql": "{% macro default__word() %}'shim'{% endmacro %}",
}
SHOP = {"dbt_project.yml": "name: shop\n", **TOOLS}


def value(harness, expression, files):
    model = harness.models({**files, "models/a.sql": f"select {expression} as it"})["a"]
    return duckdb.sql(model.step.sql).fetchone()[0]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "tools duckdb"),
        ({"macros/m.sql": "{% macro default__word() %}'shop'{% endmacro %}"}, "shop"),
        ({"macros/m.sql": "{% macro word() %}'shop'{% endmacro %}"}, "tools duckdb"),
        ({"dbt_project.yml": "name: shop\ndispatch: [{macro_namespace: tools, search_order: [shim, tools]}]"}, "shim"),
    ],
)
def test_dispatch_follows_the_search_order(harness, files, expected):
    assert value(harness, "{{ tools.word() }}", SHOP | files) == expected


def test_a_lakemill_project_calls_a_package_whose_macro_starts_with_an_underscore(harness):
    assert value(harness, "{{ tools._hidden() }}", TOOLS) == "hidden"


def test_an_edit_to_a_package_reaches_its_callers(harness):
    assert value(harness, "{{ shim.default__word() }}", SHOP) == "shim"
    edited = {"dbt_packages/shim/src/m.sql": "{% macro default__word() %}'new'{% endmacro %}"}
    assert value(harness, "{{ shim.default__word() }}", SHOP | edited) == "new"


def test_a_mistyped_macro_of_a_package_gets_a_suggestion(harness):
    [error] = harness.errors(SHOP | {"models/a.sql": "select\n{{ tools.wurd() }}"})
    assert (error.path, error.line) == ("models/a.sql", 2)
    assert "did you mean 'word'" in error.text


def test_a_declared_package_that_is_missing_is_named_with_the_command(harness):
    declared = "packages:\n- package: a/tools\n- git: ../odd-name.git\n- package: b/absent\n"
    lock = "packages:\n- git: ../odd-name.git\n  name: shim\n"
    files = SHOP | {"packages.yml": declared, "package-lock.yml": lock, "models/a.sql": "select {{ absent.f() }}"}
    [error] = harness.errors(files)
    assert error == Said("missing_package", "packages.yml", 4)
    assert error.text == "the package b/absent is not installed | run `lakemill deps`"


def test_a_packages_model_takes_the_projects_settings_over_its_own(harness):
    files = SHOP | {
        "dbt_project.yml": "name: shop\nvars: {tools: {n: 2}}\n"
        "models: {tools: {+materialized: table, idle: {+enabled: false}}}",
        "dbt_packages/tools/dbt_project.yml": "name: tools\nvars: {n: 1, m: 10}\nmodels: {tools: {+schema: kit}}",
        "dbt_packages/tools/models/sum.sql": "{{ config(materialized='view') }} select {{ var('n') + var('m') }}",
        "dbt_packages/tools/models/idle/broken.sql": "select from {{ ref('nothing') }}",
    }
    [model] = harness.models(files).values()
    assert (model.step.outputs[0].target.schema, model.step.materialization) == ("main_kit", MATERIALIZATION_TABLE)
    assert duckdb.sql(model.step.sql).fetchall() == [(12,)]


NAMESAKES = SHOP | {
    "dbt_packages/tools/models/days.sql": "{{ config(alias='tools_days') }} select 1 as id",
    "dbt_packages/tools/models/reader.sql": "from {{ ref('days') }}",
}


def test_a_ref_follows_a_namesake_that_comes_and_goes(harness):
    own = {"models/days.sql": "select 2 as id"}
    flag = {"dbt_project.yml": "name: shop\nflags: {require_ref_searches_node_package_before_root: true}"}
    for files, parent, table in [
        ({}, "days", "tools_days"),
        (own, "days", "days"),
        (own | flag, "tools.days", "tools_days"),
        ({}, "days", "tools_days"),
    ]:
        reader = harness.models(NAMESAKES | files)["reader"]
        assert (parents(reader), [each.name for each in reader.step.inputs]) == ({parent}, [table])


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("ref('days')", "shim and tools each have a model named 'days' | write ref('shim', 'days')"),
        ("ref('tool', 'days')", "there is no package named 'tool' | did you mean 'tools'?"),
        ("ref('shim', 'reader')", "there is no model named 'reader' in 'shim'"),
        ("ref('reader', v=2)", "there is no model named 'reader.v2'"),
    ],
)
def test_a_ref_that_means_no_one_model_says_why(harness, call, said):
    files = NAMESAKES | {"dbt_packages/shim/models/days.sql": "select 3", "models/a.sql": f"from {{{{ {call} }}}}"}
    [error] = harness.errors(files)
    assert (error.path, error.text[: len(said)]) == ("models/a.sql", said)


def test_a_file_becomes_a_version_and_an_unpinned_ref_follows_the_latest(harness):
    files = {"models/p_v1.sql": "select 1 as id", "models/p_v2.sql": "select 2 as id"}
    assert harness.models(files).keys() == {"p_v1", "p_v2"}
    for latest, expected in [("null", "p.v2"), (1, "p.v1")]:
        listed = f"models:\n- {{name: p, latest_version: {latest}, versions: [{{v: 2}}, {{v: 1}}]}}"
        models = harness.models(files | {"models/p.yml": listed, "models/a.sql": "from {{ ref('p') }}"})
        assert (models.keys(), parents(models["a"])) == ({"p.v1", "p.v2", "a"}, {expected})


def test_the_projects_naming_macro_sees_its_own_variables_for_a_packages_model(harness):
    macro = "{% macro generate_schema_name(custom, node) %}{{ var('area') }}_{{ node.package_name }}{% endmacro %}"
    files = NAMESAKES | {"dbt_project.yml": "name: shop\nvars: {shop: {area: north}}", "macros/m.sql": macro}
    assert harness.models(files)["days"].step.outputs[0].target.schema == "north_tools"


def test_a_packages_files_are_read_by_dbts_rules_in_a_lakemill_project(harness):
    files = TOOLS | {
        "dbt_packages/tools/models/m.sql": "{{ config(made_up=1, name='other') }} select 1{{ nothing }} as id",
        "dbt_packages/tools/models/p.yml": "models: [{name: absent}, {name: m, columns: [{name: id, unknown: 1}]}]",
    }
    assert duckdb.sql(harness.models(files)["m"].step.sql).fetchall() == [(1,)]
    own = {path.removeprefix("dbt_packages/tools/"): text for path, text in files.items() if "/models/" in path}
    assert {each.code for each in harness.errors(own)} >= {"unknown_field", "undefined_name"}
