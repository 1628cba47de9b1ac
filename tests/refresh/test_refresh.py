"""What users see of a refresh, and the cases in which it must give way to a rebuild."""

import pytest

ORDERS = "select range as id, range % 3 as shop, (range % 10)::decimal(9, 2) as amount, 'x' as note from range({rows})"


def table(sql, *settings, mode="incremental"):
    return f"-- @model: {{{', '.join(['materialized: table', f'refresh_mode: {mode}', *settings])}}}\n{sql}"


def ways(steps):
    return {name: step["refresh"]["way"] for name, step in steps.items() if step.get("refresh")}


@pytest.fixture
def run(mill):
    """Runs SQL in the project's schema, which has 100 orders."""
    lake = mill.lake()
    lake.execute(f"create schema {mill.schema}; use lake.{mill.schema}")
    lake.execute(f"create table orders as {ORDERS.format(rows=100)}")
    return lambda sql: lake.execute(sql).fetchall()


def states(run):
    return {
        name for (name,) in run("select table_name from duckdb_tables() where table_name like 'state\\_%' escape '\\'")
    }


def test_a_large_table_is_refreshed_unasked_and_a_small_one_is_rebuilt(mill, run, tmp_path):
    run("create table big as select range as id, range % 1000 as shop, random() as r, '' as note from range(300000)")
    (shops := tmp_path / "shops.csv").write_text("shop,city\n" + "".join(f"{n},c{n}\n" for n in range(1000)))
    mill.cli("load", shops, "--table", f"{mill.schema}.shops")
    # The hashes make a rebuild slow enough to be worth avoiding.
    facts = "select id, city, sha256(repeat(r::varchar, 32)) as digest from big join shops using (shop)"
    mill.write(
        {
            "facts.sql": f"-- @model: {{materialized: table, tests: {{id: [unique]}}}}\n{facts}",
            "cities.sql": table("select city, count(*) as n from facts group by 1", mode="auto"),
            "small.sql": "-- @model: {materialized: table}\nfrom orders",
        }
    )
    mill.build()

    run("insert into big values (-1, 1, 0, ''); delete from big where id = 2; delete from orders where id = 1")
    steps = mill.build()
    assert (ways(steps)["facts"], ways(steps)["small"]) == ("replace", "rebuild")
    assert (steps["facts"]["rows"], steps["facts"]["refresh"]["rows_deleted"]) == (1, 1)
    assert steps["facts"]["lake_snapshot"] == steps["cities"]["lake_snapshot"]
    assert run("select n from cities where city in ('c1', 'c2') order by city") == [(301,), (299,)]

    run("update big set note = 'unread' where id < 10")
    steps = mill.build()
    assert (ways(steps), steps["facts"]["state"]) == ({"facts": "none"}, "unchanged")

    shops.write_text(shops.read_text().replace("7,c7\n", "7,renamed\n", 1))
    mill.cli("load", shops, "--table", f"{mill.schema}.shops", "--replace")
    assert "refreshed by id: read" in mill.cli("build").stderr
    assert run("select count(*) from facts where city = 'renamed'") == [(300,)]

    run("update big set r = 1 where id % 2 = 0")
    assert ways(mill.build())["facts"] == "rebuild"
    assert ways(mill.build("--force")) == {}


def test_a_build_that_put_off_its_recipe_is_not_trusted_once_a_view_or_a_column_has_changed(mill, run):
    run("create table big as select range as id, random() as r from range(300000)")
    slow = table("select *, sha256(repeat(r::varchar, 32)) as digest from {{ ref('kept') }}", mode="auto")
    mill.write({"kept.sql": "-- @model: {materialized: view}\nfrom big where id >= 0", "facts.sql": slow})
    mill.build()

    mill.write({"kept.sql": "-- @model: {materialized: view}\nfrom big where id >= 10"})
    mill.build("--select", "kept")
    run("delete from big where id = 10")
    assert ways(mill.build()) == {"facts": "rebuild"}
    assert run("select min(id) from facts") == [(11,)]

    mill.build("--force")
    run("alter table big add column shop integer default 4; delete from big where id = 11")
    assert ways(mill.build()) == {"facts": "rebuild"}
    assert run("select min(id), sum(shop) / count(*) from facts") == [(12, 4)]


def test_aggregates_are_kept_from_the_first_build_only_over_many_rows(mill, run):
    for name, rows in {"few": 400_000, "many": 10_000_000}.items():
        run(f"create table {name}_rows as select range % 7 as shop, (range % 1000)::int as n from range({rows})")
    run("alter table few_rows add column r double; update few_rows set r = random()")
    mill.write(
        {
            "few.sql": table("select shop, count(sha256(repeat(r::text, 32))) n from few_rows group by 1", mode="auto"),
            "many.sql": table("select shop, count(md5(n::text)) n from many_rows group by 1", mode="auto"),
        }
    )
    mill.build()
    for count, way in ((1, "rebuild"), (2, "fold")):
        run("insert into few_rows values (9, 1, 0); insert into many_rows values (9, 1)")
        assert ways(mill.build()) == {"few": way, "many": "fold"}
        assert run("select few.n, many.n from few join many using (shop) where shop = 9") == [(count, count)]


def test_plan_says_what_prevents_a_refresh(mill, run):
    queries = {
        "keyed": "select id, amount from orders",
        "folded": "select sum(amount) as total from orders",
        "ranked": "select id, rank() over (order by amount) as place from orders",
        "dated": "select id, now() as seen from orders",
    }
    mill.write({f"{name}.sql": table(sql, mode="auto") for name, sql in queries.items()})
    said = {line.split()[0]: line for line in mill.cli("plan").stdout.splitlines() if line}
    assert said["keyed"].endswith("by id")
    assert said["folded"].endswith("by its aggregates")
    assert said["ranked"].endswith("no: its window rank() has no PARTITION BY")
    assert said["dated"].endswith("no: it calls now()")

    mill.write({"ranked.sql": table(queries["ranked"])})
    assert "ranked cannot be refreshed: its window rank() has no PARTITION BY" in mill.cli("build", exit=2).stderr


def test_what_cannot_be_taken_away_exactly_is_rebuilt(mill, run):
    run("create table floats as select * from (values (1e18), (1e0), (2e0)) v(x)")
    run("create table events as select range % 2 as id, 0 as seen, range as v from range(4)")
    latest = "from events qualify row_number() over (partition by id order by seen) = 1"
    mill.write(
        {
            "float_sum.sql": table("select sum(x) as total from floats"),
            "greatest.sql": table("select max(id) as id from orders"),
            "tied.sql": table(f"select sum(v) as total from ({latest})"),
        }
    )
    mill.build()
    run("delete from floats where x > 10; delete from orders where id = 99; delete from events where v < 3")
    assert set(ways(mill.build()).values()) == {"rebuild"}
    assert run("from float_sum, greatest, tied") == [(3, 98, 3)]

    run("insert into floats values (4); delete from orders where id = 5; update events set v = 7")
    assert set(ways(mill.build()).values()) == {"fold"}
    assert run("from float_sum, greatest, tied") == [(7, 98, 7)]


def test_a_large_state_changes_only_the_groups_that_were_touched(mill, run):
    run("create table big as select nullif(range % 25000, 7) as shop, range % 11 as amount from range(50000)")
    sql = "select shop, count(*) as n, sum(amount) as total from big group by shop order by total, shop limit 24000"
    mill.write({"shops.sql": table(sql)})
    mill.build()
    run("delete from big where shop = 1; insert into big values (null, 5), (-1, 1), (2, -3)")
    assert ways(mill.build()) == {"shops": "fold"}
    assert run("from shops") == run(sql)
    run("insert into big values (3, 100), (3, 0); update big set amount = amount - 100 where shop = 3 and amount = 100")
    assert ways(mill.build()) == {"shops": "fold"}
    assert run("from shops") == run(sql)


def test_an_error_in_a_refresh_falls_back_and_tests_still_gate(mill, run):
    run("create table codes as select range::varchar as code from range(10)")
    numbers = "select code::int as n from codes where regexp_full_match(code, '\\d+')"
    mill.write({"numbers.sql": table(numbers), "lines.sql": table("from orders", "tests: {id: [unique, not_null]}")})
    mill.build()

    # The key is computed for every changed row, also for one that the model would have left out.
    run("insert into codes values ('n/a'), ('77'); insert into orders values (100, 1, 1, 'x')")
    steps = mill.build()
    assert ways(steps) == {"numbers": "rebuild", "lines": "replace"}
    assert "its refresh failed" in steps["numbers"]["notes"][0]
    assert run("select count(*), max(n) from numbers") == [(11, 77)]

    run("insert into orders values (3, 2, 9, 'again')")
    assert mill.build(exit=1)["lines"]["state"] == "failed"
    assert run("select count(*) from lines") == [(101,)]


def test_state_goes_with_its_table_and_is_not_trusted_once_touched(mill, run):
    others, totals = states(run), "select shop, sum(amount) as total from orders group by shop"
    mill.write({"totals.sql": table(totals), "kept.sql": "select 1 as one"})
    mill.build()
    [state] = states(run) - others
    assert [name for name, *_ in run("describe totals")] == ["shop", "total"]

    for meddling in (f"delete from _lakemill.{state} where _lakemill_0 = 1", "delete from totals where shop = 2"):
        run(f"{meddling}; insert into orders values (0, 0, 1, '')")
        mill.build()
        assert sorted(run("from totals")) == sorted(run(totals))

    mill.write({"totals.sql": table(f"{totals} having total > 0")})
    mill.build("--env", "trial")
    run("insert into orders values (0, 0, 1, '')")
    assert ways(mill.build("--env", "trial")) == {"totals": "fold"}
    assert len(states(run) - others) == 2
    mill.cli("env", "drop", mill.name, "trial")
    assert states(run) - others == {state}

    mill.write({"totals.sql": None})
    mill.build()
    mill.cli("prune", mill.name)
    assert states(run) == others


def test_verify_refresh_finds_a_table_that_differs_from_a_rebuild(mill, run):
    mill.write({"lines.sql": table("select id, amount / 3 as third from orders")})
    mill.build()
    run("delete from orders where id = 1")
    assert "run `lakemill build` first" in mill.cli("test", "--verify-refresh", exit=1).stdout
    mill.build()
    [step] = mill.json("test", "--verify-refresh")["run"]["steps"]
    assert [(test["name"], test["verdict"]) for test in step["tests"]] == [("lines_equals_a_rebuild", "passed")]

    # Bringing deleted rows back behind the lake's log is a change that no build can see.
    run(
        "call postgres_execute('__ducklake_metadata_lake', 'delete from ducklake_delete_file where table_id = "
        "(select max(table_id) from ducklake_table where table_name = ''lines'')')"
    )
    [step] = (done := mill.json("test", "--verify-refresh", exit=1)["run"])["steps"]
    assert [test["failing_rows"] for test in step["tests"]] == [1], done["error"]


ODD_QUERIES = [
    # A name that DuckDB makes up is the only mention of a column.
    'select id, "(amount + 1)" as more from (select id, amount + 1 from orders)',
    "select id, amount_1 from (select * from orders a join orders b using (id))",
    # Aliases and parameters that hide columns.
    "select shop as id, id as shop, amount * 2 as amount, amount + 1 as next from orders where id > 3",
    "select id % 2 as odd, sum(amount) as amount from orders where odd = 1 group by odd having sum(amount) > 0",
    "select id, shop as x, list_transform([1, 2], x -> x + amount) as more, note.upper() as loud from orders",
    "select id, o as whole from orders o",
    "select a, sum(c) as total from orders o(a, b, c) group by all",
    # Rows that come from no table, and rows that multiply.
    "select range as shop, count(id) as n from range(5) left join orders on shop = range group by 1",
    "select id, unnest(range(shop)) as n, 1e0 / 3 as third from orders",
    "select o.id, p.amount from orders o asof left join orders p on o.shop = p.shop and o.id > p.id",
    "select shop, sum(amount) / (select sum(amount) from orders) as share, avg(amount) as mean from orders group by 1",
    "select shop, count(distinct amount) as a, count(distinct note) as b from orders group by 1 order by 1",
    # DuckDB prints these as other queries.
    "select s, n, count(id) as c from range(5) a(s) cross join range(2) b(n) left join orders on shop = s group by all",
    "select id, n from range(3) a(s) cross join range(2) b(n) right join orders on shop = s + n + 2",
    "select id, amount > 5 is true as is_big from orders where note = 'x' is not false",
    "with names(shop, name) as (values (0, 'a'), (1, 'b')) select id, name from orders left join names using (shop)",
    "select id, name from orders join (values (0, 'a'), (1, 'b')) as names(shop, name) using (shop)",
    # The change feed has columns of these names too.
    "select snapshot_id, rowid, filename, value from odd_names",
]


def test_unusual_sql_is_refreshed_to_what_a_rebuild_gives(mill, run):
    run("create table odd_names as select id as snapshot_id, -id as rowid, note as filename, 1 as value from orders")
    mill.write({f"odd_{number}.sql": table(sql) for number, sql in enumerate(ODD_QUERIES)})
    mill.build()
    run("update orders set amount = 50, note = 'y' where id in (7, 8); insert into orders values (null, 4, null, null)")
    run("update odd_names set value = 2 where snapshot_id in (0, 99); insert into odd_names values (1, 1, '', 1)")
    steps = mill.build()
    assert {name: way for name, way in ways(steps).items() if way not in ("replace", "fold")} == {}
    for number, sql in enumerate(ODD_QUERIES):
        assert sorted(map(repr, run(f"from odd_{number}"))) == sorted(map(repr, run(sql))), sql


def test_a_dbt_project_is_refreshed_too_and_keeps_the_order_of_its_tables(mill, run):
    run("create table big as select range as id, range % 50 as shop, random() as r from range(300000)")
    source, slow = f"{mill.schema}.big", "sha256(repeat(r::varchar, 32))"
    profile = f"shop: {{target: dev, outputs: {{dev: {{type: duckdb, schema: {mill.schema}}}}}}}"
    mill.write(
        {
            "lakemill.yml": None,
            "profiles.yml": profile,
            "dbt_project.yml": f"{{name: {mill.name}, profile: shop, models: {{+materialized: table}}}}",
            "models/plain.sql": f"select id, {slow} as digest from {source}",
            "models/ranked.sql": f"select shop, count({slow}) as n from {source} group by 1 order by 2, 1",
            "models/sorted.sql": f"select id, {slow} as digest from {source} order by id",
        }
    )
    mill.build()
    run("update big set r = 0 where id = 8")
    assert ways(mill.build()) == {"plain": "replace", "ranked": "rebuild", "sorted": "rebuild"}
    run("update big set id = -1, shop = 0 where id = 7")
    assert ways(mill.build()) == {"plain": "replace", "ranked": "fold", "sorted": "rebuild"}
    assert run("from ranked limit 1") == [(7, 5999)]
    assert run("select id from sorted limit 1") == run("select min(id) from plain") == [(-1,)]


def test_the_tests_of_a_large_view_read_only_what_changed_and_still_fail(mill, run):
    run("create table big as select range as id, -range as code, random() as r from range(200000)")
    tests = "tests: {id: [unique], code: [unique, not_null]}"
    mill.write({"staged.sql": f"-- @model: {{materialized: view, {tests}}}\nselect id, code from big where r < 2"})
    mill.build()
    for row, failing in (("(5, 1, 0)", "id"), ("(-1, -5, 0)", "code"), ("(-1, null, 0)", "code")):
        run(f"insert into big values {row}")
        failed = [test["name"] for test in mill.build(exit=1)["staged"]["tests"] if test["verdict"] == "failed"]
        assert len(failed) == 1
        assert failing in failed[0]
        run("update big set r = 2 where r = 0")

    run("insert into big values (-2, 2, 0.5)")
    mill.build()
    [step] = mill.json("show", mill.last_run["id"], "--sql")["run"]["steps"]
    assert max(each.get("rows") or 0 for each in step["statements"]) in range(1, 100)


def test_a_delete_that_began_before_the_last_build_is_not_missed(mill, run):
    mill.write({"copied.sql": table("select id, shop from orders")})
    run("delete from orders where id = 1")
    slow = mill.lake().cursor()
    slow.execute(f"begin; delete from lake.{mill.schema}.orders where id = 2")
    mill.build()
    slow.execute("commit")
    mill.build()
    assert run("select id from copied where id < 4 order by id") == [(0,), (3,)]
