"""Unit tests in a plain project, from the plan to the reports."""

import json
from xml.etree import ElementTree as Xml

import yaml

TABLE = "-- @model:\n--   materialized: table\n"


def case(name, given, expect, model="totals", **more):
    inputs = [{"input": key, **(rows if isinstance(rows, dict) else {"rows": rows})} for key, rows in given.items()]
    expect = expect if isinstance(expect, dict) else {"rows": expect}
    return {"name": name, "model": model, "given": inputs, "expect": expect, **more}


def write_tests(mill, *tests):
    mill.write({"models/units.yml": yaml.safe_dump({"unit_tests": list(tests)}, sort_keys=False)})


def shop(mill, doubled="n * 2"):
    mill.write(
        {
            "seeds/sales.csv": "shop,n\na,1\n",
            "models/doubled.sql": f"select shop, {doubled} as n from {{{{ ref('sales') }}}}",
            "models/totals.sql": f"{TABLE}--   tests: {{shop: [unique]}}\n"
            "select shop, sum(n) as n from {{ ref('doubled') }} group by shop",
            "models/report.sql": "from {{ ref('totals') }}",
        }
    )


CHAIN = case("chain", {"ref('sales')": [{"shop": "x", "n": 1}, {"shop": "x", "n": 2}]}, [{"shop": "x", "n": 6}])
DIRECT = case("direct", {"ref('doubled')": [{"n": 4}]}, [{"shop": None, "n": 4}], config={"tags": ["quick"]})


def ran(step):
    return {test["name"]: test["verdict"] for test in step["tests"]}


def results(mill, *options, exit=0):  # noqa: A002
    steps = mill.json("test", *options, exit=exit)["run"]["steps"]
    return {test["name"]: test for step in steps for test in step["tests"]}


def test_a_unit_test_rebuilds_nothing_stops_its_model_and_is_skipped_until_its_logic_changes(mill):
    shop(mill)
    mill.build()
    write_tests(mill, CHAIN, DIRECT)
    totals = mill.build()["totals"]
    assert (totals["state"], ran(totals)) == ("unchanged", {"chain": "passed", "direct": "passed"})

    mill.write({"seeds/sales.csv": "shop,n\na,5\n"})
    totals = mill.build()["totals"]
    assert (totals["state"], ran(totals)) == ("built", {"unique_totals_shop": "passed"})

    shop(mill, doubled="n * 3")
    steps = mill.build(exit=1)
    assert (ran(steps["totals"]), steps["report"]["state"]) == ({"chain": "failed"}, "skipped")
    assert list(map(json.loads, steps["totals"]["tests"][0]["samples"])) == [
        {"diff": "missing", "shop": "x", "n": 6},
        {"diff": "unexpected", "shop": "x", "n": 9},
    ]
    assert mill.query(f"select n from {mill.schema}.totals") == [(10,)]
    assert ran(mill.build("--exclude", "chain")["totals"]) == {"unique_totals_shop": "passed"}
    assert ran(mill.build(exit=1)["totals"]) == {"chain": "failed"}


def test_selectors_pick_tests_and_an_unbuilt_model_fails_only_for_its_data_tests(mill):
    shop(mill)
    write_tests(mill, CHAIN, DIRECT)
    for options, names in {
        "--select test_type:unit": {"chain", "direct"},
        "--select totals,test_type:unit --exclude tag:quick": {"chain"},
        "--select direct": {"direct"},
        "--exclude test_type:data": {"chain", "direct"},
    }.items():
        assert set(results(mill, *options.split())) == names, options
    (step,) = mill.json("test", exit=1)["run"]["steps"]
    assert (ran(step), "has not been built" in step["error"]) == ({"chain": "passed", "direct": "passed"}, True)
    assert "matches nothing" in mill.cli("test", "--select", "test_name:chian", exit=2).stderr


def test_a_failure_shows_in_an_environment_and_in_each_report_of_ci(mill):
    shop(mill)
    write_tests(mill, CHAIN)
    mill.build()
    shop(mill, doubled="n * 3")
    assert ran(mill.build("--env", "dev", exit=1)["totals"]) == {"chain": "failed"}
    printed = mill.cli("ci", "--junit", "junit.xml", "--run-results", "results.json", exit=1).stdout
    assert "failed: chain: 2 differing rows" in printed
    assert "unexpected" in Xml.parse(mill.dir / "junit.xml").find(".//testcase[@name='chain']/failure").text
    listed = {
        each["unique_id"]: each["status"] for each in json.loads((mill.dir / "results.json").read_text())["results"]
    }
    assert listed[f"unit_test.{mill.name}.totals.chain"] == "fail"


def test_rows_compare_as_multisets_and_values_stay_values(mill):
    typed = (
        "select 1 as n, 'a' as \"it's\", 1.25 as price, current_date as day, [1] as list, {'k': map {'a': 1}} as deep"
    )
    files = {
        "typed": typed,
        "totals": "from {{ ref('typed') }}",
        "unloaded": "select id + 1 as id, year(day) as year from nowhere.events",
        "diff": "with recursive r(diff) as (select n from {{ ref('inlined') }} union all select diff + 1 from r "
        "where diff < 2) from r -- the end",
        "inlined": "{{ config(materialized='ephemeral') }} from {{ ref('typed') }}",
        "turned": TABLE + "pivot {{ ref('typed') }} on \"it's\" using sum(n) group by price",
    }
    mill.write({f"models/{name}.sql": sql for name, sql in files.items()})
    mill.write({"tests/fixtures/odd.csv": 'N,"it\'s"\n1,"\'), (2, \'{{ x }}\\"\n2,\n'})
    odd = [{"n": 1, "it's": "'), (2, '{{ '{{' }} x }}\\"}, {"n": 2}]
    nested = [{"list": [1, None], "deep": {"k": {"b": 2}}}]
    events = {"source('nowhere', 'events')": {"format": "csv", "rows": "id,day\n1,2020-01-02"}}

    def on_typed(name, given, expect, **more):
        return case(name, {"ref('typed')": given}, expect, **more)

    write_tests(
        mill,
        on_typed("text", {"fixture": "odd"}, odd),
        on_typed("nested", nested, nested),
        on_typed("empty", [], []),
        on_typed(
            "query", {"format": "sql", "rows": "select 3 as n"}, {"format": "sql", "rows": "select null as price"}
        ),
        on_typed("pivot", [{"n": 1, "it's": "p"}, {"n": 2, "it's": "q"}], [{"p": 1, "q": 2}], model="turned"),
        on_typed("recursive", [{"n": True}], [{"diff": 2}, {"diff": 1}], model="diff"),
        on_typed("ephemeral", [{"n": 3}], [{"n": 3}], model="inlined"),
        case("guessed", events, [{"id": 2, "year": 2020}], model="unloaded"),
        case("ungiven", {}, [], model="unloaded"),
        on_typed("twice", [{"n": 1}] * 3, [{"n": 1}]),
        on_typed("none_expected", [{"n": 1}], []),
        on_typed("rounded", [{"n": 2}], [{"n": 1.5}]),
        on_typed("cut", [{"day": "2020-01-01"}], [{"day": "2020-01-01 10:00:00"}]),
        on_typed("no_number", [{"n": "many"}], [{"n": None}]),
    )
    found = results(mill, exit=1)
    passed = {name for name, test in found.items() if test["verdict"] == "passed"}
    assert passed == {"text", "nested", "empty", "query", "pivot", "recursive", "ephemeral", "guessed"}
    assert json.loads(found["twice"]["samples"][0]) == {"diff": "unexpected x2", "n": 1}
    assert found["none_expected"]["failing_rows"] == 1
    errors = {"ungiven": "no rows are given for nowhere.events", "rounded": "'1.5' does not fit", "cut": "is DATE"}
    for name, text in (errors | {"no_number": "'many'"}).items():
        assert text in found[name]["error"]


def test_a_unit_test_may_call_a_hooks_macro_but_not_one_that_reads_a_table(mill):
    shop(mill, doubled="twice(n)")
    write_tests(mill, CHAIN)
    project = (mill.dir / "lakemill.yml").read_text()
    for body, verdict in (("n * 2", "passed"), (f"n * (select 2 from {mill.schema}.sales)", "failed")):
        mill.write({"lakemill.yml": f"{project}on-run-start: ['create or replace macro twice(n) as {body}']"})
        chain = results(mill, "--select", "chain", exit=None)["chain"]
        assert chain["verdict"] == verdict
    assert "a hook's SQL macro reads it" in chain["error"]


def test_an_entry_that_cannot_be_read_fails_the_plan(mill):
    shop(mill)
    faults = {
        "no model named 'totls'": CHAIN | {"model": "totls"},
        "has no field `expects`": CHAIN | {"expects": {}},
        "`input` must name a table": case("a", {"sales": []}, []),
        "no fixture named 'absent'": case("b", {}, {"fixture": "absent"}),
        "more cells than the header": case("c", {}, {"format": "csv", "rows": "n\n1,2"}),
        "not in the format dict": case("d", {}, {"rows": "n\n1"}),
        "two tests named 'direct'": DIRECT,
    }
    write_tests(mill, *json.loads(json.dumps([DIRECT, *faults.values()])))
    done = mill.cli("plan", exit=2)
    assert [text for text in faults if text not in done.stdout + done.stderr] == []


def test_a_snapshot_can_be_given_rows_but_cannot_run_in_a_chain(mill):
    shop(mill)
    config = "{{ config(materialized='snapshot', strategy='check', unique_key='shop', check_cols='all') }}"
    current = "select n from {{ ref('history') }} where dbt_valid_to is null"
    mill.write({"models/history.sql": config + " from {{ ref('sales') }}", "models/current.sql": current})
    versions = {"ref('history')": [{"n": 1, "dbt_valid_to": "2020-01-01"}, {"n": 2}]}
    write_tests(mill, case("given", versions, [{"n": 2}], model="current"), case("chain", {}, [], model="current"))
    found = results(mill, "--select", "test_type:unit", exit=1)
    assert (found["given"]["verdict"], "no rows are given for history" in found["chain"]["error"]) == ("passed", True)
