"""What a dbt project may hold that Lakemill lacks: all listed at once, unless it is only cosmetic."""

PROJECT = "name: shop\nprofile: shop\n"


def plan(mill, files, exit):  # noqa: A002
    mill.write({"lakemill.yml": None, **files})
    return mill.cli("plan", exit=exit)


def test_all_that_would_change_rows_is_listed_with_file_and_line(mill):
    files = {
        "dbt_project.yml": PROJECT + "on-run-start: ['set x = 1']\nmodels:\n  shop:\n    +post-hook: call f()\n",
        "profiles.yml": "shop:\n  target: dev\n  outputs:\n    dev:\n      type: duckdb\n"
        "      settings: {search_path: other}\n",
        "snapshots/history.sql": "{% snapshot history %} {{ config(strategy='mine') }} select 1 {% endsnapshot %}",
        "models/c.sql": "{{ config(materialized='materialized_view') }} select 1",
        "models/d.sql": "\n{{ config(materialized='my_own', merge_update_condition='x') }} select 1 as id",
        "models/p.yml": "models:\n  - name: d\n    columns:\n      - name: id\n"
        "        tests:\n          - dbt_utils.at_least_one",
    }
    output = plan(mill, files, exit=2).stderr
    for place, what in [
        *(("dbt_project.yml:3", "`x`"), ("dbt_project.yml:6", "CALL"), ("profiles.yml:6", "search_path")),
        *(("snapshots/history.sql:1", "snapshot"),),
        *(("models/c.sql:1", "materialized_view"), ("models/d.sql:2", "my_own")),
        *(("models/d.sql:2", "merge_update_condition"), ("models/p.yml:5", "dbt_utils.at_least_one")),
    ]:
        assert any(place in line and what in line for line in output.splitlines()), (place, what, output)


def test_what_is_only_cosmetic_or_never_called_passes(mill):
    files = {
        "dbt_project.yml": PROJECT + "on-run-end: []\ndbt-cloud: {project-id: 1}\n"
        "models:\n  +docs: {node_color: red}\n  some_package: {+materialized: custom}\n",
        "macros/m.sql": "{% materialization mine, default %}{% endmaterialization %}"
        "{% macro f() %}{{ dbt_utils.x() }}{% endmacro %}",
        "models/a.sql": "{{ config(tags='x', persist_docs={}, cluster_by='id', my_setting=1, pre_hook=[]) }}"
        "select {{ config.get('my_setting') or 1 }} as id {% if target.type == 'snowflake' %}{{ f() }}{% endif %}",
        "models/off.sql": "{{ config(enabled=false, materialized='external') }} select {{ f() }}",
    }
    assert "error" not in plan(mill, files, exit=0).stderr
