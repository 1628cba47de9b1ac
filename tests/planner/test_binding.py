"""What a plan finds out from the shapes of the real tables."""

import random

import pytest

from lakemill.v1.step_pb2 import Severity
from tests.planner.harness import Harness, Said, columns, header, said

TABLE = "materialized: table"


def test_a_mistyped_column_is_placed_and_its_descendants_stay_quiet(harness):
    files = {"a.sql": header(TABLE, sql="select id,\n amont\nfrom raw.orders"), "b.sql": "select anything from a"}
    [error] = harness.errors(files)
    assert error == Said("does_not_bind", "a.sql", 4)
    assert "did you mean 'amount'?" in error.text


def test_a_table_that_is_not_loaded_yet_gives_one_warning_and_no_error(harness):
    manifest = harness.manifest(
        {"a.sql": "select 1\nfrom raw.ordres", "b.sql": "select x from a", "c.sql": "select y from b"}
    )
    [warning] = said(manifest, Severity.SEVERITY_WARN)
    assert (warning, len(manifest.diagnostics)) == (Said("missing_table", "a.sql", 2), 1)
    assert "raw.orders" in warning.text
    assert all(model.unchecked and not model.columns for model in manifest.models)


def test_children_see_the_types_that_the_lake_will_store(harness):
    sql = "select sum(id) as total, 'a'::enum('a') as kind, [1, 2]::int[2] as pair, null as nothing from raw.orders"
    models = harness.models({"t.sql": header(TABLE, sql=sql), "v.sql": sql, "child.sql": "from t"})
    assert columns(models["child"]) == {"total": "BIGINT", "kind": "VARCHAR", "pair": "INTEGER[]", "nothing": "INTEGER"}
    assert columns(models["v"])["total"] == "HUGEINT"


@pytest.mark.parametrize("value", ["union_value(a := 1)", "'1'::bit", "1::bignum", "(1, 2)", "[(1, 2)]"])
def test_a_type_that_the_lake_cannot_store_is_refused_in_a_table_and_not_in_a_view(harness, value):
    sql = f"select {value} as odd"
    [error] = harness.errors({"t.sql": header(TABLE, sql=sql), "v.sql": sql, "child.sql": "select 1 from v"})
    assert (error.code, error.path, "'odd'" in error.text) == ("unstorable_type", "t.sql", True)


def test_two_columns_of_one_name_are_refused(harness):
    assert harness.errors({"m.sql": "from raw.orders, raw.shops"}) == [Said("duplicate_column", "m.sql", 1)]


def test_an_enforced_contract_is_checked_column_by_column(harness):
    contract = ("contract: {enforced: true}", "columns:", "  id: text", "  gone: int", "  amount: numeric(10,2)")
    errors = harness.errors({"m.sql": header(*contract, sql="select id, amount, shop_id from raw.orders")})
    assert errors == [Said("contract_mismatch", "m.sql", line) for line in (2, 4, 5)]


def test_the_batch_of_an_incremental_model_and_the_tests_bind_too(harness):
    sql = "from raw.orders\n{% if is_incremental() %}\nwhere id > (select max(t.nope) from {{ this }} t)\n{% endif %}"
    text = header("materialized: incremental", "tests: {absent: [not_null]}", sql=sql)
    assert harness.errors({"m.sql": text}) == [Said("does_not_bind", "m.sql", 3), Said("does_not_bind", "m.sql", 6)]


def test_a_table_that_nothing_produces_in_a_written_schema_is_listed_with_its_readers(harness):
    files = {"a.sql": header("schema_name: raw", sql="from raw.shops"), "b.sql": "from raw.shops"}
    [warning] = said(harness.manifest(files), Severity.SEVERITY_WARN)
    assert (warning.code, "read by a, b" in warning.text) == ("unproduced_table", True)


def test_a_plan_sees_each_change_of_a_source(harness):
    files = {"m.sql": "from moving.t", "n.sql": "from moving.v"}
    with harness.lake() as lake:
        for change, expected in [
            ("create schema moving", {}),
            ("create table moving.t (a int); create view moving.v as from moving.t", {"a": "INTEGER"}),
            ("alter table moving.t add column b date", {"a": "INTEGER", "b": "DATE"}),
            ("alter table moving.t drop column b", {"a": "INTEGER"}),
            ("alter table moving.t alter a type bigint", {"a": "BIGINT"}),
            ("alter table moving.t rename a to c", {"c": "BIGINT"}),
            ("create or replace table moving.t (d text)", {"d": "VARCHAR"}),
            ("drop table moving.t", {}),
        ]:
            lake.execute(change)
            assert [columns(model) for model in harness.manifest(files).models] == [expected, expected], change


def test_a_plan_sees_each_change_of_a_file(harness, tmp_path):
    harness, files = Harness(harness.settings, tmp_path), {"m.sql": "from read_csv('data/*.csv')"}
    assert harness.models(files)["m"].unchecked
    (tmp_path / "data").mkdir()
    for text, expected in [("a\n1\n", ["a"]), ("a,b\n1,2\n", ["a", "b"])]:
        (tmp_path / "data/x.csv").write_text(text)
        assert list(columns(harness.models(files)["m"])) == expected


def test_a_view_that_failed_to_bind_is_tried_again_by_the_next_plan(harness, tmp_path):
    (file := tmp_path / "rates.csv").write_text("rate\n2\n")
    with harness.lake() as lake:
        lake.execute(f"create view raw.rates as from read_csv('{file}')")
    away, files = file.rename(tmp_path / "away"), {"m.sql": "from raw.rates"}
    assert harness.models(files)["m"].unchecked
    away.rename(file)
    assert columns(harness.models(files)["m"]) == {"rate": "BIGINT"}


def test_a_macro_of_the_lake_is_volatile_and_an_unknown_function_is_an_error(harness):
    with harness.lake() as lake:
        lake.execute("create macro with_tax(x) as x * 1.2")
    assert "with_tax" in harness.models({"m.sql": "select with_tax(1) as n"})["m"].step.volatility
    assert harness.errors({"m.sql": "select with_tux(1) as n"}) == [Said("does_not_bind", "m.sql", 1)]


EDITS = {
    "a.sql": [
        "select 1 as id",
        "select 'x' as id, 2 as n",
        header("schema_name: s"),
        header("table_name: A"),
        header("materialized: ephemeral"),
        "selec",
        None,
    ],
    "b.sql": [
        "from {{ ref('a') }}",
        "from main.a",
        "select {{ f() }} as id",
        header(TABLE, sql="from {{ source('s', 't') }}"),
        header("name: a"),
        header("enabled: false"),
        None,
    ],
    "c.sql": [
        "select id from {{ ref('b') }}",
        header("materialized: ephemeral", sql="from b"),
        "select {{ var('v', 1) }} as id",
        None,
    ],
    "d.sql": ["from {{ ref('c') }}", "from c, {{ source('s', 't') }} t select t.id"],
    "seeds/e.csv": ["id\n1\n", "id\nx\n", None],
    "p.yml": [
        "models: [{name: c, columns: [{name: id, tests: [unique, {relationships: {to: b, field: id}}]}]}]",
        "\nmodels: [{name: c, description: \"{{ doc('d') }}\", config: {alias: k}, tests: {id: [not_null]}}]",
        None,
    ],
    "s.yml": [
        "sources: [{name: s, schema: raw, tables: [{name: t, identifier: shops, tests: {id: [unique]}}]}]",
        "sources: [{name: s, schema: main, tables: [{name: t, identifier: e}]}]",
        None,
    ],
    "d.md": ["{% docs d %}One.{% enddocs %}", "{% docs d %}Two.{% enddocs %}"],
    "macros/f.sql": ["{% macro f() %}1{% endmacro %}", "{% macro f() %}(from {{ ref('a') }} select id){% endmacro %}"],
    "tests/t.sql": ["from {{ ref('a') }}, {{ ref('c') }} select 1", "from raw.shops", None],
    "lakemill.yml": ["name: p", "name: p\nvars: {v: 2.5}", "name: p\nmodels: {+materialized: table}"],
}


def test_a_plan_that_remembers_equals_one_that_starts_afresh(harness):
    choose = random.Random(4).choice
    files = {path: texts[0] for path, texts in EDITS.items()}
    for _ in range(60):
        path = choose([*EDITS, "a.sql", "b.sql", "c.sql", "p.yml"])
        files[path] = choose(EDITS[path])
        present = {path: text for path, text in files.items() if text}
        warm, cold = harness.plan(present), harness.plan(present, fresh=True)
        assert (list(warm.models), list(warm.diagnostics)) == (list(cold.models), list(cold.diagnostics)), present


def test_a_bare_name_is_looked_up_in_the_default_schema_and_then_in_main(harness):
    with harness.lake() as lake:
        lake.execute("create schema near; create table near.twin (near int)")
        lake.execute("create table main.twin (far int); create table main.lone (lone int)")
    models = harness.models({"own.sql": "select 1 as own", "m.sql": "from twin, lone, own"}, default_schema="near")
    assert list(columns(models["m"])) == ["near", "lone", "own"]


def test_a_negative_lookback_is_called_that(harness):
    settings = ("materialized: incremental", "unique_key: id", "watermark: id", "lookback: -2")
    assert "cannot be negative" in harness.errors({"m.sql": header(*settings)})[0].text
