"""Selection, and what an environment builds."""

import pytest

from lakemill.errors import LakemillError, Reason
from lakemill.v1 import planner_pb2 as api
from tests.planner.harness import header

FILES = {
    "lakemill.yml": "name: shop\nmodels: {staging: {+schema_name: stg}, marts: {+schema_name: marts}}",
    "models/sources.yml": """
sources:
  - name: app
    schema: raw
    tables:
      - {name: orders, tests: {id: [unique]}, freshness: {warn_after: 1 day}}
      - {name: stores, identifier: shops}
""",
    "models/staging/a.sql": header("tags: daily", sql="select id from {{ source('app', 'orders') }}"),
    "models/staging/b.sql": "select id from {{ source('app', 'stores') }}",
    "models/marts/c.sql": header("tags: daily", "tests: {id: [not_null]}", sql="from {{ ref('a') }} union from stg.b"),
    "models/marts/finance/d.sql": header("materialized: table", sql="from {{ ref('c') }}"),
    "models/my e.sql": "from {{ ref('d') }}",
}
SOURCE = "source:raw.orders"


@pytest.fixture(scope="module")
def manifest(harness):
    return harness.manifest(FILES)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        *(("c", "c"), ("+c", "abc"), ("c+", "cde"), ("+c+", "abcde"), ("1+d", "cd"), ("2+d", "abcd"), ("a+1", "ac")),
        *(
            ("staging", "ab"),
            ("staging.*", "ab"),
            ("stg.*", "ab"),
            ("marts", "cd"),
            ("marts.finance", "d"),
            ("finance", "d"),
        ),
        *(
            ("marts.c+", "cde"),
            ("stg.a", "a"),
            ("shop.marts.finance.d", "d"),
            ("shop", "abcde"),
            ("C", "c"),
            ("my e", "e"),
        ),
        *(("tag:daily", "ac"), ("path:models/marts", "cd"), ("./models/staging/", "ab"), ("models/marts/c.sql", "c")),
        *(
            ("source:app.stores+", "bcde"),
            ("source:app+1", "ab"),
            ("source:raw.shops+2", "bc"),
            ("config.materialized:table", "d"),
        ),
        *(
            ("a d", "ad"),
            ("a,d", "ad"),
            ("a, d", "ad"),
            ("tag:daily,marts", "c"),
            ("+d,a+", "acd"),
            ("tag:daily,staging d", "ad"),
        ),
    ],
)
def test_selectors(harness, manifest, selector, expected):
    assert "".join(name[-1] for name in harness.steps(manifest, selector) if name != SOURCE) == expected


@pytest.mark.parametrize(
    ("select", "exclude", "words"),
    [
        (["a stagin"], [], "'staging'"),
        (["a"], ["nope"], "'nope' matches nothing"),
        (["tag:dayly"], [], "'daily'"),
        (["tga:daily"], [], "'tag'"),
        (["a++"], [], "not a selector"),
        (["a,"], [], "not a selector"),
        ([""], [], "empty"),
        (["tag:daily,finance"], [], "matches nothing"),
        (["source:app.stores"], [], "add a +"),
    ],
)
def test_a_selector_that_matches_nothing_is_an_error(harness, manifest, select, exclude, words):
    with pytest.raises(LakemillError, match=words.replace("+", r"\+")) as caught:
        harness.steps(manifest, select, exclude)
    assert caught.value.reason == Reason.BAD_SELECTOR


def test_order_holds_across_models_that_are_left_out(harness, manifest):
    steps = harness.steps(manifest, exclude=["c", "b"])
    assert {name: list(step.after) for name, step in steps.items()} == {
        SOURCE: [],
        "a": [SOURCE],
        "d": ["a"],
        "my e": ["d"],
    }


def test_a_build_checks_the_sources_that_its_models_read(harness, manifest):
    assert list(harness.steps(manifest, "a")) == [SOURCE, "a"]
    assert list(harness.steps(manifest, "a", ["source:*"])) == ["a"]


def test_each_purpose_keeps_only_its_own_work(harness, manifest):
    def work(manifest, purpose):
        steps = harness.steps(manifest, purpose=purpose).values()
        return {
            step.model: (len(step.tests), step.HasField("freshness"))
            for step in steps
            if step.model in (SOURCE, "b", "c")
        }

    assert work(manifest, api.PURPOSE_TEST) == {SOURCE: (1, False), "c": (1, False)}
    assert work(manifest, api.PURPOSE_FRESHNESS) == {SOURCE: (0, True)}
    assert work(manifest, api.PURPOSE_BUILD)[SOURCE] == (1, False)
    strict = harness.manifest(FILES | {"lakemill.yml": FILES["lakemill.yml"] + "\nstop_on_stale_source: true"})
    assert work(strict, api.PURPOSE_BUILD)[SOURCE] == (1, True)


def test_a_models_profile_overrides_the_projects(harness):
    files = {
        "a.sql": "select 1",
        "b.sql": header("compute_profile: large"),
        "c.sql": header("compute_profile: default"),
    }
    steps = harness.steps(harness.manifest(files), compute_profile="small")
    assert [step.compute_profile for step in steps.values()] == ["small", "large", ""]


def in_environment(harness, production, edits, *selection):
    built = {
        f"{output.target.schema}.{output.target.name}": api.Redirect.Built(
            hash=model.step.hash, passed_tests=[test.hash for test in model.step.tests]
        )
        for model in production.models
        for output in model.step.outputs
    }
    return harness.steps(
        harness.manifest(FILES | edits), *selection, redirect=api.Redirect(schema_prefix="dev_", production=built)
    )


def schemas(names):
    return {name.schema for name in names}


def test_an_environment_builds_what_differs_and_all_below_it(harness, manifest):
    assert in_environment(harness, manifest, {"models/staging/b.sql": FILES["models/staging/b.sql"] + " -- why"}) == {}
    steps = in_environment(harness, manifest, {"models/staging/b.sql": "select 5 as id"})
    assert {name: step.outputs[0].target.schema for name, step in steps.items()} == {
        "b": "dev_stg",
        "c": "dev_marts",
        "d": "dev_marts",
        "my e": "dev_main",
    }
    assert schemas(steps["c"].inputs) == {"stg", "dev_stg"}
    assert schemas([*steps["c"].tests[0].inputs, steps["c"].tests[0].scan.table]) == {"dev_marts"}
    assert steps["d"].hash == harness.steps(manifest)["d"].hash != steps["d"].placed_hash != ""


def test_a_new_test_moves_its_model(harness, manifest):
    edit = {"tests/t.sql": "from {{ ref('d') }} where id < 0"}
    assert list(in_environment(harness, manifest, edit)) == ["d", "my e"]


def test_a_selection_in_an_environment_takes_the_changed_ancestors_along(harness, manifest):
    edit = {"models/staging/b.sql": "select 5 as id"}
    assert list(in_environment(harness, manifest, edit, "d")) == ["b", "c", "d"]
    with pytest.raises(LakemillError, match="b is excluded"):
        in_environment(harness, manifest, edit, "d", ["b"])


def test_testing_a_model_runs_its_tests_that_gate_a_later_one(harness):
    manifest = harness.manifest(FILES | {"tests/both.sql": "select 1 from {{ ref('b') }}, {{ ref('c') }}"})
    steps = harness.steps(manifest, "b", purpose=api.PURPOSE_TEST)
    assert {name: [test.name for test in step.tests] for name, step in steps.items()} == {"c": ["both"]}
