"""Snapshots over a seeded history, against a reference in Python and against real dbt.

dbt runs once. It gets Lakemill's tables from several rounds, each as a snapshot of its own, and takes each one step on.
"""

# ruff: noqa: DTZ901  # A snapshot's times have no zone.

import itertools
import os
import subprocess
from collections import Counter
from datetime import datetime

import duckdb
import pyarrow
import yaml

from tests.dbt.real_dbt import NO_TELEMETRY
from tests.dbt.snapshot_reference import SNAPSHOTS, SOURCE_COLUMNS, key_of, sources, time_of_run

ROUNDS = 5
ROUNDS_UNDER_DBT = (0, 3)


def project(name, schema, snapshots):
    """`snapshots` has the settings and the source table of each."""
    entries = [
        {"name": name, "relation": f"source('raw', '{table}')", "config": each.config()}
        for name, (each, table) in snapshots.items()
    ]
    tables = [{"name": table} for table in {table for _, table in snapshots.values()}]
    target = {"type": "duckdb", "path": "shop.duckdb", "schema": schema}
    files = {
        "dbt_project.yml": {"name": name, "profile": "shop"},
        "profiles.yml": {"shop": {"target": "dev", "outputs": {"dev": target}}},
        "snapshots/all.yml": {"snapshots": entries, "sources": [{"name": "raw", "schema": schema, "tables": tables}]},
    }
    return {path: yaml.safe_dump(content) for path, content in files.items()}


def put_source(connection, table, rows):
    connection.register("given", pyarrow.Table.from_pylist(rows))
    connection.execute(f"create or replace table {table} ({SOURCE_COLUMNS}); insert into {table} from given")


def read(connection, table):
    return connection.sql(f"from {table}").to_arrow_table()


def bag(rows, leaving_out=()):
    return Counter(tuple(row.items()) for row in rows if key_of(row) not in leaving_out)


def assert_follows(snapshot, before, source, after, by_dbt=False):
    expected, hard_for_dbt = snapshot.after(before, source, time_of_run(before, after))
    left_out = hard_for_dbt if by_dbt else ()
    assert bag(after, left_out) == bag(expected, left_out), snapshot.name
    assert bag(after, left_out) - bag(before), "the round changed nothing"


def assert_sound(snapshot, rows):
    by_key = {}
    for row in rows:
        end = datetime.max if row["dbt_valid_to"] == snapshot.open_end else row["dbt_valid_to"]
        by_key.setdefault(key_of(row), []).append((row["dbt_valid_from"] or datetime.min, end))
    for spans in by_key.values():
        assert all(start <= end for start, end in spans), spans
        assert all(one[1] <= other[0] for one, other in itertools.pairwise(sorted(spans))), spans
    assert len({(key_of(row), row["dbt_scd_id"]) for row in rows}) == len(rows)


def test_a_history_equals_the_reference_and_dbts_and_carries_on_from_dbts_file(mill, dbt):
    lake, schema, history = mill.lake(), mill.schema, list(sources(seed=7, rounds=ROUNDS))
    lake.execute(f"create schema {schema}")
    mill.write({"lakemill.yml": None, **project(mill.name, schema, {each.name: (each, "items") for each in SNAPSHOTS})})
    tables = [{}]
    for source in history:
        put_source(lake, f"{schema}.items", source)
        mill.build()
        tables.append({each: read(lake, f"{schema}.{each.name}") for each in SNAPSHOTS})
        for each, table in tables[-1].items():
            assert_follows(each, tables[-2][each].to_pylist() if tables[-2] else [], source, table.to_pylist())
            assert_sound(each, table.to_pylist())
    assert {step["state"] for step in mill.build("--force").values()} == {"unchanged"}

    heir = mill.another()
    schema, file = heir.schema, heir.dir / "shop.duckdb"
    cases = {f"{each.name}_{at}": (each, at) for each in SNAPSHOTS for at in ROUNDS_UNDER_DBT}
    heir.write(project(heir.name, schema, {name: (each, f"items_{at}") for name, (each, at) in cases.items()}))
    heir.write({"lakemill.yml": None})
    with duckdb.connect(file) as theirs:
        theirs.execute(f"create schema {schema}")
        for at in ROUNDS_UNDER_DBT:
            put_source(theirs, f"{schema}.items_{at}", history[at])
            for each, table in tables[at].items():
                theirs.from_arrow(table).create(f"{schema}.{each.name}_{at}")
    env = os.environ | NO_TELEMETRY | {"TZ": "UTC"}
    run = subprocess.run([dbt, "snapshot"], cwd=heir.dir, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    with duckdb.connect(file, read_only=True) as theirs:
        from_dbt = {name: read(theirs, f"{schema}.{name}") for name in cases}
    for name, (each, at) in cases.items():
        assert from_dbt[name].schema == tables[at + 1][each].schema
        before = tables[at][each].to_pylist() if at else []
        assert_follows(each, before, history[at], from_dbt[name].to_pylist(), by_dbt=True)

    heir.cli("load", file)
    put_source(lake, f"{schema}.items_0", history[1])
    heir.build("--adopt", "--full-refresh", "--select", "source:raw.items_0+")
    for each in SNAPSHOTS:
        name = f"{each.name}_0"
        assert_follows(each, from_dbt[name].to_pylist(), history[1], read(lake, f"{schema}.{name}").to_pylist())
