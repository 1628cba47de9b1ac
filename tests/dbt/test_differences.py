"""Holds what a comparison with dbt cannot show: errors, selectors by name, and what is planned again."""

import shlex

import pytest

from tests.dbt.test_idioms import rows, write

TABLE = "{{ config(materialized='table') }}"


def test_selectors_are_chosen_by_name_and_the_default_gives_way(mill):
    selectors = """selectors:
      - {name: usual, default: true, definition: {method: fqn, value: b, parents: true, exclude: [test_type:singular]}}
      - {name: around, definition: {method: file, value: b.sql, childrens_parents: true}}
    """
    models = {"a": "select 1", "b": "from {{ ref('a') }}", "c": "from {{ ref('b') }}, {{ ref('d') }}", "d": "select 2"}
    write(mill, {"selectors.yml": selectors, "models/e.sql": "{{ config(group='odd') }} select 3"})
    mill.write({f"models/{name}.sql": f"select 1 as id {sql}" if "{" in sql else sql for name, sql in models.items()})

    def compiled(*options):
        return "".join(sorted(step["model"] for step in mill.json("compile", *options)["steps"]))

    assert (compiled(), compiled("--selector", "around"), compiled("--exclude", "a")) == ("ab", "abcd", "bcde")
    assert compiled("--select", "group:odd") == "e"
    assert "did you mean 'around'" in mill.cli("compile", "--selector", "round", exit=2).stderr
    assert mill.build().keys() == {"a", "b"}
    mill.write({"selectors.yml": selectors.replace("value: b,", "value: e,")})
    assert mill.build().keys() == {"e"}


def test_an_edit_of_a_singular_tests_properties_counts(mill):
    properties = "data_tests: [{{name: t, config: {{severity: {}}}}}]"
    files = {"models/a.sql": "select 1 as id", "tests/t.sql": "from {{ ref('a') }}"}
    write(mill, files | {"tests/p.yml": properties.format("warn")})
    mill.build()
    mill.write({"tests/p.yml": properties.format("error")})
    mill.cli("build", exit=1)


def test_the_project_file_says_why_it_lacks_its_own_variable(mill):
    write(mill, {"models/a.sql": "select 1 as id"}, "vars: {s: x}\nmodels: {+schema: \"{{ var('s') }}\"}")
    assert "sees only the variables of --var" in mill.cli("plan", exit=2).stderr
    assert mill.json("plan", "--vars", "s: y")["order"][0]["target"]["schema"] == f"{mill.schema}_y"


def test_a_seed_is_lenient_only_where_dbt_would_fail(mill):
    write(mill, {"seeds/s.csv": "big,gap,code\r\n3000000000, ,007\n1,2,8\r\n"})
    assert "'007' loses its leading zeros" in mill.cli("build").stderr
    assert rows(mill, "s") == [(1, 2, 8), (3000000000, None, 7)]


def test_a_seed_loses_single_quotes_where_dbt_duckdb_takes_them_for_its_quotes(mill):
    seeds = {"enclosed": "'',it's\n'it''s',x", "unclosed": "'a','tis", "mixed": "'a',\"b\""}
    write(mill, {f"seeds/{name}.csv": f"p,q\n{text}\n" for name, text in seeds.items()})
    assert mill.cli("build").stderr.count("single quotes enclose values") == 1
    assert rows(mill, "enclosed") == [("it's", "x"), (None, "it's")]
    assert (rows(mill, "unclosed"), rows(mill, "mixed")) == ([("'a'", "'tis")], [("'a'", "b")])


def test_a_model_that_replaces_a_disabled_one_has_its_properties_and_tests(mill):
    entry = "models: [{{name: {}, config: {{alias: {}}}, data_tests: [small]}}]"
    package = {
        "dbt_project.yml": "name: shop",
        "macros/small.sql": "{% test small(model) %} from {{ model }} where id > 5 {% endtest %}",
        **{f"models/{name}.sql": "select 1 as id" for name in "ab"},
        **{f"models/{name}.yml": entry.format(name, f"shop_{name}") for name in "ab"},
    }
    files = {"models/a.sql": "select 2 as id", "models/b.sql": "select 9 as id"}
    files |= {"models/b.yml": "models: [{name: b, config: {alias: own_b}}]"}
    files |= {f"dbt_packages/shop/{path}": text for path, text in package.items()}
    write(mill, files, "models: {shop: {+enabled: false}}")
    mill.build()
    assert (rows(mill, "shop_a"), rows(mill, "own_b")) == ([(2,)], [(9,)])
    mill.write({"models/a.sql": "select 6 as id"})
    assert [test["verdict"] for test in mill.build(exit=1)["a"]["tests"]] == ["failed"]


def test_faulty_models_stop_only_a_run_that_holds_them(mill):
    unit = "{name: u, model: sound, given: [], expect: {rows: [{id: 1}]}}"
    files = {
        "macros/m.sql": "{% macro m() %}{{ execute and exceptions.raise_compiler_error('no') }}{% endmacro %}",
        **{f"models/{name}.sql": "select {{ m() }}" for name in ("raising", "raising_too")},
        "models/inlined.sql": "{{ config(materialized='ephemeral') }} select missing",
        "models/reader.sql": "from {{ ref('inlined') }}",
        **{f"models/{name}.sql": "select 1 as id" for name in ("sound", "tested")},
        "models/p.yml": f"models: [{{name: tested, columns: [{{name: x, tests: [unique]}}]}}]\nunit_tests: [{unit}]",
    }
    write(mill, files)
    advice = shlex.split(mill.cli("build", exit=2).stderr.partition("those models: lakemill build")[2])
    steps = mill.build(*advice)
    assert {name: [test["verdict"] for test in step["tests"]] for name, step in steps.items()} == {"sound": ["passed"]}
    for command in (["test"], ["compile"], ["build", "--env", "trial"]):
        mill.cli(*command, "--select", "sound")
    for model in ("raising", "raising_too", "reader", "tested"):
        assert "has an error" in mill.cli("build", "--select", model, "--exclude", "inlined", exit=2).stderr
    # An error in a model's settings leaves in doubt what a selection means.
    mill.write({"models/raising.sql": "{{ config(tags={'a': 1}) }} select 1"})
    mill.cli("build", "--select", "sound", exit=2)


@pytest.mark.parametrize(
    ("seed", "message"),
    [("Title\na,b\n1,2\n", "line 2 has 2 fields"), ("a\n1\nx\n", "Could not convert"), ('b\n"1\n', "never closes")],
)
def test_a_seed_that_dbt_cannot_read_fails_the_plan(mill, seed, message):
    write(mill, {"seeds/s.csv": seed}, "seeds: {+column_types: {a: int}}")
    assert message in mill.cli("plan", exit=2).stderr


def test_a_final_order_by_orders_the_stored_rows_in_any_project(mill):
    mill.write({"a.sql": f"{TABLE} select range as id from range(400000) order by id desc"})
    mill.build()
    assert mill.query(f"from {mill.schema}.a") == [(each,) for each in reversed(range(400_000))]


@pytest.mark.parametrize("keeps_order", [True, False])
def test_a_profile_can_turn_the_order_of_reads_off(mill, keeps_order):
    files = {"models/a.sql": f"{TABLE} from (select 1 as id order by id)"}
    write(mill, files, target=f"      settings: {{preserve_insertion_order: {keeps_order}}}")
    [step] = mill.json("compile")["steps"]
    assert (step["reads_in_order"], step["stores_in_order"]) == (keeps_order, keeps_order)


def test_errors_of_one_cause_are_grouped(mill):
    files = {f"models/m{each}.sql": f"select {{{{ var('gone') }}}}, {{{{ var('v{each}') }}}}" for each in range(40)}
    write(mill, files | {f"models/e{each}.sql": f"select {{{{ env_var('UNSET_{each}') }}}}" for each in range(40)})
    output = mill.cli("plan", exit=2).stderr
    assert (output.count("'gone' is not set"), "and 36 more" in output) == (1, True)
    assert (output.count("UNSET_"), "and 30 more of this kind" in output) == (10, True)
    assert len(mill.json("plan", exit=2)["errors"]) == 120
