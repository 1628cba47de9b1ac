"""The chart's own commands and variables, run over TLS, on S3 and on a Postgres that wants a password."""

import contextlib
import json
import re
import signal
import ssl
import subprocess

import boto3
import grpc
import httpx
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.deployment.rig.chart import Node, Release
from tests.deployment.rig.collector import TRACE_ID, TRACEPARENT
from tests.deployment.rig.services import ADMIN_TOKEN, REPOSITORY, RUNNER_NAME, SERVICE_TOKEN
from tests.deployment.rig.site import PASSWORD
from tests.support.waiting import wait_until

S3_SECRET = "canary-s3-secret"
FAST_SPANS = {"env": [{"name": "OTEL_BSP_SCHEDULE_DELAY", "value": "200"}]}


@pytest.fixture(scope="module")
def bucket(site):
    with site.s3() as endpoint:
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": S3_SECRET, "region_name": "us-east-1"}
        yield boto3.resource("s3", endpoint_url=endpoint, verify=str(site.ca_file), **keys).create_bucket(Bucket="lake")


@pytest.fixture(scope="module")
def release(bucket, collector):
    endpoint = bucket.meta.client.meta.endpoint_url
    return Release(
        {
            "postgres": {"caSecret": "company-ca"},
            "lake": {
                "data": "s3://lake/data",
                "allowedLocations": ["s3://lake/inbox/"],
                "s3": {"endpoint": endpoint, "caSecret": "company-ca"},
            },
            "telemetry": {"endpoint": collector.url, "metricIntervalSeconds": 1},
            "prometheus": {"address": "http://prometheus:9090"},
            **dict.fromkeys(("catalog", "planner", "runner"), FAST_SPANS),
            "pools": {"large": {"sessions": 1, "duckdb": {"threads": 3}, "autoscaling": {"enabled": True}}},
        }
    )


@pytest.fixture(scope="module")
def node(site, release):
    tls = site.new_folder("tls")
    names = ("localhost", "lakemill-planner", RUNNER_NAME)
    subprocess.run([REPOSITORY / "deploy/make-certificate.sh", tls, *names], check=True)
    secrets = {
        "lakemill-auth": {"service-token": SERVICE_TOKEN, "admin-token": ADMIN_TOKEN},
        "lakemill-tls": {name: (tls / name).read_text() for name in ("tls.crt", "tls.key", "ca.crt")},
        "lakemill-postgres": {"catalog-url": site.new_database(), "lake-url": site.new_database()},
        "lakemill-s3": {"key-id": "test", "secret": S3_SECRET},
        "company-ca": {"ca.crt": site.ca_file.read_text()},
    }
    with contextlib.closing(Node(site)) as node:
        node.ca_file = tls / "ca.crt"
        node.run(release, secrets)
        yield node


@pytest.fixture(scope="module")
def shop(node):
    """The example, with one more model that borrows a session of the other pool."""
    mill, example = node.user("editor"), REPOSITORY / "examples/shop"
    mill.write({str(path.relative_to(example)): path.read_bytes() for path in example.rglob("*.*")})
    mill.write(
        {
            "models/marts/heavy.sql": "{{ config(compute_profile='large') }} "
            "select count(*) as orders, current_setting('threads') as threads from {{ ref('orders') }}"
        }
    )
    mill.run = mill.json("build", env={"TRACEPARENT": TRACEPARENT})["run"]
    return mill


def test_the_example_is_built_on_s3_by_two_pools(shop, bucket):
    assert {step["state"] for step in shop.run["steps"]} == {"built"}
    assert len({step["runner"] for step in shop.run["steps"]}) == 2
    assert shop.query("from marts.heavy") == [(240, 3)]
    assert list(bucket.objects.filter(Prefix="data/marts/orders/"))


def test_the_build_is_one_trace_from_the_caller_through_the_queue_to_the_borrowed_session(shop, collector):
    borrowed = "lakemill.v1.SessionService/LeaseSession"
    spans = collector.connected(
        TRACE_ID, "lakemill.v1.PlannerService/Plan", "planner.bind", "queue", "run", "commit", "statement", borrowed
    )
    assert shop.run["trace_id"] == TRACE_ID
    pods = {span.resource["service.instance.id"] for span in spans}
    assert pods == {"catalog-0", "planner-0", "runner-default-0", "runner-large-0"}
    steps = {span.attributes["lakemill.model"]: span.attributes for span in spans if span.name == "step"}
    assert steps.keys() == {step["model"] for step in shop.run["steps"]}
    wanted = {"project": "shop", "version": 1, "run": shop.run["id"], "profile": "large", "rows": 1, "outcome": "built"}
    assert {key: steps["heavy"][f"lakemill.{key}"] for key in wanted} == wanted
    assert steps["heavy"]["lakemill.session"].startswith("large-")
    for commit in (span.attributes for span in spans if span.name == "commit"):
        assert {f"lakemill.{key}" for key in wanted} <= commit.keys()


def test_a_model_reads_a_listed_prefix_of_the_bucket_and_no_other(node, bucket):
    for key in ("inbox/a.csv", "inbox-of-another/a.csv"):
        bucket.put_object(Key=key, Body=f"key\n{key}\n".encode())
    mill = node.mill()
    mill.write({"keys.sql": "{{ config(materialized='table') }} select key from 's3://lake/inbox/*.csv'"})
    mill.build()
    assert mill.query(f"from {mill.schema}.keys") == [("inbox/a.csv",)]
    mill.write({"keys.sql": "select kye from 's3://lake/inbox/a.csv'"})
    assert "did you mean 'key'" in mill.cli("plan", exit=2).stderr
    for pattern in ("inbox-of-another/a.csv", "inbox*/a.csv", "data/**"):
        assert "not allowed" in mill.cli("query", f"from glob('s3://lake/{pattern}')", exit=2).stderr


def test_each_probe_is_answered(node, release):
    for name in release.all("Deployment"):
        [container] = release.pod(name)["containers"]
        for probe in (container[kind] for kind in ("startupProbe", "readinessProbe", "livenessProbe")):
            address = f"localhost:{node.pod_port(name, container, (probe.get('grpc') or probe['httpGet'])['port'])}"
            if "grpc" in probe:
                with grpc.insecure_channel(address) as channel:
                    answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
                assert answer.status == health_pb2.HealthCheckResponse.SERVING
            else:
                assert get(node, probe["httpGet"]["path"], Host="10.1.2.3:8443").is_success


def get(node, path, **headers):
    trust = ssl.create_default_context(cafile=node.ca_file)
    return httpx.get(f"https://localhost:{node.ports['gateway']}{path}", headers=headers, verify=trust, trust_env=False)


def test_the_gateway_acts_with_its_callers_token(node, shop):
    path = "/api/v1/transformations/projects/shop"
    assert get(node, path).status_code == 401
    assert get(node, path, Authorization=f"Bearer {shop.token}", Host="lakemill-gateway.data.svc:8443").is_success


def test_the_dashboard_the_alerts_and_the_autoscaler_ask_only_for_what_is_emitted(node, release, shop, collector):
    mill = node.mill()
    slow = "{{ config(materialized='table', compute_profile='large') }} select count(*) as n from range(1000000000000)"
    mill.write({"slow.sql": slow})
    mill.cli("apply")
    blocking = mill.json("run", mill.name)["run"]["id"]
    wait_until(lambda: collector.total("lakemill_sessions_active", lakemill_profile="large"))
    waiting = node.mill()
    waiting.write({"a.sql": "select 1 as id", "b.sql": "{{ config(compute_profile='large') }} select error('no') as e"})
    waiting.write({"lakemill.yml": f"name: {waiting.name}\nmodels: {{+materialized: table}}"})
    waiting.cli("apply")
    trace = waiting.json("run", waiting.name, env={"TRACEPARENT": TRACEPARENT.replace("4bf9", "0000")})["run"][
        "trace_id"
    ]
    behind = mill.json("run", mill.name)["run"]["id"]
    for name in ("lakemill_queue_depth", "lakemill_runs_active", "lakemill_sessions_waiting"):
        wait_until(lambda name=name: collector.total(name, lakemill_profile="large") == 1)
    for run in (behind, blocking):
        mill.cli("cancel", run)
    wait_until(lambda: collector.total("lakemill_run_failures_total", lakemill_project=waiting.name) == 1)
    spans = collector.connected(trace, "run", "queue", "step")

    dashboard = json.loads((REPOSITORY / "deploy/grafana-dashboard.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    [group] = yaml.safe_load((REPOSITORY / "deploy/prometheus-alerts.yaml").read_text())["groups"]
    demand = release.all("ScaledObject")["runner-large"]["triggers"][0]["metadata"]["query"]
    [job] = set(re.findall(r'job=~"(.*?)"', demand))
    series = [each for each in collector.series() if re.fullmatch(job, each.labels["job"])]
    known_labels = {label for each in series for label in each.labels}
    for query in (demand, *map(str, group["rules"]), *(str(target) for target in targets if "expr" in target)):
        words = set(re.findall(r"lakemill_\w+", query))
        assert words - known_labels
        for name in words - known_labels:
            assert any(each.name == name and words & known_labels <= each.labels.keys() for each in series), query
    for query in (target["query"] for target in targets if "query" in target):
        named = [span.attributes for span in spans if f'name = "{span.name}"' in query]
        keys, values = set(re.findall(r"span\.([\w.]+)", query)), re.findall(r'span\.([\w.]+) = "(\w+)"', query)
        assert any(keys <= each.keys() and set(values) <= each.items() for each in named), query
    page = (REPOSITORY / "docs/telemetry.md").read_text()
    assert {each.name.removesuffix("_bucket") for each in series} == set(re.findall(r"\| `(lakemill_\w+)` \|", page))


def test_a_pod_that_is_stopped_lets_the_step_on_a_lent_session_finish(node):
    mill = node.mill()
    slow = "{{ config(materialized='table', compute_profile='large') }} select sleep_ms(2000) is null as slept"
    mill.write({"a.sql": "select 1 as id", "slow.sql": slow})
    mill.cli("apply")
    run = mill.json("run", mill.name)["run"]["id"]
    wait_until(lambda: mill.json("show", run, exit=None)["run"]["steps"][1]["state"] == "running")
    lender = mill.json("show", run, exit=None)["run"]["steps"][1]["runner"]
    node.restart("runner-large")
    mill.cli("logs", run, "--follow")
    slept = mill.json("show", run)["run"]["steps"][1]
    assert (slept["state"], slept["runner"]) == ("built", lender)


def test_maintain_merges_small_files_on_s3_and_removes_those_that_have_expired(node, bucket):
    admin = node.mill()
    admin.write({"rows.csv": "id\n1\n"})
    for _ in range(3):
        admin.cli("load", "rows.csv", "--table", "clicks.events", "--append", "--allow-repeats")
    bucket.put_object(Key=(foreign := "data/clicks/events/not_ours.parquet"), Body=b"")
    assert len(list(bucket.objects.filter(Prefix="data/clicks/"))) == 4

    node.restart("runner-default", LAKEMILL_TRANSACTION_TIME="2s", LAKEMILL_RETENTION="3s")
    wait_until(
        lambda: admin.cli("maintain", exit=None) and len(list(bucket.objects.filter(Prefix="data/clicks/"))) == 2, 90
    )
    assert foreign in {each.key for each in bucket.objects.filter(Prefix="data/clicks/")}
    assert admin.query("select count(*) from clicks.events") == [(3,)]


def test_no_credential_is_in_a_log_a_span_or_a_snapshot_and_each_log_line_is_json(node, shop, collector):
    shown = shop.cli("show", shop.run["id"], "--sql", "--format", "json").stdout
    everything = node.logs() + shown + str(collector.spans(TRACE_ID))
    for secret in (PASSWORD[:9], S3_SECRET, SERVICE_TOKEN, ADMIN_TOKEN, shop.token):
        assert secret not in everything
    assert [line for line in node.logs().splitlines() if not line.startswith("{")] == []
    traced = {event["service"] for event in node.log_events() if event.get("trace_id") == TRACE_ID}
    assert traced == {"catalog", "planner", "runner"}


def test_every_pod_ends_cleanly_on_sigterm(node):
    for process in node.processes.values():
        process.send_signal(signal.SIGTERM)
    assert {name: process.wait(30) for name, process in node.processes.items()} == dict.fromkeys(node.processes, 0)
