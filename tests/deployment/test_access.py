"""Tokens, sharing, scopes and authorship, as users meet them."""

import pytest

from lakemill.v1 import models_pb2, models_pb2_grpc, projects_pb2, projects_pb2_grpc, runs_pb2, runs_pb2_grpc


def refusal(mill, *args):
    return mill.json(*args, exit=2)["error"]["reason"]


def in_catalog(deployment, sql):
    return deployment.site.psql(deployment.settings["LAKEMILL_DATABASE_URL"], sql)


def test_a_token_is_stored_hashed_listed_without_its_secret_and_useless_once_revoked(deployment, admin):
    viewer = deployment.user("viewer")
    assert viewer.query("select 1") == [(1,)]
    stored = in_catalog(
        deployment, f"select *, encode(secret_hash, 'escape') from tokens where id = '{viewer.token_id}'"
    )
    for text in (stored, admin.cli("token", "list", "--format", "json").stdout):
        assert viewer.identity in text
        assert viewer.token not in text
    admin.cli("token", "revoke", viewer.token_id)
    assert refusal(viewer, "query", "select 1") == "UNAUTHENTICATED"


@pytest.mark.parametrize(
    "arguments",
    [
        ["Admin"],
        ["service"],
        ["two words"],
        ["bi", "--role=service"],
        ["bi", "--role=editor", "--scope=s"],
        ["bi", "--scope=s.*"],
    ],
)
def test_a_token_that_would_mislead_is_not_made(admin, arguments):
    assert refusal(admin, "token", "create", *arguments) == "INVALID_ARGUMENT"


def test_a_project_is_open_until_its_first_grant_and_then_only_to_its_owner_grantees_and_admins(deployment, admin):
    owner, grantee, outsider = (deployment.user("editor") for _ in range(3))
    owner.write({"orders.sql": "{{ config(materialized='table') }} select 1 as id"})
    owner.build()
    name, run, table = owner.name, owner.last_run["id"], f"{owner.schema}.orders"
    assert outsider.json("get", name)["project"]["owner"] == owner.identity
    assert refusal(outsider, "configure", name, "--share-with", outsider.identity) == "PERMISSION_DENIED"
    assert refusal(outsider, "delete", name) == "PERMISSION_DENIED"

    owner.cli("configure", name, "--share-with", grantee.identity)
    for insider in (owner, grantee, admin):
        assert insider.json("show", run)["run"]["project"] == name
    for command in ("get", "versions", "runs", "contracts", "run", "prune", "pause", "delete"):
        assert refusal(outsider, command, name) == "NOT_FOUND", command
    for command in ("show", "logs", "cancel", "retry", "rollback"):
        assert refusal(outsider, command, run) == "NOT_FOUND", command
    for listing in (["list"], ["runs"], ["lineage"], ["lineage", "--source-table", table], ["env", "list"]):
        assert name not in outsider.cli(*listing, "--format", "json", exit=None).stdout, listing
    for user, found in ((outsider, []), (grantee, ["orders"])):
        with deployment.channel("catalog", user.token) as channel:
            answer = models_pb2_grpc.ModelServiceStub(channel).SearchModels(models_pb2.SearchModelsRequest(text=table))
        assert [each.model for each in answer.models] == found
    outsider.write({"rows.csv": "id\n2\n", "orders.sql": f"{{{{ config(schema='{owner.schema}') }}}} select 2 as id"})
    for attempt in (
        ["apply", owner.dir],
        ["build", owner.dir, "--env", "dev"],
        ["load", "rows.csv", "--table", table, "--replace"],
        ["load", "rows.csv", "--table", table.upper(), "--append"],
        ["build", "--adopt"],
    ):
        assert refusal(outsider, *attempt) == "PERMISSION_DENIED", attempt
    assert owner.query(f"from {table}") == [(1,)]

    owner.cli("configure", name, "--unshare-with", grantee.identity)
    assert [refusal(each, "get", name) for each in (grantee, outsider)] == ["NOT_FOUND"] * 2


def test_grants_are_seeded_at_creation_and_never_reset_and_each_deed_has_its_author(deployment):
    owner, grantee = deployment.user("editor"), deployment.user("editor")
    owner.write({"a.sql": "select 1 as id"})
    owner.cli("apply", "--share-with", grantee.identity)
    owner.write({"a.sql": "select 2 as id"})
    grantee.build(owner.dir, "--share-with", "another")
    project = owner.json("get", owner.name)["project"]
    assert project["shared_with"] == [grantee.identity]
    versions = owner.json("versions", owner.name)["versions"]
    assert [each["author"] for each in versions] == [grantee.identity, owner.identity]
    assert grantee.last_run["author"] == grantee.identity
    assert in_catalog(deployment, f"select author from grants where project_id = '{project['id']}'") == owner.identity


@pytest.fixture(scope="module")
def payroll(deployment):
    """Rows that hold "classified" are in the seed `pay`, and in the samples and errors of what reads it."""
    mill = deployment.mill()
    mill.write(
        {
            "seeds/pay.csv": "id,note\n1,classified-old\n",
            "headcount.sql": "select count(*) as heads from {{ ref('pay') }}",
            "units.yml": "unit_tests: [{name: on_the_seed, model: headcount, expect: {rows: [{heads: 1}]}}]",
            "offices.sql": "{{ config(materialized='table') }} select 1 as id",
            "tested.sql": "-- @model:\n--   tests: {note: [unique]}\nselect note from {{ ref('pay') }}, range(2)",
            "broken.sql": "{{ config(materialized='table') }} select note::int as n from {{ ref('pay') }}",
        }
    )
    mill.cli("apply")
    mill.write({"seeds/pay.csv": "id,note\n1,classified-new\n"})
    mill.build("--store-failures", exit=1)
    mill.viewer = deployment.user("viewer", f"{mill.schema}.HeadCount", f"{mill.schema}.offices")
    return mill


def test_a_scope_opens_a_table_a_view_by_its_own_name_or_a_whole_schema(deployment, payroll):
    schema = payroll.schema
    assert payroll.viewer.query(f"from {schema}.headcount, lake.{schema}.OFFICES") == [(1, 1)]
    assert payroll.viewer.json("diff", f"{schema}.offices", f"{schema}.offices")["identical"]
    assert deployment.user("viewer", schema).query(f"select note from {schema}.pay") == [("classified-new",)]
    assert refusal(deployment.user("viewer", schema[:-1]), "query", f"from {schema}.pay") == "PERMISSION_DENIED"
    assert refusal(payroll.viewer, "diff", f"{schema}.offices", f"{schema}.pay") == "PERMISSION_DENIED"
    assert refusal(payroll.viewer, "query", f"explain analyze from {schema}.headcount") == "PERMISSION_DENIED"
    assert payroll.viewer.json("query", "from {{ ref('headcount') }}", "--project", payroll.name)
    assert refusal(payroll.viewer, "query", "from {{ ref('pay') }}", "--project", payroll.name) == "PERMISSION_DENIED"


@pytest.mark.parametrize(
    "sql",
    [
        "from S.pay",
        "from lake.S.pay",
        "select (select max(note) from S.pay) from S.offices",
        "from S.offices order by (select max(note) from S.pay)",
        "from S.offices limit (select count(*) from S.pay)",
        "select * replace ((select max(note) from S.pay) as id) from S.offices",
        "with offices as (from S.pay) from offices",
        "with pay as (select 1) from S.pay",
        "from unnest((select list(note) from S.pay))",
        "values ((select max(note) from S.pay))",
        "summarize S.pay",
        "describe S.pay",
        "pivot S.pay on note using count(*)",
        "unpivot S.pay on note",
        "from query_table('S.pay')",
        "from histogram('S.pay', note)",
        "from ducklake_table_changes('lake', 'S', 'pay', 0, 1000)",
        "from lake.snapshots()",
    ],
)
def test_a_scoped_query_cannot_read_another_table(payroll, sql):
    answer = payroll.viewer.json(
        "query", sql.replace("'S", f"'{payroll.schema}").replace(" S.", f" {payroll.schema}."), exit=2
    )
    assert answer["error"]["reason"] == "PERMISSION_DENIED" or "not allowed" in answer["error"]["message"]


def test_a_scope_holds_for_samples_errors_logs_seeds_and_their_diffs(deployment, payroll):
    name, run = payroll.name, payroll.last_run["id"]

    def answers(token):
        with deployment.channel("catalog", token) as channel:
            projects, runs = projects_pb2_grpc.ProjectServiceStub(channel), runs_pb2_grpc.RunServiceStub(channel)
            full, statuses = projects_pb2.MODEL_VIEW_FULL, models_pb2_grpc.ModelServiceStub(channel).ListModelStatuses
            return {
                "project": projects.GetProject(projects_pb2.GetProjectRequest(project=name, view=full)),
                "seed": projects.GetProject(projects_pb2.GetProjectRequest(project=name, view=full, model="pay")),
                "diff": projects.CompareVersions(projects_pb2.CompareVersionsRequest(project=name, before=1)),
                "verdict": statuses(models_pb2.ListModelStatusesRequest(project=name, model="tested")),
                "unit test": statuses(models_pb2.ListModelStatusesRequest(project=name, model="headcount")),
                "run": runs.GetRun(runs_pb2.GetRunRequest(run_id=run, include_sql=True)),
                "samples": runs.ListRuns(runs_pb2.ListRunsRequest(project=name, model="tested")),
                "errors": runs.ListRuns(runs_pb2.ListRunsRequest(project=name, model="broken")),
                "watch": list(runs.WatchRun(runs_pb2.WatchRunRequest(run_id=run, include_logs=True))),
                "logs": runs.ListLogs(runs_pb2.ListLogsRequest(run_id=run)),
            }

    assert [
        key for key, answer in answers(deployment.user("viewer").token).items() if "classified" not in str(answer)
    ] == []
    assert [key for key, answer in answers(payroll.viewer.token).items() if "classified" in str(answer)] == []
    steps = payroll.last_run["steps"]
    [kept] = [test["stored_in"] for step in steps if step["model"] == "tested" for test in step["tests"]]
    assert refusal(payroll.viewer, "query", 'from "{schema}"."{name}"'.format(**kept)) == "PERMISSION_DENIED"
