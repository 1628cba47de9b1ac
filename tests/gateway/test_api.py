import base64
import gzip
import json
import re
import subprocess
from pathlib import Path

import httpx
import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.datastructures import QueryParams

from lakemill.errors import LakemillError, Reason
from lakemill_gateway import failures
from lakemill_gateway.decoding import decode
from lakemill_gateway.routes import PREFIX, ROUTES
from tests.gateway.gateway import UI_TOKEN, client, refusal
from tests.support.waiting import wait_until

MANUAL = (Path(__file__).parents[2] / "docs/http-api.md").read_text()
TABLE = "{{ config(materialized='table') }}\n"
ENDLESS = "select sum(hash(i) % 2) as n from range(1000000000000) as numbers(i)"


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def failure(response):
    return response.status_code, response.json()["error"]["reason"]


def apply(api, mill, files, **fields):
    body = {"files": files, "default_schema": mill.schema, **fields}
    return api.put(f"/projects/{mill.name}/manifest", json=body)


def ended(api, run):
    events = api.get(f"/runs/{run['id']}/events").text.strip().split("\n\n")
    return json.loads(events[-1].removeprefix("data: "))["run"]


def build(api, mill, **body):
    return ended(api, ok(api.post(f"/projects/{mill.name}/runs", json=body))["run"])


def test_the_manuals_curl_example_prints_what_it_shows(gateway):
    script, shown = (re.search(rf"```{kind}\n(.*?)```", MANUAL, re.DOTALL)[1] for kind in ("sh", "text"))
    printed = subprocess.check_output(["bash", "-ec", f"GATEWAY={gateway} TOKEN={UI_TOKEN}\n{script}"], text=True)
    assert printed.endswith(shown)


def test_the_manual_lists_exactly_the_routes():
    assert set(re.findall(r"`([A-Z]+) (/[^`]*)`", MANUAL)) - {("GET", "/healthz")} == {(r.verb, r.path) for r in ROUTES}


def test_every_route_answers_as_the_openapi_document_says(api, gateway, mill):
    document, called = ok(api.get(f"{gateway}/api/v1/openapi.json")), set()
    names = {"project": mill.name, "version": 1, "environment": "trial"}

    def call(verb, path, query="", **body):
        called.add((verb.lower(), PREFIX + path))
        operation = document["paths"][PREFIX + path][verb.lower()]
        response = api.request(verb, path.format(**names) + query, json=body or None)
        assert response.status_code == 200, response.text
        kind = response.headers["content-type"].partition(";")[0]
        answer = json.loads(response.text.strip().split("\n\n")[-1].removeprefix("data: "))
        checks = [(answer, operation["responses"]["200"]["content"][kind])]
        checks += [(body, operation["requestBody"]["content"]["application/json"])] if body else []
        for value, described in checks:
            jsonschema.Draft202012Validator({**document, **described["schema"]}).validate(value)
        return answer

    def run(verb, path, **body):
        names["run_id"] = call(verb, path, **body)["run"]["id"]
        return call("GET", "/runs/{run_id}/events")["run"]["state"]

    files = {"a.sql": TABLE + "select 1 as id", "b.sql": TABLE + "select error('no') as e from {{ ref('a') }}"}
    call("POST", "/projects", name=mill.name, default_schema=mill.schema, files=files)
    call("POST", "/compile", name=mill.name, files=files, select=["a"])
    for verb in ("PUT", "POST"):
        assert not call(verb, "/projects/{project}/manifest", files=files)["created"]
    assert run("POST", "/projects/{project}/runs") == "failed"
    assert run("POST", "/runs/{run_id}/retry") == "failed"
    assert run("POST", "/projects/{project}/runs", select=["a"], environment="trial", build_everything=True)
    assert run("POST", "/projects/{project}/runs", select=["a"], force=True) == "succeeded"
    for route in ROUTES:
        if route.verb == "GET":
            call("GET", route.path)
    side = {"table": {"schema": mill.schema, "name": "a"}}
    assert call("POST", "/diff", before=side, after=side)["identical"]
    assert call("POST", "/query", sql=f"from {mill.schema}.a") == [{"id": 1}]
    assert call("PATCH", "/projects/{project}", cron="0 3 * * *")["project"]["schedule"]["cron"] == "0 3 * * *"
    call("POST", "/runs/{run_id}/cancel")
    assert run("POST", "/runs/{run_id}/rollback") == "succeeded"
    assert run("DELETE", "/projects/{project}/environments/{environment}") == "succeeded"
    call("DELETE", "/projects/{project}")
    assert called == {(verb, path) for path, verbs in document["paths"].items() for verb in verbs}


def test_an_apply_by_slug_or_id_reaches_the_same_project_and_keeps_its_name(api, mill):
    made = ok(api.post("/projects", json={"name": f"Café {mill.name}", "files": {f"{mill.name}.sql": "select 0"}}))
    for number, key in enumerate(("slug", "id"), start=2):
        files = {f"{mill.name}.sql": f"select {number}"}
        project = ok(api.put(f"/projects/{made['project'][key]}/manifest", json={"files": files}))["project"]
        assert (project["name"], project["current_version"]) == (f"Café {mill.name}", number)


def test_files_come_as_text_or_as_the_messages_own_base64(api, mill):
    encoded = {"path": "b.sql", "content": base64.b64encode("select 'é' as b".encode()).decode()}
    ok(apply(api, mill, {"a.sql": "\ufeffselect 'ü' as a\r\n"}, source={"files": [encoded]}))
    build(api, mill)
    assert mill.query(f"from {mill.schema}.a, {mill.schema}.b") == [("ü", "é")]


def test_a_run_takes_a_selection_and_options_nested_or_not(api, mill):
    ok(apply(api, mill, {"a.sql": "select 1", "b.sql": "select 2"}))
    flat = build(api, mill, select=["a"], full_refresh=True)
    nested = build(api, mill, selection={"exclude": ["a"]}, options={"force": True})
    assert ([step["model"] for step in flat["steps"]], flat["options"]["full_refresh"]) == (["a"], True)
    assert ([step["model"] for step in nested["steps"]], nested["options"]["force"]) == (["b"], True)
    assert ok(api.get(f"/runs/{flat['id']}"))["run"] == mill.json("show", flat["id"])["run"]


def test_a_runs_sql_is_that_of_the_version_that_ran_and_comes_only_on_request(api, mill):
    ok(apply(api, mill, {"a.sql": "select 'first' as edition"}))
    run = build(api, mill)
    ok(apply(api, mill, {"a.sql": "select 'second' as edition"}))
    assert "'first'" not in api.get(f"/runs/{run['id']}").text
    assert ok(api.get(f"/runs/{run['id']}/sql"))["snapshot"]["steps"][0]["sql"] == "select 'first' as edition"


def test_a_running_run_blocks_a_delete_and_can_be_cancelled(api, mill):
    ok(apply(api, mill, {"slow.sql": TABLE + ENDLESS}))
    run = ok(api.post(f"/projects/{mill.name}/runs"))["run"]
    wait_until(lambda: ok(api.get(f"/runs/{run['id']}"))["run"]["state"] == "running")
    assert failure(api.delete(f"/projects/{mill.name}")) == (409, "BUSY")
    ok(api.post(f"/runs/{run['id']}/cancel"))
    assert ended(api, run)["state"] == "cancelled"


def test_a_models_last_result_outlasts_any_number_of_builds_that_leave_it_out(api, mill):
    ok(apply(api, mill, {"bad.sql": TABLE + "select error('no') as e", "slow.sql": TABLE + ENDLESS}))
    assert build(api, mill, select=["bad"])["state"] == "failed"
    later = [ok(api.post(f"/projects/{mill.name}/runs", json={"select": ["slow"]}))["run"] for _ in range(51)]
    for run in reversed(later):
        ok(api.post(f"/runs/{run['id']}/cancel"))
    [result] = ok(api.get(f"/projects/{mill.name}?model=bad"))["last_results"]
    [status] = ok(api.get(f"/projects/{mill.name}/statuses?model=bad"))["statuses"]
    assert (result["state"], status["last_result_applies"]) == ("failed", True)


def test_searches_and_refresh_outlooks_come_in_pages(api, mill):
    def pages(path, field, **params):
        first = ok(api.get(path, params={**params, "page_size": 1}))
        rest = ok(api.get(path, params={**params, "page_token": first["next_page_token"]}))
        return first[field], rest[field]

    files = {
        "ids.csv": "id\n1\n",
        "keyed.sql": TABLE + "select id as net_id from {{ ref('ids') }}",
        "timed.sql": TABLE + "select now() as net_time",
        "unnamed.sql": "select 'net_text' as other",
    }
    ok(apply(api, mill, {f"{'seeds' if '.csv' in name else 'models'}/{name}": text for name, text in files.items()}))
    found = pages("/search", "models", text=f"NET_ {mill.schema}")
    assert [[column["name"] for each in page for column in each["columns"]] for page in found] == [
        ["net_id"],
        ["net_time"],
    ]
    first, rest = pages(f"/projects/{mill.name}/refreshes", "outlooks")
    assert (list(first), first["keyed"]["key"], list(rest)) == (["keyed"], "net_id", ["timed"])
    assert "now()" in rest["timed"]["obstacle"]


def test_the_catalogs_errors_keep_their_reason_and_their_place_in_the_file(api, mill):
    broken = apply(api, mill, {"a.sql": "select 1\nfrom {{ ref('nope') }}"})
    assert failure(broken) == (400, "INVALID_PROJECT")
    assert [(each["path"], each["line"]) for each in broken.json()["error"]["diagnostics"]] == [("a.sql", 2)]
    assert failure(api.get(f"/projects/{mill.name}")) == (404, "NOT_FOUND")
    assert failure(api.get("/runs/nope/events")) == (404, "NOT_FOUND")
    assert failure(api.post("/query", json={"sql": "select error('late')"})) == (400, "BAD_QUERY")
    assert failure(api.get("/nothing")) == (404, "NOT_FOUND")
    assert api.delete("/runs").status_code == 405


def test_only_the_servers_own_failures_are_of_the_500s():
    statuses = {reason: failures.response(LakemillError(reason, "")).status_code for reason in Reason}
    assert {reason for reason in Reason if statuses[reason] >= 500} == {"INTERNAL", "UNAVAILABLE", "DEADLINE_EXCEEDED"}


@pytest.mark.parametrize(
    ("verb", "path", "body", "cause"),
    [
        ("POST", "/projects/x/runs", "{", "not JSON"),
        ("POST", "/projects/x/runs", "[]", "JSON object"),
        pytest.param("POST", "/projects/x/runs", "[" * 100_000, "nested too deeply", id="deep"),
        ("POST", "/projects/x/runs", '{"fullrefresh": true}', "unknown field 'fullrefresh'"),
        ("POST", "/projects/x/runs", '{"full_refresh": "no"}', "full_refresh"),
        ("POST", "/projects/x/runs", '{"select": "a"}', "select"),
        ("POST", "/projects/x/runs", '{"project": "y"}', "unknown field 'project'"),
        ("POST", "/projects/x/runs", '{"force": true, "options": {"force": false}}', "not both"),
        ("PUT", "/projects/x/manifest", '{"files": ["a.sql"]}', "text of each file"),
        ("GET", "/runs?state=broken", "", "broken"),
        ("GET", "/runs?state=failed&state=queued", "", "state"),
        ("GET", "/projects/x/versions/latest", "", "version"),
    ],
)
def test_a_malformed_request_is_refused_with_its_cause(api, verb, path, body, cause):
    response = api.request(verb, path, content=body)
    assert failure(response) == (400, "INVALID_ARGUMENT")
    assert cause in response.json()["error"]["message"]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.data())
def test_any_body_is_decoded_or_refused(data):
    route = data.draw(st.sampled_from(ROUTES))
    keys = st.sampled_from([*route.fields, *route.lifted, "\ud800"])
    leaves = st.sampled_from([None, True, -1, 2**70, 1.5, float("inf"), "", "x", "\ud800", "failed"])
    values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=3)
    body = json.dumps(data.draw(st.dictionaries(keys, values, max_size=2))).encode()
    try:
        outcome = decode(route, {}, QueryParams(), body).DESCRIPTOR
    except LakemillError as error:
        outcome = failures.response(error).status_code
    assert outcome in (route.method.input_type, 400)


def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_length(api):
    body = b" " * 2**20 + b"{}"
    for content in (body, iter([body])):
        assert failure(api.post("/projects", content=content)) == (413, "LIMIT_EXCEEDED")


def test_a_large_result_comes_whole_and_compressed(api):
    response = api.post("/query", json={"sql": "select i from range(500000) as numbers(i)", "format": "csv"})
    assert sorted(map(int, response.text.split()[1:])) == list(range(500_000))
    assert response.num_bytes_downloaded < len(response.content) / 2


def test_a_query_gives_a_file_of_the_kind_that_is_named(api):
    response = api.post("/query", json={"sql": "select 1 as n", "file_name": "rows.csv.gz"})
    assert gzip.decompress(response.content) == b"n\n1\n"
    assert failure(api.post("/query", json={"sql": "select 1", "file_name": "rows.doc"})) == (400, "INVALID_ARGUMENT")


def test_a_query_that_fails_after_many_rows_is_not_taken_for_a_whole_result(api):
    sql = "select if(i < 3000000, i, error('late')) from range(4000000) as numbers(i)"
    with pytest.raises(httpx.RemoteProtocolError):
        api.post("/query", json={"sql": sql, "format": "csv"})


def test_a_run_joins_the_callers_trace(api, mill):
    ok(apply(api, mill, {"a.sql": "select 1"}))
    headers = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    assert ok(api.post(f"/projects/{mill.name}/runs", headers=headers))["run"]["trace_id"] == "ab" * 16


@pytest.mark.parametrize("authorization", [b"", b"Bearer", b"Bearer wrong", UI_TOKEN.encode(), "Bearer é".encode()])
def test_no_route_answers_without_the_token(api, authorization):
    for route in ROUTES:
        response = api.request(route.verb, route.path, headers={"authorization": authorization})
        assert failure(response) == (401, "UNAUTHENTICATED"), route


def test_another_sites_page_or_name_is_refused_even_with_the_token(api, gateway):
    for headers in (
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"host": "other.example"},
        {"host": "localhost.other.example"},
    ):
        assert failure(api.get("/status", headers=headers)) == (403, "PERMISSION_DENIED")
    for headers in ({"origin": gateway}, {"host": "LOCALHOST:1"}, {"host": "[::1]:1"}):
        ok(api.get("/status", headers=headers))


def test_the_probe_needs_no_token_and_no_known_name(gateway):
    with client(gateway, "wrong") as stranger:
        assert stranger.get(f"{gateway}/healthz", headers={"host": "pod.example"}).text == "ok"


def test_it_refuses_to_stand_before_an_open_catalog_with_no_token_of_its_own(stack):
    assert "LAKEMILL_UI_TOKEN" in refusal(CATALOG=stack.server)


def test_lakemill_ui_prints_an_address_whose_token_opens_the_api(mill):
    ui = mill.process("ui", "--no-browser", "--port", 0)
    try:
        address, token = re.fullmatch(r"(.*)/transformations\?token=(.*)\n", ui.stdout.readline()).groups()
        with client(address, token) as api:
            assert ok(api.get("/status"))["identity"] == "local"
    finally:
        ui.terminate()
    assert ui.wait() == 0


def test_a_backfill_replaces_its_range_in_batches_that_share_a_commit(api, mill):
    lake, s = mill.lake(), mill.schema
    rows = "select date '2026-03-01' + i::int as ts, 1 as v, if(i = 20, 'x', '1') as junk from range(40) t(i)"
    lake.execute(f"create schema {s}; create table {s}.raw as {rows}")
    microbatch = "incremental_strategy='microbatch', event_time='ts', batch_size='day', begin='2026-03-01'"
    files = {
        # The model never asks for the column that fails, although reading the view's batches ahead does.
        "stg.sql": f"{{{{ config(event_time='ts') }}}} select ts, v, junk::int as junk from {s}.raw",
        "m.sql": f"{{{{ config(materialized='incremental', {microbatch}) }}}} select ts, v from {{{{ ref('stg') }}}}",
    }
    ok(apply(api, mill, files))
    build(api, mill, event_time_start="2026-03-01T00:00:00Z", event_time_end="2026-04-10T00:00:00Z")
    lake.execute(f"update {s}.raw set v = 2")
    days = {"event_time_start": "2026-03-02T00:00:00Z", "event_time_end": "2026-03-20T00:00:00Z"}
    run = build(api, mill, select=["m"], backfill=True, **days)
    assert (run["state"], run["steps"][0]["batches"]["done"]) == ("succeeded", 18)
    assert lake.sql(f"select v, count(*) from {s}.m group by v order by v").fetchall() == [(1, 22), (2, 18)]
    assert len(lake.sql(f"select distinct snapshot_id from {s}.m where v = 2").fetchall()) == 1
    assert failure(api.post(f"/projects/{mill.name}/runs", json={"backfill": True})) == (400, "INVALID_ARGUMENT")
