"""`lineage --column`, from the name that a user types to the tree that is drawn."""

import duckdb


def test_lineage_takes_names_with_dots_and_spaces_and_ends_at_files_and_databases(mill):
    mill.write(
        {
            "lakemill.yml": f"name: {mill.name}\ndefault_schema: {mill.schema}\nattach: [{{path: old.duckdb}}]",
            "base.sql": "{{ config(materialized='ephemeral') }} from 'data/bank.csv', old.main.rates",
            "paid.sql": '{{ config(alias=\'paid v1.2\') }} select "Order No.", amount * rate as "a.b" from base',
            "data/bank.csv": "Order No.,amount\n1,2\n",
        }
    )
    with duckdb.connect(mill.dir / "old.duckdb") as old:
        old.execute("create table rates as select 2 as rate")
    mill.cli("apply")
    table = f"{mill.schema}.paid v1.2"

    def drawn(column):
        return [line.partition("  (")[0] for line in mill.cli("lineage", "--column", column).stdout.splitlines()]

    for typed in (f"{table}.Order No.", f'{mill.schema}."paid v1.2"."order no."'):
        assert drawn(typed) == ["data/bank.csv.Order No.", f"└── {table}.Order No."]
    upstream = mill.json("lineage", "--column", f"{table}.a.b")["columns"]["upstream"]
    assert [(edge["source"]["kind"], edge["source"]["column"]) for edge in upstream] == [
        ("file", "amount"),
        ("attached", "rate"),
    ]
    assert drawn(f"{mill.schema}.base.rate") == [
        "old.main.rates.rate",
        f"└── {mill.schema}.base.rate",
        f"    └── {table}.a.b",
    ]
    assert "schema.table.column" in mill.cli("lineage", "--column", "paid.amount", exit=2).stderr
