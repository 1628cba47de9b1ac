"""What the planner makes of a model's SQL: its edges, its hash and its volatility."""

import pytest

from lakemill.v1.manifest_pb2 import EdgeOrigin, SourceKind
from tests.planner.harness import Said, columns, header, parents

A = {"a.sql": "select 1 as id, 'x' as kind"}


def test_each_edge_has_its_origin(harness):
    sql = header("depends_on: [c]", sql="select * from {{ ref('a') }} join main.b using (id)")
    models = harness.models({**A, "b.sql": "select 1 as id", "c.sql": "select 1", "d.sql": sql})
    assert {edge.parent: edge.origin for edge in models["d"].parents} == {
        "a": EdgeOrigin.EDGE_ORIGIN_REF,
        "b": EdgeOrigin.EDGE_ORIGIN_INFERRED,
        "c": EdgeOrigin.EDGE_ORIGIN_DEPENDS_ON,
    }


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("with a as (select 2 as id) from a", set()),
        ("with b as (select 2 as id) from b", set()),
        ("with a as (select 2 as id) from a, main.a as real", {"a"}),
        ("with a as (from a) from a", {"a"}),
        ("with x as (from a), a as (select 2) from x", {"a"}),
        ("select (with a as (select 2) from a) as two from a", {"a"}),
        ("with recursive a as (select 1 as n union all select n + 1 from a where n < 3) from a", set()),
        ("with recursive a as (select id from a union all select id + 1 from a where id < 3) from a", {"a"}),
        ("select 1 -- from {{ ref('a') }} or {{ ref('gone') }}", set()),
        ("select /* {{ ref('gone') }} /* {% if %} */ {{ x }} */ 1", set()),
        ("-- depends_on: {{ ref('a') }}\nselect 1", {"a"}),
        ("select 'é' as é, A.id from LAKE.Main.\"A\"", {"a"}),
        ("select lake.main.a.id from lake.a", {"a"}),
        ("select\u00a01,\u2003id from\u00a0a", {"a"}),
    ],
)
def test_an_edge_comes_only_from_a_table_that_is_really_read(harness, sql, expected):
    model = harness.models({**A, "b.sql": sql.replace("from a, main.a as real", "select 1 from a, main.a as r")})["b"]
    assert parents(model) == expected
    assert model.columns


@pytest.mark.parametrize(
    "sql",
    [
        "pivot a on kind using sum(id)",
        "with p as (pivot (from a) on kind, id in (1, 2) using count(*) as n) from p",
        "pivot a x join raw.shops s on x.id = s.id on city using sum(x.id) group by kind order by kind",
        "pivot raw.shops on city in (select kind from a) using sum(id)",
        "pivot (from a pivot (sum(id) for id in (1, 2))) on kind",
        "with b as (select 'é' as k, id from a) pivot b on k;",
    ],
)
def test_a_pivot_without_a_list_is_degraded_but_keeps_its_edges(harness, sql):
    model = harness.models({**A, "b.sql": header("materialized: table", sql=sql)})["b"]
    assert (model.ast.status, model.ast.fallback_mode, parents(model)) == ("degraded", "token_scan", {"a"})
    assert model.step.volatility
    assert model.unchecked


def test_a_view_cannot_hold_a_pivot_without_a_list(harness):
    assert harness.errors({**A, "b.sql": "pivot a on kind using sum(id)"}) == [Said("pivot_in_view", "b.sql", 1)]


@pytest.mark.parametrize(
    ("sql", "line"),
    [
        ("select 1;\nselect 2", 2),
        ("\ncreate table t as select 1", 2),
        ("delete from raw.orders", 1),
        ("pragma database_list", 1),
        ("pivot a on kind;\ndrop table a", 2),
        ("create table t as pivot a on kind", 1),
        ("select $1", 1),
        ("-- nothing", 1),
    ],
)
def test_a_model_is_one_query(harness, sql, line):
    assert harness.errors({**A, "b.sql": sql}) == [Said("not_one_query", "b.sql", line)]


def test_a_cycle_is_reported_with_its_path_and_spares_the_rest(harness):
    files = {
        "a.sql": "from {{ ref('c') }}",
        "b.sql": "from a",
        "c.sql": "from b",
        "d.sql": "from c",
        "e.sql": "select x",
    }
    cycle, other = harness.errors(files)
    assert (cycle, other) == (Said("cycle", "a.sql", 1), Said("does_not_bind", "e.sql", 1))
    assert "a -> c -> b -> a" in cycle.text


def test_source_refs_keep_what_was_written_and_what_it_means(harness, tmp_path):
    (tmp_path / "x.csv").write_text("n\n1\n")
    sql = f"select 1 as one from {{{{ source('raw', 'orders') }}}}, a, '{tmp_path}/x.csv', range(3)"
    refs = harness.models({**A, "b.sql": sql})["b"].source_refs
    assert [(ref.raw, ref.table.schema, ref.kind, ref.internal, ref.source) for ref in refs] == [
        ('"raw"."orders"', "raw", SourceKind.SOURCE_KIND_TABLE, False, "raw.orders"),
        ("a", "main", SourceKind.SOURCE_KIND_TABLE, True, ""),
        (f"{tmp_path}/x.csv", "", SourceKind.SOURCE_KIND_FILE, False, ""),
        ("range()", "", SourceKind.SOURCE_KIND_FUNCTION, False, ""),
    ]


def step_of(harness, text, path="m.sql"):
    return harness.models({**A, path: text})["m"].step


def test_the_hash_ignores_comments_layout_descriptions_and_tests(harness):
    plain = step_of(harness, "select id, id + 1 from {{ ref('a') }}")
    text = header("description: Ids.", "tests: {id: [unique]}", sql="SELECT id, -- why\r\n  id+1\nFROM {{ref('a')}};")
    assert step_of(harness, text).hash == plain.hash


def test_the_hash_differs_with_all_that_decides_the_rows(harness):
    incremental = ("materialized: incremental", "unique_key: id")
    texts = [
        "select 1 as id",
        "select 1 as ID",
        "select 1.0 as id",
        "select '' as id",
        "select ' ' as id",
        "select null as id",
        "select id from a group by grouping sets ((id))",
        "select id from a group by grouping sets ((id), ())",
        header("materialized: table"),
        header("schema_name: other"),
        header(*incremental),
        header(*incremental, "watermark: id"),
        header(*incremental, "watermark: id", "lookback: 1"),
        header(*incremental, sql="select 1 as id {% if is_incremental() %} where false {% endif %}"),
    ]
    assert len({step_of(harness, text).hash for text in texts}) == len(texts)


@pytest.mark.parametrize(
    "expression",
    [
        *("now()", "current_date", "CURRENT_TIMESTAMP", "localtimestamp", "current_localtime()", "today()"),
        *("random()", "uuid()", "age(date '2020-01-01')", "ago(interval 1 day)", "current_setting('TimeZone')"),
        *("(from a select id using sample 1)", "(from a tablesample 50% select id)", "(select max(random()) over ())"),
        "(select count(*) from information_schema.tables)",
    ],
)
def test_what_may_give_other_rows_is_volatile(harness, expression):
    assert step_of(harness, f"select {expression} as value").volatility


def test_ordinary_sql_is_not_volatile(harness):
    sql = """select age(date '2020-01-01', date '2019-01-01') as a, 'now()' as b, coalesce(id, 1) as c, [1][1] as d,
             unnest([1]) as e, {'k': 1}.k as f, if(true, 1, error('no')) as g, rank() over () as h, kind.upper() as i,
             extract(year from date '2020-01-01') as j, kind like 'x%' as k, list_transform([1], x -> x + 1) as l,
             interval 1 day as m, trim(both 'x' from kind) as n, nullif(id, 2) as o, '{}'::json ->> 'a' as p
             from a, range(2)"""
    assert step_of(harness, sql).volatility == ""


def test_a_reader_of_an_ephemeral_model_takes_on_its_inputs_its_hash_and_its_volatility(harness):
    def reader(sql):
        return harness.models({"e.sql": header("materialized: ephemeral", sql=sql), "m.sql": "from {{ ref('e') }}"})[
            "m"
        ]

    first, second = reader("select id from raw.shops"), reader("select id, now() as t from raw.shops")
    assert [name.name for name in first.step.inputs] == ["shops"]
    assert first.step.hash != second.step.hash
    assert (first.step.volatility, second.step.volatility) == ("", "calls now()")
    assert list(columns(second)) == ["id", "t"]


def test_long_queries_and_long_chains_plan(harness):
    files = {f"m{n}.sql": f"select id from m{n - 1}" for n in range(1, 1500)}
    files["m0.sql"] = " union all ".join(f"select {n} as id" for n in range(900))
    files["sum.sql"] = "select " + " + ".join(["1"] * 400) + " as id"
    models = harness.models(files)
    assert columns(models["m1499"]) == columns(models["sum"]) == {"id": "INTEGER"}
