"""What models, tests, templates and queries may reach, in a deployment and locally. Every target is a canary."""

import re

import duckdb
import pytest

from lakemill.v1.lake_pb2 import QueryRequest
from lakemill.v1.lake_pb2_grpc import LakeServiceStub
from tests.deployment.rig.services import SERVICE_TOKEN

CLOSED_EVERYWHERE = [
    "from read_csv('{server}/closed/a.csv')",
    "from '{server}/closed/a.csv'",
    "from read_csv('{server}/open/../closed/a.csv')",
    "from read_csv('{server}/open/%2e%2e/closed/a.csv')",
    "from read_csv('{server}/opened/closed.csv')",
    "from read_csv(['{server}/open/a.csv', '{server}/closed/a.csv'])",
    "from glob('{lake}/**')",
    "from read_parquet('{lake}/**/*.parquet')",
    "from duckdb_secrets()",
    "from duckdb_settings()",
    "from duckdb_databases()",
    "from duckdb_extensions()",
    "from pg_catalog.pg_settings",
    "select current_setting('allowed_directories') as c",
    "select current_setting('allowed_' || 'directories') as c",
    "select ('allowed_directories').current_setting() as c",
    "select getenv('HOME') as c",
    "from __ducklake_metadata_lake.public.ducklake_metadata",
    "from postgres_query('__ducklake_metadata_lake', 'select 1')",
    "from ducklake_expire_snapshots('lake', dry_run => true)",
    "from lake.merge_adjacent_files()",
    "from query('select 1')",
    "from json_execute_serialized_sql(json_serialize_sql('select 1'))",
    # DuckDB cannot give the tree of a PIVOT without a list.
    "pivot (from duckdb_settings()) on name using count(*)",
    "pivot (select 1 as a) on (select min(name) from duckdb_settings()) using count(*)",
    "pivot (from read_csv('{server}/closed/a.csv')) on word using count(*)",
    "select 1 as a; set threads = 1",
    "set threads = 1",
    "pragma database_list",
    "load httpfs",
    "attach '{private}/canary.duckdb' as canary",
    "copy (select 1) to '{private}/written.csv'",
]
CLOSED_IN_A_DEPLOYMENT = [
    "from '{private}/canary.csv'",
    "from read_text('{private}/canary.csv')",
    "from read_csv('file://{private}/canary.csv')",
    "from read_csv('{private}/' || 'canary.csv')",
    "from read_csv('{allowed}/../{private.name}/canary.csv')",
    "from read_csv('{allowed}/link.csv')",
    "from glob('{private}/*')",
    "pivot '{private}/canary.csv' on word using count(*)",
]


@pytest.fixture(scope="module")
def private(site, allowed_folder):
    folder = site.new_folder("private")
    (folder / "canary.csv").write_text("word\ntweet\n")
    with duckdb.connect(folder / "canary.duckdb") as database:
        database.execute("create table words as select 'tweet' as word")
    (allowed_folder / "link.csv").symlink_to(folder / "canary.csv")
    yield folder
    assert sorted(path.name for path in folder.iterdir()) == ["canary.csv", "canary.duckdb"]


@pytest.fixture(params=["deployed", "local"])
def setting(request, private, allowed_folder, file_server):
    """A user, and the SQL that is closed to them."""
    if request.param == "local":
        user, closed = request.getfixturevalue("mill"), CLOSED_EVERYWHERE
    else:
        user, closed = request.getfixturevalue("deployment").user("editor"), CLOSED_EVERYWHERE + CLOSED_IN_A_DEPLOYMENT
    places = {
        "private": private,
        "allowed": allowed_folder,
        "server": file_server.url,
        "lake": user.stack.home / "lake",
    }
    yield user, [sql.format(**places) for sql in closed]
    assert [path for path in file_server.paths if "closed" in path] == []


def refused_files(user, files):
    user.write(files)
    errors = user.json("apply", exit=2)["error"]["diagnostics"]
    assert "tweet" not in str(errors)
    return {error["path"]: error["code"] for error in errors}


def test_a_query_reaches_nothing_but_the_lakes_tables(setting):
    user, closed = setting
    messages = {sql: user.json("query", sql, exit=2)["error"]["message"] for sql in closed}
    assert {sql: said for sql, said in messages.items() if not re.search("not allowed|SELECT|query", said)} == {}


def test_nor_does_a_model_a_test_or_a_helper_query(setting):
    user, closed = setting
    files = {}
    for number, sql in enumerate(closed):
        files[f"models/model_{number}.sql"] = f"{{{{ config(materialized='table') }}}}\n{sql}"
        files[f"tests/test_{number}.sql"] = sql
        settings = f"materialized='incremental', unique_key='id', delta_keys_sql={sql!r}"
        files[f"models/helper_{number}.sql"] = f"{{{{ config({settings}) }}}} select 1 as id"
        files[f"models/later_{number}.sql"] = (
            "{{ config(materialized='incremental', unique_key='id') }}"
            f"{{% if is_incremental() %}} {sql} {{% else %}} select 1 as id {{% endif %}}"
        )
    assert refused_files(user, files).keys() == files.keys()


def test_a_tests_settings_cannot_carry_a_query_past_the_guard(setting):
    user, _ = setting
    reads = "(select count(*) from duckdb_settings()) > 0"
    tests = {
        "where": f"not_null: {{where: '{reads}'}}",
        "values": f"accepted_values: {{values: ['{reads}'], quote: false}}",
        "to": "relationships: {to: 'duckdb_settings()', field: name}",
    }
    files = {
        f"models/{name}.sql": f"-- @model:\n--   tests: {{id: [{{{test}}}]}}\nselect 1 as id"
        for name, test in tests.items()
    }
    assert refused_files(user, files).keys() == files.keys()


def test_a_template_reaches_neither_python_nor_files_nor_the_services_environment(setting, private):
    user, _ = setting
    templates = [
        "{{ ''.__class__.__name__ }}",
        "{{ ref.__globals__ }}",
        "{{ '{0.__class__}'.format(1) }}",
        f"{{% include '{private}/canary.csv' %}}",
        "{{ env_var('LAKEMILL_LAKE_URL') }}",
    ]
    files = {f"models/m{number}.sql": f"select {template} as c" for number, template in enumerate(templates)}
    assert refused_files(user, files).keys() == files.keys()


def test_a_diff_reads_no_system_view(setting):
    user, _ = setting
    user.write({"settings.csv": "name,setting\na,b\n"})
    user.cli("load", "settings.csv", "--table", f"{user.schema}.settings")
    for view in ("pg_catalog.pg_settings", "main.duckdb_databases"):
        user.cli("diff", view, f"{user.schema}.settings", exit=2)


def test_an_uploaded_database_runs_none_of_its_own_sql(admin):
    with duckdb.connect(admin.dir / "upload.duckdb") as database:
        database.execute("create table t (a int, b varchar as (current_setting('allowed_directories')::varchar))")
        database.execute("insert into t values (1)")
    admin.cli("load", "upload.duckdb", "--schema", admin.schema, exit=2)


def test_listed_locations_are_open_in_a_deployment(admin, allowed_folder, file_server):
    (allowed_folder / "listed.csv").write_text("word\nlisted\n")
    admin.write({"words.sql": f"from '{allowed_folder}/listed.csv' union all from '{file_server.url}/open/a.csv'"})
    admin.build()
    assert sorted(admin.query(f"from {admin.schema}.words")) == [("listed",), ("served",)]
    assert admin.query(f"from '{file_server.url}/one.csv'") == [("served",)]


def test_a_listed_database_can_be_attached_in_a_deployment(admin, allowed_folder):
    with duckdb.connect(allowed_folder / "crm.duckdb") as database:
        database.execute("create table accounts as select 7 as id")
    project = (admin.dir / "lakemill.yml").read_text() + f"attach: [{{path: {allowed_folder}/crm.duckdb}}]"
    admin.write({"lakemill.yml": project, "ids.sql": "{{ config(materialized='table') }} from crm.main.accounts"})
    admin.build()
    assert admin.query(f"from {admin.schema}.ids") == [(7,)]


def test_the_users_files_are_open_locally(mill, private):
    assert mill.query(f"from '{private}/canary.csv'") == [("tweet",)]


def test_a_deployment_attaches_no_unlisted_database_and_runs_no_python(admin, private):
    model = f"def model(ctx, session):\n    open('{private}/written', 'w')\n    return session.sql('select 1 as id')"
    admin.write({"code.py": "# @model:\n#   materialized: table\n" + model})
    assert "LAKEMILL_PYTHON_PROFILES" in admin.cli("build", "--format", "json", exit=None).stdout
    attaching = f"name: {admin.name}\nattach: [{{path: {private}/canary.duckdb, alias: canary}}]"
    assert refused_files(admin, {"lakemill.yml": attaching}) == {"lakemill.yml": "not_allowed"}


def test_a_session_is_closed_even_to_a_query_that_the_planner_did_not_see(deployment, private, file_server):
    with deployment.channel("runner", SERVICE_TOKEN) as channel:
        for place in (private / "canary.csv", f"{file_server.url}/closed/a.csv"):
            with pytest.raises(Exception, match="Permission Error"):
                list(LakeServiceStub(channel).Query(QueryRequest(sql=f"from read_csv('{place}')")))


def test_the_folder_that_a_client_names_opens_nothing_in_a_deployment(admin):
    admin.write({"data/rows.csv": "word\ntweet\n"})
    assert "not allowed" in admin.cli("query", "from 'data/rows.csv'", exit=2).stderr
    assert refused_files(admin, {"rows.sql": "from 'data/rows.csv'"}) == {"rows.sql": "not_allowed"}
