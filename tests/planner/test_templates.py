"""Jinja, checked by running the SQL that comes out."""

import duckdb
import pytest

from lakemill_planner import limits
from lakemill_planner.render import sandbox
from tests.planner.harness import Said

MACROS = """
{% macro twice(x) -%} 2 * {{ x }} {%- endmacro %}
{% macro _countdown(n) %}{{ return([n] + _countdown(n - 1) if n else []) }}{% endmacro %}
{% macro where_am_i() %}'{{ this.schema }}/{{ this.name }}'{% endmacro %}
{% macro never_called() %}{{ some_package.thing() }} {% bad tag %}{% endmacro %}
{% macro broken() %}
{{ 1 / 0 }}
{% endmacro %}
"""


def value_of(harness, expression, **source):
    files = {"m.sql": f"select {expression}\n as value", "macros/all.sql": MACROS, "lakemill.yml": "vars: {n: 2, s: x}"}
    return duckdb.sql(harness.models(files, **source)["m"].step.sql).fetchone()[0]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'{%x' like '{%'", True),
        ("'{{1,2},{3,4}}'", "{{1,2},{3,4}}"),
        ("'{{a,b}}' || '{{1}}' || '{#' || '{{\"a\"}}' || '%}'", '{{a,b}}{{1}}{#{{"a"}}%}'),
        ("$${% {{1,2}}$$", "{% {{1,2}}"),
        ("'it''s' || '{{ var('s') }}' || '{{var(\"s\")}}'", "it'sxx"),
        ("'{% if true %}a{% else %}b{% endif %}' || ';'", "a;"),
        ("{'a': {'b': 1}}.a.b", 1),
        ("'{% raw %}{{ kept }}{% endraw %}'", "{{ kept }}"),
        ("1 {# it's gone #} + {{ var('n') }} -- {{ not_rendered() }}", 3),
        ("{% for n in _countdown(3) %}{{ twice(n) }}{{ ' + ' if not loop.last }}{% endfor %}", 12),
        (
            "{% set l = [] %}{% for n in range(9) %}{% if n > 2 %}{% break %}{% endif %}"
            "{% do l.append(n) %}{% endfor %}{{ l }}",
            [0, 1, 2],
        ),
        ("{{ where_am_i() }}", "main/m"),
        ("{% filter upper %}'a'{% endfilter %} {% set x | trim %} || 'b' {% endset %}{{ x }}", "Ab"),
        ("{{ var('absent', 7) }} {% if never_set %} + 1 {% endif %}", 7),
    ],
)
def test_templates_render_and_braces_that_are_sql_stay_sql(harness, expression, expected):
    assert value_of(harness, expression) == expected


def test_a_variable_from_the_command_line_is_yaml_and_wins(harness):
    assert value_of(harness, "{{ var('n') | sum }} || '{{ var('s') }}'", vars={"n": "[1, 2]", "s": "007"}) == "3007"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select\n{{ var('missing') }}", Said("unknown_var", "m.sql", 2)),
        ("select\n\n{{ twise(1) }}", Said("undefined_name", "m.sql", 3)),
        ("select\n'{{ name }}'", Said("undefined_name", "m.sql", 2)),
        ("select 1\n{% if %}", Said("bad_template", "m.sql", 2)),
        ("select {{ broken() }}", Said("bad_template", "macros/all.sql", 7)),
        ("select {{ exceptions.raise_compiler_error('no') }}", Said("raised", "m.sql", 1)),
        (
            "{% for n in [1, 2, 3] %}\nselect {{ n }} union all\n{% endfor %}\nselect nope",
            Said("does_not_bind", "m.sql", 4),
        ),
        (
            "select\n{% for n in [1, 2] %}\n  id + {{ n }} as a{{ n }},\n"
            "  nope * {{ n }} as b{{ n }},\n{% endfor %}\nfrom raw.shops",
            Said("does_not_bind", "m.sql", 4),
        ),
        ("{{ config(\nmaterialized='table'\n) }}\nselect 'é',\nfrom from", Said("syntax_error", "m.sql", 5)),
    ],
)
def test_a_fault_is_placed_in_the_text_that_the_user_wrote(harness, sql, expected):
    assert harness.errors({"m.sql": sql, "macros/all.sql": MACROS}) == [expected]


def test_the_planner_names_the_environment_variables_that_it_needs_in_one_round(harness):
    files = {
        "a.sql": "select {{ env_var('A') }}, '{{ env_var('B', 'b') }}' -- {{ env_var('IN_COMMENT') }}",
        "b.sql": "select {{ env_var('C') | int + 1 }}",
        "lakemill.yml": "default_schema: \"{{ env_var('SCHEMA', 'dev') }}\"",
    }
    assert harness.plan(files).wanted_env == ["A", "B", "C", "SCHEMA"]
    manifest = harness.manifest(files, env={"A": "1", "C": "2"}, unset_env=["B", "SCHEMA"])
    assert (manifest.wanted_env, manifest.default_schema) == ([], "dev")
    assert [duckdb.sql(model.step.sql).fetchone() for model in manifest.models] == [(1, "b"), (3,)]
    assert harness.errors(files, env={"A": "1"}, unset_env=["B", "C", "SCHEMA"]) == [
        Said("unknown_env_var", "b.sql", 1)
    ]


def test_a_secret_is_neither_asked_for_nor_rendered(harness):
    manifest = harness.plan(
        {"m.sql": "select '{{ env_var('DBT_ENV_SECRET_KEY') }}'"}, env={"DBT_ENV_SECRET_KEY": "hunter2"}
    )
    assert ([each.code for each in manifest.diagnostics], manifest.wanted_env) == (["secret_in_sql"], [])
    assert b"hunter2" not in manifest.SerializeToString()


@pytest.mark.parametrize(
    "template",
    [
        "{{ ref.__self__.project }}",
        "{{ ''.__class__.__mro__ }}",
        "{{ config._renderer }}",
        "{{ cycler.__init__.__globals__ }}",
        "{% include '/etc/hostname' %}",
        "{{ modules.re.sys }}",
    ],
)
def test_a_template_reaches_nothing_of_the_planner(harness, template):
    assert [each.code for each in harness.errors({"m.sql": f"select 1 {template}"})] == ["bad_template"]


@pytest.mark.parametrize(
    "template",
    [
        "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{{ 'x' * 10 ** 10 }}",
        "{{ 9 ** 999999999 }}",
        "{{ 'x'.ljust(10000000000) }}",
        "{% set n = namespace(s='x') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% for a in range(99999) %}{{ 'x' * 1000 }}{% endfor %}",
    ],
)
def test_a_template_past_a_limit_is_refused(harness, monkeypatch, template):
    monkeypatch.setattr(limits, "TEMPLATE_SECONDS", 0.3)
    assert harness.errors({"m.sql": f"select 1 {template}"}) == [Said("limit_exceeded", "m.sql", 1)]


def test_macros_that_call_each_other_for_ever_are_refused(harness):
    [error] = harness.errors({"m.sql": "select {{ f() }}", "macros/f.sql": "{% macro f() %}{{ f() }}{% endmacro %}"})
    assert "without end" in error.text


def test_a_project_may_wrap_ref_in_a_macro_of_its_own(harness):
    macro = "{% macro ref(name) %}(select id + 1 as more from {{ builtins.ref(name) }}){% endmacro %}"
    model = harness.models({"a.sql": "select 1 as id", "m.sql": "from {{ ref('a') }}", "macros/ref.sql": macro})["m"]
    assert (model.columns[0].name, model.parents[0].parent) == ("more", "a")


@pytest.mark.parametrize(
    "files",
    [
        {"m.sql": "select '{{ target.name }}'"},
        {"m.sql": "select '{{ at() }}'", "macros/at.sql": "{% macro at() %}{{ target.target_name }}{% endmacro %}"},
        {"m.sql": "select '{{ var('at') }}'", "lakemill.yml": "vars: {at: '{{ target.name }}'}"},
        {"m.sql": "{{ config(schema=target.name) }} select '{{ this.schema }}'"},
        {"m.sql": "select '{{ this.schema }}'", "lakemill.yml": "models: {+schema: '{{ target.name }}'}"},
        {"m.sql": "select '{{ this.schema }}'", "m.yml": "models: [{name: m, config: {schema: '{{ target.name }}'}}]"},
    ],
)
def test_the_target_is_named_for_the_environment_whatever_was_planned_before(harness, files):
    for environment in ("", "dev", "", "ci", "dev"):
        step = harness.models(files, environment=environment)["m"].step
        assert duckdb.sql(step.sql).fetchone() == (environment or "prod",)


def test_a_dbt_project_keeps_its_own_target_in_an_environment(harness):
    files = {"dbt_project.yml": "name: p\nprofile: p", "models/m.sql": "select '{{ target.name }}'"}
    files["profiles.yml"] = "p: {target: dev, outputs: {dev: {type: duckdb}}}"
    assert duckdb.sql(harness.models(files, environment="ci")["m"].step.sql).fetchone() == ("dev",)


def test_a_plan_for_an_environment_renders_only_what_reads_the_target_and_evicts_nothing(harness, monkeypatch):
    files = {"reads.sql": "select '{{ target.name }}' as name", "other.sql": "select {{ 1 + 1 }} as two"}
    harness.manifest(files)
    rendered, run = [], sandbox.run
    monkeypatch.setattr(sandbox, "run", lambda *args, **options: rendered.append(args[1]) or run(*args, **options))
    for environment in ("dev", "", "dev"):
        harness.manifest(files, environment=environment)
    assert rendered == ["reads.sql"]
