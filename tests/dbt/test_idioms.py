"""What dbt projects commonly do, with the outcome that it has under dbt."""


def write(mill, files, project="", target=""):
    profile = f"p:\n  target: dev\n  outputs:\n    dev:\n      type: duckdb\n      schema: {mill.schema}\n{target}"
    root = {"dbt_project.yml": f"name: {mill.name}\nprofile: p\n{project}", "profiles.yml": profile}
    mill.write({"lakemill.yml": None, **root, **files})


def rows(mill, model):
    return mill.query(f"from {mill.schema}.{model} order by all")


def test_a_table_has_its_columns_in_the_order_of_its_contract(mill):
    columns = "[{name: low, data_type: int}, {name: high, data_type: int}]"
    contract = f"models:\n  - name: a\n    config: {{contract: {{enforced: true}}}}\n    columns: {columns}"
    files = {"models/a.sql": "select 9 as high, 1 as low -- last", "models/a.yml": contract}
    write(mill, files, "models: {+materialized: table}")
    mill.build()
    assert rows(mill, "a") == [(1, 9)]

    for sql, column in [("select 9 as high, 1 as low, 2 as extra", "extra"), ("select 9 as high", "low")]:
        mill.write({"models/a.sql": sql})
        assert column in mill.cli("plan", exit=2).stderr


def test_a_folder_of_seeds_shares_one_list_of_types(mill):
    files = {"seeds/a.csv": "code,n\n1,2\n", "seeds/b.csv": "codes\n3\n"}
    write(mill, files, "seeds: {+column_types: {code: text}}")
    assert "did you mean 'codes'" in mill.cli("build").stderr
    assert (rows(mill, "a"), rows(mill, "b")) == ([("1", 2)], [(3,)])


def test_a_template_reads_its_settings_as_they_were_written(mill):
    sql = """{{ config(materialized='incremental', unique_key='id', incremental_strategy='delete+insert') }}
        select 1 as id, {{ config.get('unique_key') }} + 1 as next, '{{ model.config.incremental_strategy }}' as how,
            '{{ model['name'] }}{{ model.config.meta.get('mark', '!') }}' as called"""
    alias = "{% macro generate_alias_name(custom, node) %}{{ node.name }}{{ node.version or '' }}{% endmacro %}"
    write(mill, {"models/a.sql": sql, "macros/alias.sql": alias})
    mill.build()
    assert rows(mill, "a") == [(1, 2, "delete+insert", "a!")]


def test_what_a_template_cannot_know_is_refused_and_not_left_blank(mill):
    write(mill, {"models/a.sql": "select '{{ model.checksum }}'"})
    output = mill.cli("plan", exit=2).stderr
    assert "a.sql:1: `model.checksum`" in output


def test_a_template_cannot_reach_the_planner_through_model(mill):
    write(mill, {"models/a.sql": "select '{{ model.get('_renderer').project.folder }}'"})
    mill.cli("plan", exit=2)


def test_what_changes_how_dbt_itself_builds_is_refused(mill):
    target = "      config_options: {search_path: raw, allow_unsigned_extensions: true}\n"
    macro = "\n{% macro duckdb__get_delete_insert_merge_sql() %}{% endmacro %}"
    files = {"models/a.sql": "select 1 as id", "macros/m.sql": macro}
    write(mill, files, target=target + "      settings: {TimeZone: Etc/UTC}")
    output = mill.cli("plan", exit=2).stderr
    assert "profiles.yml:7: the DuckDB setting `search_path`" in output
    assert "macros/m.sql:2: replacing" in output
    assert "2 errors" in output


def test_a_setting_that_dbt_passes_over_moves_no_table(mill):
    files = {
        "models/env/a.sql": "{{ config(name='x', table_name='y') }} select '{{ config.get('table_name') }}' as id",
        "models/a.yml": "models:\n  - name: a\n    alias: z\n    owner: {team: ops}",
    }
    write(mill, files, f"models:\n  {mill.name}:\n    env: {{+layer: gold, +materialized: table}}")
    assert "a.yml:3: `alias` has no effect" in mill.cli("build").stderr
    listing = f"select table_name, table_type from information_schema.tables where table_schema = '{mill.schema}'"
    assert (mill.query(listing), rows(mill, "a")) == ([("a", "BASE TABLE")], [("y",)])


def test_less_common_parts_of_the_template_context_work(mill):
    files = {
        "models/a.sql": "select {{ var.has_var('absent') }} as a, {{ fromjson('{', 2) }} as b,"
        "'{{ modules.re.sub('x', 'y', 'x', flags=modules.re.MULTILINE) }}' as c",
        "models/a.yml": "models:\n  - name: a\n    tests: [{unique: {column_name: b, config: {docs: {show: false}}}}]",
    }
    write(mill, files, """models: {+schema: "{{ 'live' if target.name == 'prod' else none }}"}""")
    mill.build()
    assert rows(mill, "a") == [(False, 2, "y")]


def test_whole_rows_are_replaced_unless_the_model_asks_for_a_merge(mill):
    sql = """{{{{ config(materialized='incremental', unique_key='id', merge_update_columns=['x'], {}) }}}}
        select 1 as id, {{{{ is_incremental() }}}} as x, x as y"""
    write(mill, {"models/a.sql": sql.format(""), "models/b.sql": sql.format("incremental_strategy='merge'")})
    assert "`merge_update_columns` has no effect" in mill.cli("build").stderr
    mill.build("--force")
    assert (rows(mill, "a"), rows(mill, "b")) == ([(1, True, True)], [(1, True, False)])


def test_should_full_refresh_is_false_for_a_batch(mill):
    config = "{{ config(materialized='incremental') }}\n"
    sql = "select {{ 2 if is_incremental() and not should_full_refresh() else 1 }} as n"
    write(mill, {"models/a.sql": config + sql})
    mill.build()
    mill.build("--force")
    assert rows(mill, "a") == [(1,), (2,)]
    mill.build("--full-refresh")
    assert rows(mill, "a") == [(1,)]


def test_an_incremental_model_that_always_refreshes_is_rebuilt_whole(mill):
    config = "{{ config(materialized='incremental', unique_key='id', full_refresh=true) }}"
    write(mill, {"models/a.sql": config + " select {{ var('id') }} as id"})
    mill.build("--var", "id=1")
    mill.build("--var", "id=2")
    assert rows(mill, "a") == [(2,)]
