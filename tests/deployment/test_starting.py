"""What a service refuses at its start, and what it says when Postgres or S3 refuses it."""

import contextlib
import socket
import ssl

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from lakemill.channels import Endpoint
from lakemill_common import engine
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.serving import Network
from lakemill_common.settings import SettingsError
from tests.deployment.rig.network import http_server
from tests.deployment.rig.services import RUNNER_NAME, SERVICE_TOKEN, Deployment, deployed
from tests.support.waiting import wait_until


@pytest.fixture
def unstarted(site):
    with contextlib.closing(Deployment(site)) as deployment:
        yield deployment


@pytest.fixture
def environment(monkeypatch):
    def replace(**variables):
        monkeypatch.setattr("os.environ", {"LAKEMILL_LAKE_URL": "postgresql://lake", **variables})

    return replace


@pytest.mark.parametrize("service", ["catalog", "planner", "runner"])
def test_a_service_refuses_tcp_without_a_token(unstarted, service):
    assert unstarted.add(service, LAKEMILL_SERVICE_TOKEN="").wait(60) == 2
    assert "without authentication" in unstarted.logs()


def test_nor_does_it_listen_without_tls(environment):
    environment(LAKEMILL_LISTEN="127.0.0.1:1", LAKEMILL_SERVICE_TOKEN=SERVICE_TOKEN)
    with pytest.raises(SettingsError, match="without authentication"):
        Network()


def test_the_catalog_refuses_a_newer_schema(unstarted, site):
    url = unstarted.settings["LAKEMILL_DATABASE_URL"]
    site.psql(url, "create table migrations as select 999 as number")
    assert unstarted.add("catalog").wait(60) == 2
    assert "upgrade Lakemill" in unstarted.logs()


def test_a_postgres_that_no_trusted_authority_vouches_for_is_not_used(site, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.crt")
    settings = LakeSettings(f"{site.url('postgres')}?sslmode=verify-full&sslrootcert={tmp_path}/other.crt", "/lake/")
    with engine.connect(settings) as connection, pytest.raises(Exception, match="certificate verify failed"):
        connection.execute(";".join(settings.attach_sql()))


def test_a_password_that_postgres_refuses_is_not_shown(unstarted, site):
    wrong = site.verified(site.url("postgres").replace("canary-pg", "canary-wrong"))
    assert unstarted.add("catalog", LAKEMILL_DATABASE_URL=wrong).wait(60) == 2
    unstarted.add("catalog")
    unstarted.add("planner", LAKEMILL_LAKE_URL=wrong)
    unstarted.wait_until_up()
    mill = unstarted.mill()
    mill.write({"a.sql": "from raw.events"})
    said = mill.cli("plan", exit=2).stderr
    assert "password authentication failed" in said
    assert "canary" not in said + unstarted.logs()


def test_credentials_that_s3_refuses_and_quotes_are_not_shown(site):
    def refuse(request, _body):
        seen.append(str(request.headers))
        return 403, f"<Error><Code>SignatureDoesNotMatch</Code><Message>{request.headers}</Message></Error>".encode()

    seen, keys = (
        [],
        {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "canary-key", "AWS_SESSION_TOKEN": "canary+s/t"},
    )
    with (
        http_server(refuse) as s3,
        deployed(
            site, LAKEMILL_LAKE_DATA="s3://lake", LAKEMILL_MAX_FAULTS="1", AWS_ENDPOINT_URL=s3.url, **keys
        ) as refused,
    ):
        mill = refused.mill()
        mill.write({"a.sql": "{{ config(materialized='table') }} select 1 as id", "rows.csv": "id\n1\n"})
        built = mill.cli("build", "--format", "json", exit=1)
        loaded = mill.cli("load", "rows.csv", "--table", "raw.events", exit=2).stderr
        assert "canary+s/t" in seen[0]
        assert "403" in built.stdout
        assert "403" in loaded
        assert "canary" not in built.stdout + loaded + mill.cli("logs", built.json["run"]["id"]).stdout + refused.logs()


def test_an_instance_that_opens_no_lake_still_knows_the_s3_server():
    with engine.connect(LakeSettings("postgresql://lake", "s3://lake/", s3={"ENDPOINT": "localhost:1"})) as connection:
        [(described,)] = connection.sql("select secret_string from duckdb_secrets()").fetchall()
    assert "endpoint=localhost:1" in described


def test_awss_keys_are_in_none_of_duckdbs_settings(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "canary")
    with engine.connect(LakeSettings("postgresql://lake", "s3://lake/")) as connection:
        assert connection.sql("select name from duckdb_settings() where value = 'canary'").fetchall() == []


def test_s3_settings_win_over_awss_variables_and_keys_are_never_mixed(environment):
    aws = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_SESSION_TOKEN": "c", "AWS_REGION": "eu-west-1"}
    environment(LAKEMILL_LAKE_DATA="s3://lake", LAKEMILL_S3_KEY_ID="x", LAKEMILL_S3_SECRET="y", **aws)
    assert LakeSettings.from_env().s3 == {"KEY_ID": "x", "SECRET": "y", "REGION": "eu-west-1"}
    environment(LAKEMILL_LAKE_DATA="/lake", **aws)
    assert LakeSettings.from_env().s3 == {}


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"LAKEMILL_LAKE_DATA": "s3://lake", "LAKEMILL_S3_KEY_ID": "x"}, "set both"),
        ({"LAKEMILL_LAKE_DATA": "gs://lake"}, "start with s3://"),
        ({"LAKEMILL_LAKE_DATA": "/lake", "LAKEMILL_LAKE_URL": "postgresql://u:can@ary@host/lake"}, "write @ as %40"),
    ],
)
def test_lake_settings_that_cannot_work_are_refused(environment, variables, complaint):
    environment(**variables)
    with pytest.raises(SettingsError, match=complaint):
        LakeSettings.from_env()


def test_a_runner_is_trusted_only_under_the_name_in_its_certificate(deployment):
    def check(name):
        endpoint = Endpoint(f"127.0.0.1:{deployment.ports['runner']}", "", str(deployment.ca_file), tls_name=name)
        with contextlib.closing(endpoint.channel()) as channel:
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())

    check(RUNNER_NAME)
    for name in ("", "another"):
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            check(name)


def test_a_renewed_certificate_is_served_without_a_restart(deployment, site):
    def names():
        trust = ssl.create_default_context(cafile=site.ca_file)
        trust.set_alpn_protocols(["h2"])
        plain = socket.create_connection(("127.0.0.1", deployment.ports["planner"]))
        with trust.wrap_socket(plain, server_hostname="localhost") as secure:
            return {name for _, name in secure.getpeercert()["subjectAltName"]}

    assert names() == {"localhost"}
    site.certificate("localhost", "renewed", folder=deployment.certificates["planner"])
    wait_until(lambda: "renewed" in names())
