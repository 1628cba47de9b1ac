"""What public dbt-duckdb applications turned out to need, with the outcome that it has under dbt."""

import json

from tests.dbt.test_idioms import rows, write

CALLS = {
    "not_null": ("test_not_null(ref('a'), 'n')", [(None,), (None,)]),
    "unique": ("dbt.default__test_unique(ref('a'), column_name='n')", [(1, 2)]),
    "accepted": ("dbt.test_accepted_values(ref('a'), 'n', [1], quote=false)", [(2, 1)]),
    "related": ("adapter.dispatch('test_relationships', 'dbt')(ref('a'), 'n', ref('a'), 'n + 1')", [(1,), (1,)]),
}


def test_dbts_own_macros_can_be_called_and_results_name_a_snapshot_as_one(mill, tmp_path):
    files = {f"models/{name}.sql": f"{{{{ {call} }}}}" for name, (call, _) in CALLS.items()}
    files["models/a.sql"] = "from (values (1), (1), (2), (null), (null)) t(n)"
    files["models/b.sql"] = """{{ drop_relation_if_exists(none) }}
        select '{{ make_backup_relation(this, 'view').identifier }} {{ generate_database_name('x') }}' as names"""
    files["snapshots/s.sql"] = """{% snapshot s %}{{ config(unique_key='id', strategy='check', check_cols='all') }}
        select 1 as id {% endsnapshot %}"""
    write(mill, files, "on-run-start: '{{ register_upstream_external_models() }}'")
    mill.cli("build", "--run-results", tmp_path / "results.json")
    assert {name: rows(mill, f'"{name}"') for name in CALLS} == {name: found for name, (_, found) in CALLS.items()}
    assert rows(mill, "b") == [("b__dbt_backup x",)]
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert f"snapshot.{mill.name}.s" in {each["unique_id"] for each in results}


def test_what_dbt_passes_over_stops_no_build(mill):
    tests = "[{unique: {config: {owner: me}}}, positive, {relationships: {to: ref('gone'), field: id}}]"
    files = {
        "models/a.sql": "{{ config(materialized='table', database='LAKE') }} select 1 as id",
        "models/a.yml": f"models: [{{name: a, columns: [{{name: id, tests: {tests}}}]}}]",
        "models/later.sql": "\n",
        "tests/later_too.sql": "",
        "tests/stale.sql": "from {{ ref('gone') }}",
        "macros/m.sql": "{% test positive(model, column_name) %}from {{ model }} where id < 0{% endtest %}",
    }
    project = "models: {+materialized: materialized_view}\ndata_tests: {+team: sales}"
    write(mill, files, project, "      settings: {max_expression_depth: 5000}")
    built = mill.cli("build")
    assert rows(mill, "a") == [(1,)]
    assert "tests: 2 passed" in built.stdout + built.stderr
    assert "tests/stale.sql:1: the test is left out: there is no model named 'gone'" in built.stderr


def test_a_merge_without_a_key_appends(mill):
    sql = """{{ config(incremental_strategy='merge') }}{{ config.set('materialized', 'incremental') }}
        {% if is_incremental() %} select 2 as id {% else %} select 1 as id {% endif %}"""
    write(mill, {"models/a.sql": sql})
    mill.build()
    mill.cli("build", "--force")
    assert rows(mill, "a") == [(1,), (2,)]


def test_macros_leave_values_in_the_context_of_one_template(mill):
    macro = "{% macro count() %}{% do context.update({'n': context.get('n', 0) + 1}) %}{{ context.n }}{% endmacro %}"
    sql = "select {{ count() }} as first, {{ context['count']() }} as second"
    write(mill, {"macros/m.sql": macro, "models/a.sql": sql, "models/b.sql": sql})
    mill.build()
    assert rows(mill, "a") == rows(mill, "b") == [(1, 2)]


def test_the_graph_has_what_a_package_that_audits_a_project_reads(mill):
    source = """sources:
      - {name: raw, description: Feeds, loader: ftp, loaded_at_field: at, tables: [{name: t, meta: {owner: me}}]}
      - {name: slow, freshness: {error_after: {count: 2, period: day}}, external_location: t.csv, tables: [{name: t}]}
    """
    model = "models: [{name: a, columns: [{name: id, constraints: [{type: not_null}], tests: [unique]}]}]"
    sql = """{% if execute %}
        {% set test = graph.nodes.values() | selectattr('resource_type', '==', 'test') | first %}
        {% set a, (raw, slow) = graph.nodes[test.attached_node], graph.sources.values() %}
        select {{ test.config.enabled }} as on, '{{ test.depends_on.macros[0] }} {{ a.time_spine }}' as macro,
            '{{ a.columns.id.constraints[0].type }} {{ a.contract.enforced }}' as a,
            '{{ raw.source_description }} {{ raw.loader }} {{ raw.loaded_at_field }} {{ raw.meta.owner }}' as raw,
            '{{ slow.config.freshness.warn_after.count }} {{ slow.freshness.error_after.count }}' as slow
        {% endif %}"""
    write(mill, {"models/a.sql": "select 1 as id", "models/a.yml": model, "models/s.yml": source, "models/b.sql": sql})
    mill.build()
    assert rows(mill, "b") == [(True, "macro.dbt.test_unique None", "not_null False", "Feeds ftp at me", "None 2")]


def test_the_rest_is_built_beside_a_materialization_that_lakemill_lacks(mill):
    files = {f"models/{name}.sql": f"{{{{ config(materialized='{name}') }}}} select 1" for name in ("dynamic", "heap")}
    files["models/a.sql"] = """{{ config(depends_on=[ref('z')], env='prod') }}
        select id, {{ [] | is_list }} as listed, typeof({{ snapshot_get_time() }}) as kind
        from {{ target.database }}.{{ target.schema }}.z"""
    write(mill, files | {"models/z.sql": "select 1 as id"}, target="      path: ':memory:'")
    assert "--exclude 'dynamic+ heap+'" in mill.cli("build", exit=2).stderr
    mill.build("--exclude", "dynamic+ heap+")
    assert rows(mill, "a") == [(1, True, "TIMESTAMP")]
    mill.write({"models/a.sql": "from memory.main.duckdb_databases"})
    assert "duckdb_databases is not allowed" in mill.cli("plan", exit=2).stderr
