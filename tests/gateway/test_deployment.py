"""The gateway over TLS, before a catalog that needs tokens."""

import contextlib
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from lakemill.channels import Endpoint
from lakemill.v1.access_pb2 import ROLE_VIEWER, CreateTokenRequest, RevokeTokenRequest
from lakemill.v1.access_pb2_grpc import AccessServiceStub
from tests.gateway.gateway import UI_TOKEN, client, environment, free_port, refusal, running_gateway
from tests.support.waiting import wait_until

ADMIN_TOKEN, SERVICE_TOKEN = "admin-" + "a" * 32, "service-" + "s" * 32


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    return {"TLS_CA": folder / "ca.pem", "TLS_CERT": folder / "own.pem", "TLS_KEY": folder / "own.pem"}


@pytest.fixture(scope="module")
def catalog():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture(scope="module")
def connect(postgres, tls, catalog, tmp_path_factory):
    """Gives a client for a token. The gateway starts first, and is given the service token, which it must not use."""
    shared = {**tls, "SERVICE_TOKEN": SERVICE_TOKEN}
    trust = ssl.create_default_context(cafile=tls["TLS_CA"])
    with contextlib.ExitStack() as cleanup:
        gateway = running_gateway(CATALOG=catalog, ALLOWED_HOSTS="Mill.example, *.lake.example", **shared)
        address = cleanup.enter_context(gateway)

        def connect(token):
            return cleanup.enter_context(client(address, token, verify=trust))

        admin = connect(ADMIN_TOKEN)
        assert admin.get("/status").status_code == 503
        env = environment(
            LISTEN=catalog,
            DATABASE_URL=postgres.new_database(),
            PLANNER=f"unix:{tmp_path_factory.mktemp('run')}/none",
            ADMIN_TOKEN=ADMIN_TOKEN,
            **shared,
        )
        process = cleanup.enter_context(subprocess.Popen([Path(sys.executable).with_name("lakemill-catalog")], env=env))
        cleanup.callback(process.terminate)
        wait_until(lambda: admin.get("/status").is_success)
        yield connect


def test_each_caller_has_the_rights_of_their_own_token(connect, catalog, tls):
    with contextlib.closing(Endpoint(catalog, ADMIN_TOKEN, str(tls["TLS_CA"])).channel()) as channel:
        access = AccessServiceStub(channel)
        made = access.CreateToken(CreateTokenRequest(identity="dashboards", role=ROLE_VIEWER))
        viewer = connect(made.secret)
        assert viewer.get("/status").json()["identity"] == "dashboards"
        assert connect(ADMIN_TOKEN).get("/status").json()["identity"] == "admin"
        assert viewer.post("/projects/any/runs").status_code == 403
        access.RevokeToken(RevokeTokenRequest(token_id=made.token.id))
    assert viewer.get("/projects").status_code == 401
    assert viewer.get("/status", headers={"authorization": ""}).status_code == 401


def test_a_strangers_large_body_is_refused_before_it_is_parsed(connect):
    assert connect("wrong").post("/projects", content="{" * 2**20).status_code == 401


def test_it_answers_to_its_listed_names_only(connect):
    admin = connect(ADMIN_TOKEN)
    hosts = ("mill.example", "eu.lake.example:8443", "other.example")
    assert [admin.get("/status", headers={"host": host}).status_code for host in hosts] == [200, 200, 403]


def test_a_ui_token_stands_for_the_token_of_the_user_who_started_it(connect, catalog, tls):
    settings = {"CATALOG": catalog, "TLS_CA": tls["TLS_CA"], "UI_TOKEN": UI_TOKEN, "TOKEN": ADMIN_TOKEN}
    with running_gateway(**settings) as address, client(address) as api:
        assert api.get("/status").json()["identity"] == "admin"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"LISTEN": "0.0.0.0:0"}, "without TLS"),
        ({"LISTEN": "8642"}, "HOST:PORT"),
        ({"TLS_CERT": __file__, "TLS_KEY": __file__}, "TLS files"),
    ],
)
def test_it_refuses_settings_that_are_unsafe_or_wrong(tmp_path, settings, cause):
    assert cause in refusal(CATALOG=f"unix:{tmp_path}/none", **settings)
