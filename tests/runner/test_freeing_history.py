"""`maintain --older-than`, on a lake of its own."""

from lakemill.tables import Table
from lakemill_runner.names import files_table
from tests.support.waiting import wait_until

NOISE = "{{ config(materialized='table') }} select hash(range) as n from range(100000)"
COUNT = "{{ config(materialized='table') }} select count(*) as n from %s.rows"


def on_disk(mill):
    return sum(file.stat().st_size for file in (mill.stack.home / "lake").rglob("*.parquet"))


def storage(mill):
    return {name: int(size) for name, size in wait_until(lambda: mill.json("status")["storage"]).items()}


def test_history_is_shown_and_freed_and_nothing_has_to_be_built_again(mill):
    lake = mill.lake()
    lake.execute(f"create schema {mill.schema}; create table {mill.schema}.rows as select 1 as id")
    mill.write({"noise.sql": NOISE, "tally.sql": COUNT % mill.schema})
    mill.build()
    for _ in range(2):
        mill.build("--force", "--select", "noise")
    last_run, before = mill.last_run["id"], storage(mill)
    assert before["history_bytes"] >= 2 * 800_000 > before["live_bytes"] >= 800_000
    assert sum(before.values()) == on_disk(mill)

    mill.cli("maintain", "--older-than", "1h")
    assert storage(mill)["history_bytes"] >= before["history_bytes"]
    wait_until(lambda: "stays" not in mill.cli("maintain", "--older-than", "0s").stderr)
    assert storage(mill) == {"live_bytes": on_disk(mill), "history_bytes": 0}
    assert "has expired" in mill.json("rollback", last_run, exit=1)["run"]["error"]
    assert {step["state"] for step in mill.build().values()} == {"unchanged"}

    lake.execute(f"insert into {mill.schema}.rows values (2)")
    mill.cli("maintain", "--older-than", "0s")
    assert {model: step["state"] for model, step in mill.build().items()} == {"noise": "unchanged", "tally": "built"}
    assert mill.query(f"from {mill.schema}.tally") == [(2,)]


def test_upkeep_removes_the_list_of_files_of_a_table_that_another_client_dropped(mill):
    mill.write({"rows.csv": "n\n1\n"})
    for name in ("kept", "gone"):
        mill.cli("load", "rows.csv", "--table", f"{mill.schema}.{name}")
    lake = mill.lake()
    lake.execute(f"drop table {mill.schema}.gone")
    wait_until(lambda: "stays" not in mill.cli("maintain", "--older-than", "0s").stderr)
    own = lake.execute("select table_name from duckdb_tables() where schema_name = '_lakemill'").fetchall()
    assert [name for (name,) in own if name.startswith("files_")] == [files_table(Table(mill.schema, "kept")).name]


def test_what_an_open_transaction_reads_and_writes_is_left_alone(mill):
    mill.write({"noise.sql": NOISE})
    mill.build()
    client = mill.lake()
    client.execute(f"begin; create table {mill.schema}.mine as select 7 as id")
    mill.build("--force")
    assert "some history stays" in mill.cli("maintain", "--older-than", "0s").stderr
    assert client.execute(f"select count(distinct n) from {mill.schema}.noise").fetchall() == [(100000,)]
    client.execute("commit")
    assert mill.query(f"from {mill.schema}.mine") == [(7,)]
