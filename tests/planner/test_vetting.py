"""What users' SQL may reach, wherever it stands."""

import duckdb
import pytest

from lakemill.errors import LakemillError, Reason
from lakemill.v1.planner_pb2 import VetQueryRequest
from lakemill_planner import limits
from tests.planner.harness import Harness, header

CLOSED = [
    "from postgres_query('__ducklake_metadata_lake', 'select 1')",
    "from __ducklake_metadata_lake.ducklake_table",
    'from "__DuckLake_Metadata_lake".public.ducklake_table',
    "from lake.__ducklake_metadata_lake.ducklake_table",
    "from ducklake_expire_snapshots('lake')",
    "from lake.merge_adjacent_files()",
    "from query('select 1')",
    "from query_table('raw.orders')",
    "from histogram('raw.orders', id)",
    "from duckdb_secrets()",
    "from duckdb_settings()",
    "from system.main.duckdb_databases()",
    "from duckdb_databases",
    "from main.duckdb_databases",
    "from lake.duckdb_databases",
    "from pg_catalog.pg_settings",
    "from pragma_database_list",
    "from (show databases)",
    "select getenv('HOME')",
    "select current_setting('s3_secret_access_key')",
    "select current_setting('s3_' || 'access_key_id')",
    "select ('allowed_directories').current_setting()",
    "select json_serialize_plan('select 1')",
    "select 1 order by (from range((select count(*) from duckdb_secrets())))",
    "with x as (from duckdb_databases), duckdb_databases as (select 1) from x",
    "pivot duckdb_settings() on name",
    "pivot raw.shops on city in (select name from duckdb_secrets())",
    "pivot raw.shops on city using max(getenv('HOME'))",
    "with pg_settings as (select 1) pivot raw.shops on city in (select setting from pg_settings)",
    "from 'https://files.invalid/x.csv'",
]


def vet(harness, sql):
    return harness.planner.VetQuery(VetQueryRequest(sql=sql))


def refusal(harness, sql):
    with pytest.raises(LakemillError) as caught:
        vet(harness, sql)
    assert caught.value.reason == Reason.BAD_QUERY
    return caught.value.message


@pytest.mark.parametrize("sql", CLOSED)
def test_the_metadata_settings_and_secrets_are_closed_even_locally(harness, sql):
    assert "not allowed" in refusal(harness, sql)
    assert [each.code for each in harness.errors({"m.sql": header("materialized: table", sql=sql)})] == ["not_allowed"]


SECRETS = "select count(*) from duckdb_secrets()"
INCREMENTAL = ("materialized: incremental", "unique_key: id")


@pytest.mark.parametrize(
    "files",
    [
        {"tests/t.sql": SECRETS},
        {"m.sql": header(f"tests: {{id: [{{not_null: {{where: 'id = ({SECRETS})'}}}}]}}")},
        {"m.sql": header(f"tests: {{'({SECRETS})': [unique]}}")},
        {"m.sql": header(f"tests: {{id: [{{accepted_values: {{quote: false, values: ['({SECRETS})']}}}}]}}")},
        {"m.sql": header(*INCREMENTAL, f"delta_keys_sql: {SECRETS}")},
        {"m.sql": header(*INCREMENTAL, "load_key: id", f"loads_sql: {SECRETS}")},
        {
            "m.sql": header(
                *INCREMENTAL, sql=f"select 1 as id {{% if is_incremental() %}} limit ({SECRETS}) {{% endif %}}"
            )
        },
        {
            "s.yml": f"sources: [{{name: raw, tables: [{{name: shops, loaded_at_query: '{SECRETS}', "
            f"freshness: {{warn_after: 1h}}}}]}}]"
        },
        {
            "s.yml": "sources: [{name: s, tables: [{name: t, meta: {external_location: 'duckdb_secrets()'}}]}]",
            "p.py": "def model(ctx, session):\n    return ctx.source('s', 't')",
        },
    ],
)
def test_every_place_that_holds_sql_is_vetted(harness, files):
    assert [each.code for each in harness.errors({"m.sql": "select 1", **files})] == ["not_allowed"]


def test_a_query_comes_back_with_the_tables_that_it_names(harness):
    vetted = vet(harness, "with t as (from raw.orders) select ';' from t, shops, _lakemill_failures.x; -- done")
    assert {(each.schema, each.name) for each in vetted.tables} == {
        ("raw", "orders"),
        ("main", "shops"),
        ("_lakemill_failures", "x"),
    }
    assert (vetted.reads_more, len(duckdb.extract_statements(f"from ({vetted.sql}\n)"))) == (False, 1)


@pytest.mark.parametrize(
    "sql",
    [
        "show tables",
        "from information_schema.columns",
        "from '/data/x.csv'",
        "pivot t on a",
        "select lake_macro()",
        "from snapshots()",
    ],
)
def test_a_query_that_may_read_more_than_its_tables_says_so(harness, sql):
    assert vet(harness, sql).reads_more


def test_a_deployment_reads_files_only_by_plain_paths_under_its_allowed_locations(harness, tmp_path):
    inbox, lake = tmp_path / "inbox", harness.settings.data
    inbox.mkdir()
    (inbox / "x.csv").write_text("n\n1\n")
    (inbox / "link").symlink_to(tmp_path)
    deployed = harness.deployed(str(inbox), "s3://bucket/in/", lake)
    assert deployed.models({"m.sql": f"from read_csv(['{inbox}/*.csv'], header = true)"})["m"].columns[0].name == "n"
    assert vet(deployed, "from 's3://bucket/in/2026/*.parquet'").reads_more
    for sql in [
        f"from '{tmp_path}/x.csv'",
        f"from '{inbox}-other/x.csv'",
        f"from '{inbox}/../x.csv'",
        f"from '{inbox}/link/x.csv'",
        f'from "{tmp_path}/x".csv',
        "from 'x.csv'",
        f"from read_csv('{inbox}/' || 'x.csv')",
        f"from read_csv(['{inbox}/x.csv', '{tmp_path}/x.csv'])",
        f"from read_text('{tmp_path}/*')",
        f"from read_parquet('{lake}raw/**')",
        "from 's3://bucket/in/../out/x.csv'",
        "from 's3://bucket/in/%2e%2e/x.csv'",
        "from 's3://bucket/in/x.csv?s3_endpoint=other.invalid'",
        "from 's3://bucket/inner/x.csv'",
        "from glob('s3://bucket/in*/x.csv')",
        f"from glob('{inbox}*/x.csv')",
    ]:
        assert "not allowed" in refusal(deployed, sql), sql


def test_a_pattern_cannot_reach_the_lakes_files_from_an_allowed_folder_above_them(harness):
    above = harness.settings.data.rstrip("/").rpartition("/")[0]
    assert "lake's own files" in refusal(harness.deployed(above), f"from read_parquet('{above}/*/raw/*/*.parquet')")


def test_an_attached_database_binds_locally_and_needs_the_operators_leave_in_a_deployment(harness, tmp_path):
    with duckdb.connect(tmp_path / "old.duckdb") as old:
        old.execute("create table items (sku text)")
    files = {"lakemill.yml": "attach: [{path: old.duckdb}]", "m.sql": "from old.main.items"}
    model = Harness(harness.settings, tmp_path).models(files)["m"]
    assert (model.columns[0].name, list(model.step.inputs), bool(model.step.volatility)) == ("sku", [], True)
    assert "not_allowed" in [each.code for each in harness.deployed().errors(files)]


@pytest.mark.parametrize(
    "path",
    [
        "postgresql://u:hunter2@/db?host=/nowhere",
        "postgres:///db?password=hunter2&host=/nowhere",
        "password = 'hunter2 x' host=/nowhere",
    ],
)
def test_an_attachment_never_holds_a_password(harness, path):
    manifest = harness.manifest(
        {"lakemill.yml": f'attach: [{{path: "{path}", type: postgres, alias: pg}}]', "m.sql": "select 1"}
    )
    assert "host=/nowhere" in manifest.attachments[0].location
    assert b"hunter2" not in manifest.SerializeToString()


BOMB = "models: []\na0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    "files",
    [
        {"p.yml": BOMB},
        {"p.yml": "models: &a [*a]"},
        {"p.yml": "models: " + "[" * 500 + "]" * 500},
        {"m.sql": "select " + "(" * 200_000 + "1" + ")" * 200_000},
        {"m.sql": "select " + "abs(" * 2_000 + "1" + ")" * 2_000},
        {"m.sql": "select 1 " + " " * limits.TEXT_BYTES},
        {f"m{n}.md": "" for n in range(limits.FILES + 1)},
    ],
    ids=["aliases", "alias loop", "deep yaml", "parentheses", "calls", "long file", "many files"],
)
def test_input_past_a_limit_is_refused(harness, files):
    assert [each.code for each in harness.errors({"m.sql": "select 1", **files})] == ["limit_exceeded"]


def test_an_empty_name_after_from_is_refused(harness):
    assert [each.code for each in harness.errors({"m.sql": "from ''"})] == ["syntax_error"]
