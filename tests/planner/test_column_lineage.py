"""Column lineage: exact edges for each piece of DuckDB's SQL, and agreement with the engine on random queries."""

import random

import duckdb
import pytest

from lakemill.tables import Table
from lakemill.v1 import planner_pb2 as api
from lakemill.v1.manifest_pb2 import SOURCE_KIND_ATTACHED, SOURCE_KIND_FILE, ColumnName, ProjectManifest
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.review.column_flow import ColumnFlows
from lakemill_planner.review.models import TableShapes
from tests.planner.harness import Harness, header

TABLES = """
    create schema lin;
    create table lin.t (id int, a int, b int, c int);
    create table lin.u (id int, d int, e int, a int);
    create table lin.n (k varchar, s struct(x int, y int), l int[], "Order No." int, v int);
"""


@pytest.fixture(scope="module")
def shapes(harness):
    with harness.lake() as lake:
        lake.execute(f"use lake; {TABLES}")
        lake.execute("insert into lin.n (k, v) values ('north', 1), ('south_east', 2)")
        lake.execute("create macro lin.first_of(x, y := 0) as x, (x, y, z) as z")
        lake.execute("create macro lin.plus_top(x) as lin.first_of(x) + (select max(d) from lin.u)")
    yield LakeShapes(harness.settings)
    with harness.lake() as lake:
        lake.execute("use lake; drop macro lin.plus_top; drop macro lin.first_of; drop schema lin cascade")


def trace(harness, manifest, table, column):
    name = ColumnName(table=Table(*table.split(".")).message, column=column)
    request = api.TraceColumnRequest(column=name, projects=[ProjectManifest(project="p", manifest=manifest)])
    return harness.planner.TraceColumn(request).lineage


def edges(found):
    return {" > ".join(f"{end.table.name}.{end.column}" for end in (edge.source, edge.target)) for edge in found}


def sources(harness, manifest, column):
    """Gives the sources of a column of the model `m` as "table.column", in order and joined by spaces."""
    lineage = trace(harness, manifest, "main.m", column)
    assert list(lineage.warnings) == []
    return " ".join(sorted(f"{edge.source.table.name}.{edge.source.column}" for edge in lineage.upstream))


EXACT = {
    "select null as x, {'p': a, 'q': null} as y, [] as z from lin.t": {"x": "", "y": "t.a", "z": ""},
    "select a, b from lin.t union all by name select e as b, d as a from lin.u": {"a": "t.a u.d", "b": "t.b u.e"},
    "select a from lin.t union by name select d from lin.u": {"a": "t.a", "d": "u.d"},
    "select a from lin.t except select d from lin.u": {"a": "t.a"},
    "select a from lin.t intersect select d from lin.u": {"a": "t.a u.d"},
    "select y, b from lin.t q(x, y)": {"y": "t.a", "b": "t.b"},
    "with w(x, y) as (from lin.t) select y from w": {"y": "t.a"},
    "select * exclude (id) replace (a + c as a) rename (b as z) from lin.t": {"a": "t.a t.c", "z": "t.b", "c": "t.c"},
    r"select max(columns('^([ab])$')) as 'top_\1' from lin.t": {"top_a": "t.a", "top_b": "t.b"},
    "select coalesce(*columns('^[de]')) as x from lin.u": {"x": "u.d u.e"},
    "select a from lin.t join lin.u using (a)": {"a": "t.a"},
    "select a from lin.t right join lin.u using (a)": {"a": "u.a"},
    "select a, d from lin.t natural full join lin.u": {"a": "t.a u.a", "d": "u.d"},
    "select b, d from lin.t asof join lin.u on t.a >= u.a": {"b": "t.b", "d": "u.d"},
    "select b, d from lin.t positional join lin.u": {"b": "t.b", "d": "u.d"},
    "select b, d from lin.t left join lin.u on t.a + u.a = 1 or c = e": {"b": "t.b", "d": "u.d"},
    "select b from lin.t anti join lin.u using (id) where c > 0 order by a limit 3": {"b": "t.b"},
    "select a + 1 as x, x * b as y, #4 as z from lin.t": {"x": "t.a", "y": "t.a t.b", "z": "t.c"},
    "select list_transform(l, lambda k: k + v) as x from lin.n": {"x": "n.l n.v"},
    "select [v for v in l] as x from lin.n": {"x": "n.l"},
    'select unnest(s), "Order No." from lin.n': {"x": "n.s", "y": "n.s", "Order No.": "n.Order No."},
    "select p.*, p from (select {'x': a, 'Y': b} as p from lin.t)": {"x": "t.a", "Y": "t.b", "p": "t.a t.b"},
    "select r.b from (select t as r from lin.t)": {"b": "t.b"},
    "select k, x, i from lin.n, unnest(l) with ordinality z(x, i)": {"k": "n.k", "x": "n.l", "i": "n.l"},
    "select x, a from lin.t, range(3) with ordinality r(x, i)": {"x": "", "a": "t.a"},
    "select x, y from lin.t, range(b) r(x), lateral (select x + c as y)": {"x": "t.b", "y": "t.b t.c"},
    "select x from unnest((select list(d) from lin.u)) z(x)": {"x": "u.d"},
    "select x, y from lin.t, (values (a, 1), (b, 2)) z(x, y)": {"x": "t.a t.b", "y": ""},
    "select sum(a) over (partition by b order by c) as x from lin.t": {"x": "t.a t.b t.c"},
    "select a, lag(b, id, c) over () as x from lin.t qualify x > 0": {"a": "t.a", "x": "t.b t.c t.id"},
    "select a, list(b order by c) as x, count(*) as n from lin.t group by a": {"x": "t.a t.b t.c", "n": "t.a"},
    "select grouping(b) as g, a from lin.t group by cube (a, b)": {"g": "t.b", "a": "t.a"},
    "select sum(a) filter (b > 0) as x, count(*) as n from lin.t": {"x": "t.a t.b", "n": ""},
    "select (select max(d) from lin.u where u.id = t.id) as x from lin.t": {"x": "u.d"},
    "select (select d + b from lin.u where u.id = t.id limit 1) as x from lin.t": {"x": "t.b u.d"},
    "select a in (select d from lin.u) as x from lin.t": {"x": "t.a u.d"},
    "with recursive r(x, y, z) as (select a, b, c from lin.t union select y, z, 0 from r) from r": {
        "x": "t.a t.b t.c",
        "y": "t.b t.c",
        "z": "t.c",
    },
    "pivot lin.t on a in (1, 2 as two) using sum(b) group by id": {"id": "t.id", "two": "t.a t.b t.id"},
    f"from (select a, b from lin.t) pivot (sum(b) for a in {tuple(range(30))})": {"29": "t.a t.b"},
    "unpivot lin.t on a, b": {"c": "t.c", "name": "", "value": "t.a t.b"},
    "unpivot lin.u on (id, d), (e, a) into name n value x, y": {"x": "u.e u.id", "y": "u.a u.d"},
    "select north_n + south_east_n as x, id from (pivot (from lin.n, lin.t) on k using sum(v) as n group by id)": {
        "x": "n.k n.v t.id",
        "id": "t.id",
    },
    'select "1_2" as x from (pivot lin.t on a in (from lin.u select d), b + 1 using max(c) group by id)': {
        "x": "t.a t.b t.c t.id"
    },
    "select lin.plus_top(a) as x, lin.first_of(a, b, c) as y from lin.t": {"x": "t.a u.d", "y": "t.c"},
    "select q.a from lin.t q at (version => 1)": {"a": "t.a"},
}


@pytest.mark.parametrize("sql", EXACT)
def test_a_column_comes_from_just_the_columns_that_it_is_computed_from(harness, shapes, sql):
    manifest = harness.manifest({"m.sql": header("materialized: table", sql=sql)})
    assert {column: sources(harness, manifest, column) for column in EXACT[sql]} == EXACT[sql]


@pytest.mark.parametrize("select", ["*", "columns('north|south')"])
def test_a_pivot_without_a_list_is_traced_into_the_columns_that_it_built(harness, shapes, select):
    sql = f'select {select} from (pivot lin.n on k using sum(v) as total, max("Order No.") as last group by l)'
    manifest = harness.manifest({"m.sql": header("materialized: table", sql=sql)})
    assert [each.code for each in trace(harness, manifest, "lin.n", "v").warnings] == ["untraced"]
    with harness.lake() as lake:
        lake.execute(f"use lake; create table main.m as {sql}")
        try:
            assert edges(trace(harness, manifest, "lin.n", "v").downstream) == {
                "n.v > m.north_total",
                "n.v > m.south_east_total",
            }
            assert sources(harness, manifest, "north_last") == "n.Order No. n.k n.l"
        finally:
            lake.execute("drop table main.m")


def test_lineage_names_the_files_and_attached_tables_that_it_ends_at(harness, shapes, tmp_path):
    (tmp_path / "bank.csv").write_text("fee,amount\n1,2\n")
    with duckdb.connect(tmp_path / "old.duckdb") as old:
        old.execute(f"create table rates as select 1 as rate; copy rates to '{tmp_path}/r.parquet'")
    sql = """
        select bank.amount * old.main.rates.rate as x, q.f as y, read_parquet.filename as z
        from 'bank.csv', old.main.rates, read_csv('b*.csv', header = (true)) q(f), read_parquet(['r.parquet'])
    """
    here = Harness(harness.settings, tmp_path)
    manifest = here.manifest({"lakemill.yml": "attach: [{path: old.duckdb}]", "m.sql": sql})
    found = [edge.source for column in "xyz" for edge in trace(here, manifest, "main.m", column).upstream]
    assert {(each.kind, each.table.schema, each.table.name, each.column) for each in found} == {
        (SOURCE_KIND_FILE, "", "bank.csv", "amount"),
        (SOURCE_KIND_ATTACHED, "old.main", "rates", "rate"),
        (SOURCE_KIND_FILE, "", "b*.csv", "fee"),
        (SOURCE_KIND_FILE, "", "r.parquet", "filename"),
    }
    (tmp_path / "bank.csv").unlink()
    [warning] = trace(here, manifest, "main.m", "x").warnings
    assert "bank.csv" in warning.message


def test_an_ephemeral_model_is_traced_through_and_from(harness, shapes):
    manifest = harness.manifest(
        {
            "first.sql": header("materialized: ephemeral", sql="select a + b as x, c from lin.t"),
            "second.sql": header("materialized: ephemeral", sql="select x as y, c from {{ ref('first') }}"),
            "m.sql": "select y as z, c from {{ ref('second') }}",
        }
    )
    assert sources(harness, manifest, "z") == "t.a t.b"
    first, second = trace(harness, manifest, "main.first", "x"), trace(harness, manifest, "main.second", "y")
    assert edges(first.downstream) == {"first.x > m.z"}
    assert edges(second.upstream) == {"first.x > second.y", "t.a > first.x", "t.b > first.x"}


def test_an_incremental_model_has_the_edges_of_its_batches_too(harness, shapes):
    sql = "select id, a, {% if is_incremental() %} b + (select max(a + x) from {{ this }}) {% else %} c {% endif %} x"
    manifest = harness.manifest(
        {"m.sql": header("materialized: incremental", "unique_key: id", sql=f"{sql} from lin.t")}
    )
    assert sources(harness, manifest, "x") == "m.a t.a t.b t.c"
    assert edges(trace(harness, manifest, "lin.t", "a").downstream) == {"t.a > m.a", "m.a > m.x"}


def columns_read(shapes, manifest, model):
    with ColumnFlows(shapes, TableShapes({}, shapes)) as flows:
        return flows.columns_read(model.step, manifest, Table("lin", "t"))


@pytest.mark.parametrize(
    ("sql", "read"),
    [
        ("select count(*) as n from lin.t", ""),
        ("select d from lin.u where exists (select * from lin.t where t.id = u.id)", "id"),
        ("select d from lin.u natural join lin.t", "a id"),
        ("select a from (select distinct * from lin.t)", "a b c id"),
        ("select a from (from lin.t union all from lin.t)", "a"),
        ("select a from (from lin.t union all from lin.u)", "a b c id"),
        ("select columns('^[ab]') from lin.t order by c", "a b c"),
        ("select a from (select a, b from lin.t)", "a b"),
        ("select a from (select * exclude (c) from lin.t)", "a c"),
        ("select y from lin.t q(x, y)", "a id"),
        ("select typeof(b) as x from lin.t", "b"),
        ("select hash(t) as x from lin.t", "a b c id"),
        ("pivot lin.t on a using sum(b) group by id", "a b id"),
        ("pivot lin.u on a in (select c from lin.t) using sum(d)", "c"),
        ("select a from lin.t {% if is_incremental() %} where b > 0 {% endif %}", "a b"),
    ],
)
def test_a_model_reads_just_the_columns_that_it_cannot_do_without(harness, shapes, sql, read):
    fields = ("materialized: incremental", "unique_key: a") if "is_incremental" in sql else ("materialized: table",)
    manifest = harness.manifest({"m.sql": header(*fields, sql=sql)})
    assert columns_read(shapes, manifest, manifest.models[0]) == set(read.split())


# Each turns the columns id, a, b and c of {t} into new ones of those names. {x}, {y} and {z} are a, b and c in any
# order. Filters and joins go by `id` alone, which the test never changes, so no change is excused.
LAYERS = [
    "select id, {x} as a, {y} + 1 as b, 7 as c from {t}",
    "select * replace ({x} * 2 as {y}) from {t} where id > 1",
    "select * exclude ({x}) rename ({y} as {x}), {z} as {y} from {t}",
    "select id, p as a, q as b, r as c from (select {x}, id, {y}, {z} from {t}) w(r, id, p, q)",
    "select id, {x} + 1 as a, {y} as b, w as c from (select *, {z} as v, v + 1 as w from {t})",
    "select id, a, b, c from {t} union all by name select d as {x}, id + 9 as id, e as {y} from lin.u",
    "select id, {x} as a, d as b, {y} as c from {t} full join (select id, d from lin.u) using (id)",
    "select id, max(columns('^[abc]$')) from {t} group by id",
    "select min(id) as id, {x} % 3 as a, sum({y}) as b, count(*) as c from {t} group by 2",
    "select id, sum({x}) over (partition by {y} % 2) as a, rank() over (order by {z}) as b, {x} as c from {t}",
    "select id, (select max(d + w.{x}) from lin.u where u.id <= w.id) as a, {y} as b, {z} as c from {t} w",
    "select id, ({x} in (select e from lin.u))::int as a, {y} as b, (select min(a) from lin.u) as c from {t}",
    "select id, list_sum(list_transform([{x}, 1], lambda {z}: {z} + {y})) as a, {x} as b, 0 as c from {t}",
    "select id, unnest(s) from (select id, {{'a': {x}, 'b': {y}, 'c': {z}}} as s from {t})",
    "select id, v as a, {z} as b, w as c from {t}, unnest([{x}, {y}]) l(v), lateral (select v + {z} as w)",
    "pivot (select id, {x} % 3 as k, {y} as v from {t}) on k in (0 as a, 1 as b, 2 as c) using sum(v)",
    "select id, value as a, {z} as b, 1 as c from (unpivot {t} on {x}, {y})",
    "with recursive r(n, id, a, b, c) as (select 0, id, a, b, c from {t} union all "
    "select n + 1, id, {x}, {y}, {z} from r where n < 2) select * exclude (n) from r",
    "with w as (from {t}) select l.id, l.{x} as a, r.{y} as b, r.{z} as c from w l join w r on l.id = r.id + 1",
]


def random_query(chance):
    layers = chance.choices(LAYERS, k=3)
    sql = "lin.t"
    for layer in layers:
        x, y, z = chance.sample("abc", 3)
        sql = f"({layer.format(t=sql, x=x, y=y, z=z)})"
    return f"select {', '.join(chance.sample('abc', 2))} from {sql}"


def values_by_column(engine, sql):
    result = engine.sql(sql)
    rows = result.fetchall()
    return {name: {row[at] for row in rows} for at, name in enumerate(result.columns)}


def test_what_changes_with_a_source_column_is_in_its_lineage(harness, shapes):
    chance, engine = random.Random(14), duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    engine.execute(TABLES)
    for table in "tu":
        rows = (str((number, *chance.choices(range(20), k=3))) for number in range(8))
        engine.execute(f"insert into lin.{table} values {', '.join(rows)}")
    queries = {f"q{number}": random_query(chance) for number in range(60)}
    manifest = harness.manifest({f"{name}.sql": sql.replace("{'", "{ '") for name, sql in queries.items()})
    before = {name: values_by_column(engine, sql) for name, sql in queries.items()}
    read = {model.name: columns_read(shapes, manifest, model) for model in manifest.models}
    changes = 0
    for table, column in ("ta", "tb", "tc", "ud", "ue", "ua"):
        lineage = trace(harness, manifest, f"lin.{table}", column)
        traced = {(edge.target.table.name, edge.target.column) for edge in lineage.downstream}
        assert list(lineage.warnings) == []
        assert traced <= {(name, output) for name in queries for output in before[name]}
        engine.execute(f"begin; update lin.{table} set {column} = {column} * 7 + id * id + 1")
        for name, sql in queries.items():
            after = values_by_column(engine, sql)
            changed = {(name, output) for output in after if after[output] != before[name][output]}
            assert changed <= traced, (table, column, sql)
            changes += len(changed)
        engine.execute(f"rollback; begin; alter table lin.t drop column {column}" if table == "t" else "select 1")
        for name in (name for name in queries if table == "t" and column not in read[name]):
            assert values_by_column(engine, queries[name]) == before[name], (column, queries[name])
        engine.execute("rollback")
    assert changes > len(queries)
