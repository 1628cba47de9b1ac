"""Unit tests in dbt projects: the fixtures of `dbt-tests-adapter`, and what else dbt lets a test say."""

import pytest
import yaml

from tests.dbt import adapter_fixtures
from tests.dbt.test_idioms import write

CASING = "unit_testing.test_case_insensitivity:BaseUnitTestCaseInsensivity"
RESERVED = "unit_testing.test_quoted_reserved_word_column_names:BaseUnitTestQuotedReservedWordColumnNames"
LONG_TEXT = "unit_testing.test_types:BaseUnitTestingVarcharFixtureNoTruncation"
INVALID = "unit_testing.test_invalid_input:BaseUnitTestInvalidInput"
TYPES = "unit_testing.test_types:BaseUnitTestingTypes"


@pytest.fixture(scope="module")
def cases():
    return adapter_fixtures.load(CASING, RESERVED, LONG_TEXT, INVALID, TYPES, fixtures=("data_types",))


def results(mill, *options, exit=0):  # noqa: A002
    return {
        test["name"]: test for step in mill.json("test", *options, exit=exit)["run"]["steps"] for test in step["tests"]
    }


def verdicts(mill, *options):
    return {name: test["verdict"] for name, test in results(mill, *options).items()}


@pytest.mark.parametrize("name", [CASING, RESERVED, LONG_TEXT])
def test_an_adapter_fixture_passes_with_nothing_built(mill, cases, name):
    cases[name].install(mill)
    assert verdicts(mill) == {"test_my_model": "passed"}


def test_each_of_the_adapters_types_passes(mill, cases):
    case = cases[TYPES]
    case.install(mill)
    for sql_value, yaml_value in case.fixtures["data_types"]:
        upstream = case.constants["my_upstream_model_sql"].format(sql_value=sql_value)
        tests = case.constants["test_my_model_yml"].format(yaml_value=yaml_value)
        mill.write({"models/my_upstream_model.sql": upstream, "models/schema.yml": tests})
        assert verdicts(mill, "--select", "my_model") == {"test_my_model": "passed"}, sql_value


def test_the_adapters_invalid_columns_fail_their_own_tests_alone(mill, cases):
    cases[INVALID].install(mill)
    assert [step["state"] for step in mill.build("--exclude", "test_type:unit").values()] == ["built", "built"]
    for part, owner in (("input", "my_upstream_model"), ("expect", "my_model")):
        (test,) = results(mill, "--select", f"test_name:test_invalid_{part}_column_name", exit=1).values()
        assert f"{owner} has no column 'invalid_column_name'" in test["error"]


def test_overrides_this_files_seeds_and_versions_mean_what_they_do_in_dbt(mill):
    def case(name, model, given, expect, **more):
        return {"name": name, "model": model, "given": given, "expect": {"rows": expect}, **more}

    events = {"input": "source('app', 'events')", "rows": [{"id": 1}, {"id": 2}]}
    this = {"input": "this", "format": "sql", "fixture": "so_far"}
    macros = {"dbt.current_timestamp": "date '2020-02-03'", "region": "'south'", "newest": 9}
    overrides = {"macros": macros, "vars": {"rate": 3}, "env_vars": {"UNIT_SITE": "b"}}
    tests = [
        case("first", "log", [events], [{"id": 1}, {"id": 2}], overrides={"macros": {"is_incremental": False}}),
        case("later", "log", [events, this], [{"id": 2}], overrides={"macros": {"is_incremental": True}}),
        case("set", "set", [], [{"day": "2020-02-03", "r": "south", "n": 9, "v": 3, "e": "b"}], overrides=overrides),
        case("seeded", "named", [{"input": "ref('codes')"}], [{"code": "A", "since": "2021-05-06"}]),
        case("second", "fee", [], [{"fee": 2}], versions={"exclude": [1]}),
        case("off", "log", [], [{"id": 5}], config={"enabled": False}),
    ]
    source = {"name": "app", "meta": {"external_location": "absent/{name}.csv"}, "tables": [{"name": "events"}]}
    properties = {"sources": [source], "models": [{"name": "fee", "versions": [{"v": 1}, {"v": 2}]}]}
    files = {
        "models/properties.yml": yaml.safe_dump(properties | {"unit_tests": tests}),
        "models/log.sql": "{{ config(materialized='incremental') }} select id from {{ source('app', 'events') }}"
        "{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}",
        "models/set.sql": "select {{ current_timestamp() }} as day, {{ region() }} as r, {{ newest() }} as n, "
        "{{ var('rate', 1) }} as v, '{{ env_var('UNIT_SITE', 'a') }}' as e",
        "models/named.sql": "select {{ adapter.get_columns_in_relation(ref('codes')) | map(attribute='name') "
        "| join(', ') }} from {{ ref('codes') }}",
        "models/fee_v1.sql": "select 1 as fee",
        "models/fee_v2.sql": "select 2 as fee",
        "macros/all.sql": "{% macro region() %}'north'{% endmacro %}"
        "{% macro newest() %}{{ run_query('select 1')[0][0] if execute }}{% endmacro %}",
        "seeds/codes.csv": "code,since\nA,2021-05-06\n",
        "checks/fixtures/so_far.sql": "select 1 as id",
    }
    write(mill, files, project="test-paths: [checks]")
    assert verdicts(mill) == dict.fromkeys(("first", "later", "set", "seeded", "second"), "passed")
    mill.write({"dbt_project.yml": (mill.dir / "dbt_project.yml").read_text() + "\nunit_tests: {+enabled: false}"})
    assert verdicts(mill) == {}
