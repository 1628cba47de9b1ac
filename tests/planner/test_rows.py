"""The planner's SQL, built through the whole stack and checked on rows."""

from tests.planner.harness import header

TABLE, EPHEMERAL = "materialized: table", "materialized: ephemeral"


def states(steps):
    return {name: step["state"] for name, step in steps.items()}


def test_ordinary_sql_builds_as_a_table_and_as_a_view(mill):
    queries = {
        "semicolon": ("select 'a;b' as v; -- done", [("a;b",)]),
        "comment": ("\ufeffselect 1 as v\r\n-- the end", [(1,)]),
        "select": ('select 1 as "Größe", 2 as "order by"', [(1, 2)]),
        "My Modèl": ("from {{ ref('select_KIND') }} select \"order by\"", [(2,)]),
        "braces": ("select '{%x' like '{%' as v, '{{1,2},{3,4}}' as w", [(True, "{{1,2},{3,4}}")]),
        "shadow": (
            f"with comment_KIND as (select 5 as v) select c.v + r.v as v "
            f"from comment_KIND c, {mill.schema}.comment_KIND r",
            [(6,)],
        ),
        "bare": ("select comment_KIND.v from comment_KIND", [(1,)]),
        "long": ("select {{ ref('comment_KIND') }}.v from {{ ref('comment_KIND') }}", [(1,)]),
        "counting": (
            "with recursive r as (select 1 as n union all select n + 1 from r where n < 2) from r",
            [(1,), (2,)],
        ),
    }
    for kind in ("view", "table"):
        for name, (sql, _) in queries.items():
            bom, text = sql[: sql.startswith("\ufeff")], sql.removeprefix("\ufeff").replace("KIND", kind)
            mill.write({f"{name}_{kind}.sql": bom + header(f"materialized: {kind}", sql=text)})
    mill.write({"wide.sql": header(TABLE, sql="pivot (from counting_view) on n using count(*);")})
    mill.build()
    for kind in ("view", "table"):
        for name, (_, rows) in queries.items():
            assert mill.query(f'from {mill.schema}."{name}_{kind}" order by all') == rows
    assert mill.query(f'select "1", "2" from {mill.schema}.wide') == [(1, 1)]


def test_ephemeral_models_are_inlined_wherever_they_are_read(mill):
    mill.write(
        {
            "base.sql": header(EPHEMERAL, "tests: {n: [unique]}", sql="select range as n from range(3) -- note"),
            "twice.sql": header(
                EPHEMERAL, sql="with base as (from {{ ref('base') }}) select base.n * 2 as n from base"
            ),
            "joined.sql": "select base.n, {{ ref('twice') }}.n as m "
            "from {{ ref('base') }} join {{ ref('twice') }} using (n)",
            "recursing.sql": "with recursive r as (select max(n) as n from twice "
            "union select n + 1 from r where n < 5) from r",
            "bracketed.sql": header(TABLE, sql="(with t as (from twice) from t) union (from base)"),
            "py.py": "def model(ctx, session):\n    return ctx.ref('twice')",
        }
    )
    assert [test["name"] for test in mill.build()["base"]["tests"]] == ["unique_base_n"]
    expected = {
        "joined": [(0, 0), (2, 2)],
        "recursing": [(4,), (5,)],
        "bracketed": [(0,), (1,), (2,), (4,)],
        "py": [(0,), (2,), (4,)],
    }
    assert {name: mill.query(f"from {mill.schema}.{name} order by all") for name in expected} == expected


def test_each_built_in_test_passes_and_fails_on_the_right_rows(mill):
    rows = "from (values (1, 'a', 1), (2, 'it''s', 1), (null, null, 2), (null, 'a', 2)) as t(id, \"the kind\", n)"
    cases = {
        "id: [unique]": True,
        "n: [unique]": False,
        "n: [{unique: {where: id = 1}}]": True,
        "n: [{unique: {error_if: '> 2', warn_if: '> 2'}}]": True,
        "n: [not_null]": True,
        "id: [not_null]": False,
        "id: [{not_null: {where: n = 1 -- first}}]": True,
        "id: [{not_null: {severity: warn}}]": True,
        "n + id: [not_null]": False,
        "the kind: [{accepted_values: [a, it's]}]": True,
        "the kind: [{accepted_values: {values: [a, null]}}]": False,
        "n: [{accepted_values: {arguments: {values: [1, 1 + 1], quote: false}}}]": True,
        "(n || '.10'): [{accepted_values: [1.10, 2.10]}]": True,
        "(n || '.10'): [{test_name: accepted_values, values: [1.10, 2.10]}]": True,
        "(n || '.1'): [{test_name: accepted_values, values: [1.10, 2.10]}]": False,
        "id: [{relationships: {to: parent, field: id}}]": False,
        "id: [{relationships: {to: parent, field: id, where: id < 2}}]": True,
        "'': [{unique: {columns: [id, the kind]}}]": True,
        "'': [{unique: {columns: [id, n]}}]": False,
        "n: [{check: {expression: n < 2}}]": False,
    }
    mill.write({"parent.sql": "select 1 as id union select null"})
    mill.write({f"m{n}.sql": header(TABLE, f"tests: {{{test}}}", sql=rows) for n, test in enumerate(cases)})
    steps = mill.build(exit=1)
    assert {test: steps[f"m{n}"]["state"] == "built" for n, test in enumerate(cases)} == cases


def test_a_failed_source_test_stops_only_what_reads_the_source(mill):
    mill.lake().execute(f"create schema raw_{mill.name}; create table raw_{mill.name}.t as select null::int as id")
    mill.write(
        {
            "s.yml": f"sources: [{{name: raw_{mill.name}, tables: [{{name: t, tests: {{id: [not_null]}}}}]}}]",
            "reader.sql": f"from raw_{mill.name}.t",
            "other.sql": "select 1",
        }
    )
    assert states(mill.build(exit=1)) == {f"source:raw_{mill.name}.t": "failed", "reader": "skipped", "other": "built"}


def test_a_view_over_a_file_answers_from_any_folder(mill):
    mill.write({"data/x.csv": "n\n7\n", "a.sql": "from 'data/x.csv'", "b.sql": "from read_csv(['./data/*.csv'])"})
    mill.build()
    assert mill.another().query(f"from {mill.schema}.a union all from {mill.schema}.b") == [(7,), (7,)]


def test_an_environment_redirects_every_way_of_naming_a_model(mill):
    schema = mill.schema
    batch = "from a {% if is_incremental() %} where n > (select max(n) from {{ this }}) {% endif %}"
    mill.write(
        {
            "a.sql": header(TABLE, sql="select 1 as n"),
            "same.sql": header(TABLE, sql="select 10 as k"),
            "e.sql": header(EPHEMERAL, sql="from a"),
            "plain.sql": header(
                TABLE,
                "tests: {n: [{relationships: {to: a, field: n}}]}",
                sql=f"select {schema}.a.n + k - 10 as n from lake.{schema}.a, same",
            ),
            "through.sql": "from e",
            "growing.sql": header("materialized: incremental", sql=batch),
            "py.py": "def model(ctx, session):\n    return ctx.ref('e').union(ctx.ref('a')).distinct()",
        }
    )
    mill.build()
    for n in (2, 3):
        mill.write({"a.sql": header(TABLE, sql=f"select {n} as n")})
        steps = mill.build("--env", "dev")
    assert "same" not in steps
    [(dev,)] = mill.query(f"select schema_name from information_schema.schemata where schema_name like '%dev%{schema}'")
    for name in ("a", "plain", "through", "py"):
        assert mill.query(f"select (from {schema}.{name}) as live, (from {dev}.{name}) as dev") == [(1, 3)]
    mill.build("--env", "dev", "--force")  # A top-up, which would add 3 again if it read production.
    assert mill.query(f"from {dev}.growing order by n") == [(1,), (3,)]
    assert mill.query(f"from {schema}.growing") == [(1,)]


def test_an_accepted_value_matches_its_text_and_its_number(mill):
    tests = "tests: {v: [{accepted_values: {values: [1.10]}}], n: [{accepted_values: [1.10]}]}"
    mill.write({"m.sql": header(TABLE, tests, sql="select '1.10' as v, 1.1::double as n")})
    mill.build()
    mill.write({"m.sql": header(TABLE, tests, sql="select '1.1' as v, 1.1::double as n")})
    mill.build(exit=1)
