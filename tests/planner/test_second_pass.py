"""Templates that ask the adapter for columns. These tests add a name that notes each question."""

import pytest

from lakemill.step_sql import sql_fields
from lakemill_planner.dbt import context
from lakemill_planner.gather import gathering
from tests.planner.harness import Said, columns, header, parents

COPY = "select {{{{ columns({0}) | join(', ') }}}} from {{{{ {0} }}}}"


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """Lists the table of each question that a template asks."""
    questions = []

    def names(renderer):
        def column_names(relation):
            questions.append(relation.name)
            return [column.name for column in known["get_columns_in_relation"](relation)]

        (known := context.template_names(renderer))["columns"] = column_names
        return known

    monkeypatch.setattr(gathering, "template_names", names)
    return questions


def test_a_template_sees_the_bound_columns_of_parents_that_are_not_built(harness):
    files = {"c.sql": "select 1 as x, 'a' as y", "b.sql": COPY.format("ref('c')"), "a.sql": COPY.format("ref('b')")}
    assert columns(harness.models(files, fresh=True)["a"]) == {"x": "INTEGER", "y": "VARCHAR"}


def test_it_is_rendered_again_only_when_an_answer_changes(harness, asked):
    files = {"parent.sql": "select 1 as x", "copy.sql": COPY.format("ref('parent')")}
    harness.manifest(files)
    asked.clear()
    assert list(columns(harness.models(files | {"parent.sql": "select 2 as x"})["copy"])) == ["x"]
    assert asked == []
    assert list(columns(harness.models(files | {"parent.sql": "select 2 as z"})["copy"])) == ["z"]


def test_a_source_is_as_the_lake_has_it_and_this_waits_for_the_run(harness):
    files = {"a.sql": COPY.format("source('raw', 'shops')"), "b.sql": "select 1 as n{{ columns(this) | length }}"}
    models = harness.models(files, fresh=True)
    assert (list(columns(models["a"])), len(models["b"].step.deferred)) == (["id", "city"], 1)


def test_a_parent_that_only_the_second_rendering_names_comes_first(harness):
    files = {"a.sql": "from main.{{ columns(ref('b')) | join }}", "b.sql": "select 1 as z", "z.sql": "select 1 as last"}
    models = harness.models(files, fresh=True)
    assert (list(models), parents(models["a"]), list(columns(models["a"]))) == (["b", "z", "a"], {"b", "z"}, ["last"])


def test_a_test_sees_the_columns_of_its_own_model(harness):
    macro = "{% test filled(model) %}from {{ model }} where {{ columns(model) | join(' + ') }} is null{% endtest %}"
    files = {"m.sql": header("tests: [filled]", sql="select 1 as x, null::int as y"), "macros/t.sql": macro}
    [test] = harness.models(files, fresh=True)["m"].step.tests
    with harness.lake() as lake:
        lake.execute("use memory; create table m as select 1 as x, null::int as y")
        assert lake.execute(test.sql).fetchall() == [(1, None)]


def test_models_that_ask_about_each_other_are_a_cycle(harness):
    files = {"a.sql": COPY.format("ref('b')"), "b.sql": COPY.format("ref('a')")}
    assert Said("cycle", "a.sql", 1) in harness.errors(files, fresh=True)


def test_each_query_of_a_model_goes_where_the_list_of_a_steps_sql_finds_it(harness):
    settings = "materialized='incremental', unique_key='id', load_key='id', loads_sql='select 1'"
    sql = f"{{{{ config({settings}) }}}} from raw.shops {{% if is_incremental() %}} limit 1 {{% endif %}}"
    code = "def model(ctx, session):\n    return ctx.ref('m'), ctx.source('raw', 'shops')"
    steps = [model.step for model in harness.manifest({"m.sql": sql, "p.py": code}, fresh=True).models]
    assert [".".join(field.path) for step in steps for field in sql_fields(step)] == [
        *("sql", "incremental.sql", "incremental.loads_sql", "python.refs.m", "python.sources.raw.shops")
    ]
