"""What an earlier run or flag may still do, and what is said of the rows that it left."""

TABLE = "{{ config(materialized='table') }} "


def test_a_retry_does_not_overwrite_a_later_build(mill):
    lake = mill.lake()
    lake.execute(f"create schema {mill.schema}; create table {mill.schema}.raw as select 'x' as v")
    mill.write({"models/a.sql": f"{TABLE} select v::int as v from {mill.schema}.raw"})
    mill.build(exit=1)
    failed = mill.last_run["id"]
    lake.execute(f"update {mill.schema}.raw set v = '1'")
    mill.write({"models/a.sql": f"{TABLE} select 2 as v"})
    mill.build()
    assert mill.last_run["id"] in mill.cli("retry", failed, "--wait", exit=2).stderr
    assert mill.query(f"from {mill.schema}.a") == [(2,)]


def test_a_run_is_retried_until_a_retry_succeeds(mill):
    lake = mill.lake()
    lake.execute(f"create schema {mill.schema}; create table {mill.schema}.raw as select 'x' as v")
    mill.write({"models/a.sql": f"{TABLE} select v::int as v from {mill.schema}.raw", "models/b.sql": "select 1 as v"})
    mill.build(exit=1)
    failed = mill.last_run["id"]
    mill.cli("retry", failed, "--wait", exit=1)
    mill.build("--select", "b", "--force")
    lake.execute(f"update {mill.schema}.raw set v = '1'")
    mill.cli("retry", failed, "--wait")
    mill.cli("retry", failed, "--wait", exit=2)
