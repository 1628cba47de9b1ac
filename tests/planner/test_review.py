"""Comparing versions, tracing columns and writing contracts."""

import json
from importlib import resources

import jsonschema
import pytest
import yaml

from lakemill.errors import LakemillError, Reason
from lakemill.jsonform import word
from lakemill.v1 import planner_pb2 as api
from lakemill.v1.manifest_pb2 import ChangeKind, ColumnName, ProjectManifest
from lakemill.v1.step_pb2 import TableName
from tests.planner.harness import header

FILES = {"a.sql": "select id, city, 1 as spare from raw.shops", "b.sql": "select id from a", "c.sql": "select 1 as n"}


def compare(harness, before, after, reader=None, **options):
    readers = (
        [ProjectManifest(project="other", manifest=harness.manifest(reader, default_schema="o"))] if reader else []
    )
    request = api.CompareRequest(
        project="shop", before=harness.manifest(before), after=harness.manifest(after, **options), readers=readers
    )
    return harness.planner.Compare(request).changes


def test_changes_name_the_models_the_columns_and_what_lies_downstream(harness):
    after = {
        "a.sql": "select id, 5 as city, 2 as new from raw.shops",
        "b.sql": FILES["b.sql"],
        "d.sql": "select 1 as n",
    }
    changes = compare(harness, FILES, after, {"x.sql": "from main.b", "y.sql": "from x", "z.sql": "select 1"})
    assert {each.model: word(ChangeKind, each.kind) for each in changes.models} == {
        "a": "changed",
        "c": "removed",
        "d": "added",
    }
    assert [(each.column, each.old_type, each.new_type) for each in changes.models[0].columns] == [
        ("city", "VARCHAR", "INTEGER"),
        ("new", "", "INTEGER"),
        ("spare", "INTEGER", ""),
    ]
    assert [(each.project, each.model) for each in changes.downstream] == [
        ("shop", "b"),
        ("other", "x"),
        ("other", "y"),
    ]
    assert ([each.code for each in changes.warnings], list(changes.breaking)) == (["orphaned_table"], [])


def test_removing_a_model_breaks_what_still_reads_its_table(harness):
    [error] = compare(harness, FILES, {"b.sql": FILES["b.sql"]}).breaking
    assert (error.code, "read by shop.b" in error.message) == ("table_removed", True)
    assert not compare(harness, FILES, {"b.sql": "select id from {{ source('main', 'a') }}"}).breaking
    assert not compare(
        harness, FILES, FILES | {"a.sql": header("materialized: ephemeral", sql=FILES["a.sql"])}
    ).breaking


def test_a_new_description_changes_no_rows(harness):
    changes = compare(harness, FILES, FILES | {"a.sql": header("description: Shops.", sql=FILES["a.sql"])})
    assert ([(each.model, each.affects_rows) for each in changes.models], list(changes.downstream)) == (
        [("a", False)],
        [],
    )


def test_a_new_default_schema_is_warned_of(harness):
    assert "default_schema_changed" in [
        each.code for each in compare(harness, FILES, FILES, default_schema="x").warnings
    ]


@pytest.mark.parametrize(
    ("reader", "breaks"),
    [
        ("select city from main.a", True),
        ("select id from main.a where CITY = 'x'", True),
        ("from main.a", True),
        ("select a.id from main.a join raw.shops using (city)", True),
        ("with s as (select * from main.a) select upper(city) as c from s", True),
        ("select columns('c.*') from main.a", True),
        ("select id from main.a", False),
        ("with s as (select * from main.a) select id from s", False),
        ("select a.id, shops.city from main.a, raw.shops", False),
        ("select count(*) as n from main.a", False),
    ],
)
def test_removing_a_column_breaks_just_the_projects_that_read_it(harness, reader, breaks):
    changes = compare(harness, FILES, FILES | {"a.sql": "select id, 1 as spare from raw.shops"}, {"x.sql": reader})
    assert [(each.code, "other.x" in each.message) for each in changes.breaking] == [("column_removed", True)] * breaks


def test_an_enforced_contract_may_grow_but_not_shrink_or_change(harness):
    def version(columns, sql):
        return {"m.sql": header(f"contract: {{enforced: true, columns: {{{columns}}}}}", sql=sql)}

    first = version("id: int", "select 1 as id")
    for after, broken in [
        (version("id: integer, n: int", "select 1 as id, 2 as n"), False),
        (version("id: text", "select 'x' as id"), True),
        (version("n: int", "select 1 as n"), True),
        ({"m.sql": "select 1 as id"}, True),
        ({"other.sql": "select 1 as id"}, True),
    ]:
        assert [each.code for each in compare(harness, first, after).breaking] == ["contract_broken"] * broken


def trace(harness, projects, name):
    schema, table, column = name.split(".")
    request = api.TraceColumnRequest(
        column=ColumnName(table=TableName(schema=schema, name=table), column=column),
        projects=[
            ProjectManifest(project=each, manifest=harness.manifest(files, default_schema=each))
            for each, files in projects.items()
        ],
    )
    lineage = harness.planner.TraceColumn(request).lineage

    def edges(found):
        return {" > ".join(f"{end.table.name}.{end.column}" for end in (edge.source, edge.target)) for edge in found}

    return edges(lineage.upstream), edges(lineage.downstream), [each.model for each in lineage.warnings]


PROJECTS = {
    "p": {
        "base.sql": header("materialized: ephemeral", sql="select * from raw.orders"),
        "stg.sql": 'with o as (from {{ ref("base") }}) select * exclude (amount), amount * 2 as "Gross Amount" from o',
        "both.sql": 'select "gross amount" as total, id from stg union all select id, id from raw.shops',
        "sums.sql": "select id, sum(total), (select max(city) from raw.shops) as city from p.both group by all",
        "py.py": "def model(ctx, session):\n    return ctx.ref('both')",
    },
    "q": {"far.sql": "select total.round() as rounded from p.both"},
}


def test_a_column_is_traced_through_ctes_stars_unions_and_projects(harness):
    upstream, downstream, untraced = trace(harness, PROJECTS, "p.both.TOTAL")
    assert upstream == {"stg.Gross Amount > both.total", "shops.id > both.total", "orders.amount > stg.Gross Amount"}
    assert downstream == {"both.total > sums.sum(total)", "both.total > far.rounded"}
    assert untraced == ["py"]
    assert trace(harness, PROJECTS, "raw.shops.city")[:2] == (set(), {"shops.city > sums.city"})


@pytest.mark.parametrize(("name", "words"), [("p.both.totl", "'total'"), ("p.bth.total", "'p.both'")])
def test_tracing_what_is_not_there_says_so(harness, name, words):
    with pytest.raises(LakemillError, match=words) as caught:
        trace(harness, PROJECTS, name)
    assert caught.value.reason == Reason.NOT_FOUND


def test_contracts_are_valid_and_promise_only_what_the_tests_hold(harness):
    tests = "tests: {id: [not_null, unique], amount: [{not_null: {severity: warn}}], "
    tests += "shop_id: [{not_null: {where: id > 1}}]}"
    files = {
        "models/staging/s.sql": header("owner: sales", "description: 'Orders: all.'", tests, sql="from raw.orders"),
        "models/m.sql": header(
            "materialized: incremental", "unique_key: id", sql="select id, [1] as l, {'a': 1} as s from s"
        ),
        "models/p.py": "def model(ctx, session): ...",
        "tests/t.sql": "{{ config(error_if='> 5') }} from {{ ref('m') }} where id < 0",
    }
    request = api.RenderContractsRequest(
        project=ProjectManifest(project="shop", manifest=harness.manifest(files)), version=3
    )
    contracts = {each.model: each for each in harness.planner.RenderContracts(request).contracts}
    documents = {name: yaml.safe_load(each.yaml) for name, each in contracts.items()}
    schema = json.loads((resources.files("open_data_contract_standard") / "schema.json").read_text())
    for document in documents.values():
        jsonschema.validate(document, schema)
    assert {name: (each.layer, each.owner) for name, each in contracts.items()} == {
        "s": ("staging", "sales"),
        "m": ("curated", ""),
        "p": ("curated", ""),
    }
    properties = documents["s"]["schema"][0]["properties"]
    assert [(each["name"], each["logicalType"], "required" in each, "unique" in each) for each in properties] == [
        ("id", "integer", True, True),
        ("shop_id", "integer", False, False),
        ("amount", "number", False, False),
        ("updated_at", "timestamp", False, False),
    ]
    assert documents["m"]["schema"][0]["properties"][0]["primaryKey"]


def test_the_whole_tree_is_given_on_request(harness):
    [tree] = harness.planner.ParseAst(api.ParseAstRequest(queries=["select 'it''s' from t"])).trees
    assert json.loads(tree)["statements"][0]["node"]["from_table"]["table_name"] == "t"
