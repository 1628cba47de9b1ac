"""Random graphs and random edits: a build that skips must leave what a forced build would."""

import random

import pytest

SOURCES = ["src0", "src1", "src2"]


@pytest.mark.parametrize("seed", range(2))
def test_skipping_equals_force(mill, seed):
    rng, lake, s = random.Random(seed), mill.lake(), mill.schema
    models = [f"m{number}" for number in range(9)]
    lake.execute(f"create schema {s}; " + "; ".join(f"create table {s}.{name} as select 1 as n" for name in SOURCES))

    def rewrite(model):
        parents = rng.sample(SOURCES + models[: models.index(model)], 2)
        rows = " union all ".join(f"select n from {s}.{parent}" for parent in parents)
        kind = rng.choice(["view", "table", "table"])
        query = f"select (sum(n) + {rng.randrange(100)})::bigint as n from ({rows})"
        mill.write({f"{model}.sql": f"-- @model: {{materialized: {kind}}}\n{query}"})

    def tamper(model):
        if (model,) in lake.execute(f"select table_name from duckdb_tables() where schema_name = '{s}'").fetchall():
            lake.execute(rng.choice([f"update {s}.{model} set n = -1", f"delete from {s}.{model}"]))

    def contents():
        return lake.execute(
            " union all ".join(f"select '{m}', n from {s}.{m}" for m in models) + " order by 1"
        ).fetchall()

    edits = [
        lambda: rewrite(rng.choice(models)),
        lambda: tamper(rng.choice(models)),
        lambda: lake.execute(f"insert into {s}.{rng.choice(SOURCES)} values ({rng.randrange(9)})"),
        lambda: lake.execute(f"create or replace table {s}.{rng.choice(SOURCES)} as select {rng.randrange(9)} as n"),
        lambda: mill.build("--select", rng.choice(models), exit=None),
    ]
    for model in models:
        rewrite(model)
    mill.build()
    skipped = 0
    for _ in range(6):
        for edit in rng.choices(edits, k=3):
            edit()
        skipped += sum(step["state"] == "unchanged" for step in mill.build().values())
        with_skipping = contents()
        assert {step["state"] for step in mill.build().values()} == {"unchanged"}
        mill.build("--force")
        assert with_skipping == contents()
    assert skipped


def test_a_source_written_during_the_run_is_picked_up_by_the_next(mill):
    lake, s = mill.lake(), mill.schema
    lake.execute(f"create schema {s}; create table {s}.raw as select 1 as n")
    writes_meanwhile = f"""
import lakemill

def model(ctx, session):
    rows = ctx.source("{s}", "raw").to_arrow_table()
    with lakemill.connect({mill.stack.server!r}, writable=True) as other:
        other.execute("insert into {s}.raw select 2 where (select count(*) from {s}.raw) = 1")
    return rows
"""
    mill.write({"m.py": "# @model: {deterministic: true}" + writes_meanwhile})
    assert mill.build()["m"]["rows"] == 1
    assert mill.build()["m"]["rows"] == 2
    assert mill.build()["m"]["state"] == "unchanged"
