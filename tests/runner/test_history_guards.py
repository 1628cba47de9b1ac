"""What an earlier run or flag may still do, and what is said of the rows that it left."""

TABLE = "{{ config(materialized='table') }} "
INCREMENTAL = "{{ config(materialized='incremental', unique_key='id', watermark='w') }} "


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


def notices(mill, *command):
    done = mill.cli(*command)
    return (done.stdout + done.stderr).count("earlier version")


def test_older_rows_are_told_of_from_a_change_upstream_until_a_full_refresh(mill):
    mill.write(
        {
            "models/stg.sql": "select *, {{ var('k', 1) }} as v from (values (1, 1), (2, 2)) t(id, w)",
            "models/between.sql": "select * from {{ ref('stg') }}",
            "models/inc.sql": INCREMENTAL + "select * from {{ ref('between') }}",
        }
    )
    mill.build()
    assert notices(mill, "plan") == 0
    assert notices(mill, "plan", "--var", "k=100") == 1
    assert "earlier version" in mill.build("--var", "k=100")["inc"]["notes"][-1]
    assert "earlier version" in mill.build()["inc"]["notes"][-1]
    assert notices(mill, "get", mill.name) == 1
    mill.cli("apply", "--var", "k=5")
    assert notices(mill, "build", "--full-refresh") == 0
    assert notices(mill, "get", mill.name) == 0


def test_older_rows_are_told_of_once_and_not_for_new_rows_in_a_seed(mill):
    mill.write({"seeds/d.csv": "id,w\n1,1\n", "models/inc.sql": INCREMENTAL + "select *, 1 as v from {{ ref('d') }}"})
    mill.build()
    mill.write({"seeds/d.csv": "id,w\n1,1\n2,2\n"})
    assert notices(mill, "build") == 0
    mill.write({"models/inc.sql": INCREMENTAL + "select *, 2 as v from {{ ref('d') }}"})
    assert notices(mill, "plan") == 1
    mill.build()
    mill.cli("rollback", f"{mill.name}@last", "--wait")
    mill.write({"models/inc.sql": INCREMENTAL + "select *, 1 as v from {{ ref('d') }}"})
    assert notices(mill, "build") == 0


def test_a_rollback_gives_an_adopted_table_back(mill):
    mill.lake().execute(f"create schema {mill.schema}; create table {mill.schema}.a as select 'precious' as v")
    mill.write({"models/a.sql": f"{TABLE} select 'mine' as v"})
    mill.build("--adopt")
    mill.cli("rollback", f"{mill.name}@last", "--wait")
    assert "did not build it" in mill.build(exit=1)["a"]["error"]
    assert mill.query(f"from {mill.schema}.a") == [("precious",)]


def test_adoption_covers_only_the_tables_that_were_there(mill):
    lake = mill.lake()
    lake.execute(f"create schema {mill.schema}; create table {mill.schema}.early as select 'agreed' as v")
    mill.write({f"models/{name}.sql": f"{TABLE} select 'mine' as v" for name in ("a", "early", "later")})
    mill.cli("apply", "--adopt")
    mill.build("--select", "a")
    lake.execute(f"create table {mill.schema}.later as select 'precious' as v")
    assert "did not build it" in mill.build(exit=1)["later"]["error"]
    assert mill.query(f"from {mill.schema}.early, {mill.schema}.later t(w)") == [("mine", "precious")]
