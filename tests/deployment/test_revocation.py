"""A token that is revoked on one catalog replica loses its open calls on another."""

import contextlib
import json
import queue
import ssl
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table
from lakemill.v1.lake_pb2 import LoadHeader, LoadRequest, QueryRequest
from lakemill.v1.lake_pb2_grpc import LakeServiceStub
from lakemill.v1.runs_pb2 import WatchRunRequest
from lakemill.v1.runs_pb2_grpc import RunServiceStub
from tests.deployment.rig.services import Deployment
from tests.gateway.gateway import client
from tests.support.waiting import wait_until

# A call that is not ended fails with DEADLINE_EXCEEDED after this long.
PATIENCE_SECONDS = 15


@pytest.fixture(scope="module")
def deployment(site):
    """Its runner has one session for queries and loads, so a call that kept it would block the next."""
    settings = {"LAKEMILL_KNOWN_PROFILES": "unserved", "LAKEMILL_QUERIES": "1"}
    with contextlib.closing(Deployment(site, **settings)) as deployment:
        deployment.add("catalog-other")
        deployment.add("gateway", LAKEMILL_CATALOG=f"localhost:{deployment.port('catalog-other')}")
        deployment.up()
        yield deployment


@pytest.fixture
def user(deployment):
    return deployment.user("editor")


@pytest.fixture
def channel(deployment, user):
    with deployment.channel("catalog-other", user.token) as channel:
        yield channel


@pytest.fixture
def waiting_run(admin):
    admin.write({"a.sql": "select 1 as n"})
    admin.cli("apply", "--compute-profile", "unserved")
    return admin.json("run", admin.name)["run"]["id"]


@contextlib.contextmanager
def ended_as_revoked():
    with pytest.raises(grpc.RpcError) as ending:
        yield
    error = LakemillError.from_rpc(ending.value)
    assert (error.reason, "revoked" in error.message) == (Reason.UNAUTHENTICATED, True), error


def test_a_watch_ends_and_that_of_another_token_goes_on(deployment, admin, user, channel, waiting_run):
    second_token = admin.json("token", "create", user.identity)["secret"]
    with deployment.channel("catalog-other", second_token) as second_channel:
        watch, second_watch = (
            RunServiceStub(each).WatchRun(WatchRunRequest(run_id=waiting_run), timeout=PATIENCE_SECONDS)
            for each in (channel, second_channel)
        )
        assert next(watch).run.id == next(second_watch).run.id == waiting_run
        admin.cli("token", "revoke", user.token_id)
        with ended_as_revoked():
            list(watch)
        admin.cli("cancel", waiting_run)
        assert list(second_watch)[-1].run.HasField("end_time")


def test_a_query_ends_and_frees_its_session_even_if_its_client_has_stopped_reading(admin, user, channel):
    request = QueryRequest(sql="select repeat('x', 1000) from range(5_000_000)")
    parts = LakeServiceStub(channel).Query(request, timeout=PATIENCE_SECONDS)
    next(parts)
    admin.cli("token", "revoke", user.token_id)
    assert admin.query("select 1") == [(1,)]
    with ended_as_revoked():
        for _ in parts:
            pass


def test_a_load_ends_and_loads_nothing(deployment, admin, user, channel):
    parts = queue.SimpleQueue()
    parts.put(LoadRequest(header=LoadHeader(table=Table(user.schema, "t").message, file_name="t.csv", size=6)))
    parts.put(LoadRequest(data=b"n\n1\n"))
    with ThreadPoolExecutor(1) as thread:
        load = thread.submit(LakeServiceStub(channel).Load, iter(parts.get, None), timeout=PATIENCE_SECONDS)
        wait_until(lambda: list((deployment.home / "scratch").rglob("upload")))
        admin.cli("token", "revoke", user.token_id)
        with ended_as_revoked():
            load.result()
    parts.put(None)
    assert not admin.query(f"from information_schema.tables where table_schema = '{user.schema}'")


def test_the_gateways_events_end_with_the_reason(deployment, admin, user, waiting_run):
    address, trust = f"https://localhost:{deployment.ports['gateway']}", ssl.create_default_context()
    trust.load_verify_locations(deployment.ca_file)
    with (
        client(address, user.token, verify=trust) as api,
        api.stream("GET", f"/runs/{waiting_run}/events", timeout=PATIENCE_SECONDS - 5) as response,
    ):
        assert response.is_success
        admin.cli("token", "revoke", user.token_id)
        *_, event, data = filter(None, response.iter_lines())
    assert event == "event: error"
    assert json.loads(data.removeprefix("data: "))["error"]["reason"] == "UNAUTHENTICATED"
