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
