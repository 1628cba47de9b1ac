"""What the plan of a unit test depends on."""

import yaml

from tests.planner.harness import header


def files(given, model="last", **models):
    test = {"name": "t", "model": model, "given": given, "expect": {"rows": [{"id": 1}]}}
    return {"units.yml": yaml.safe_dump({"unit_tests": [test]})} | {f"{name}.sql": sql for name, sql in models.items()}


def test_a_remembered_unit_test_follows_the_types_of_its_inputs_and_leaves_the_steps_hash(harness):
    def step(first, less=()):
        given = [{"input": "ref('first')", "rows": [{"id": 1}]}]
        project = files(given, first=first, last=header("materialized: table", sql="from {{ ref('first') }}"))
        return harness.models({path: text for path, text in project.items() if path not in less})["last"].step

    number, other_number, text = step("select 1 as id"), step("select 2 as id"), step("select 'a' as id")
    assert number.tests[0].hash == other_number.tests[0].hash != text.tests[0].hash
    assert step("select 1 as id", less=["units.yml"]).hash == number.hash


def test_a_chain_past_the_limit_fails_its_test_alone(harness):
    chain = {f"m{number}": f"select id from {{{{ ref('m{number - 1}') }}}}" for number in range(1, 102)}
    models = harness.models(files([], model="m101", m0="select id from raw.absent", **chain))
    assert "a chain of 100 models" in models["m101"].step.tests[0].unit.error
