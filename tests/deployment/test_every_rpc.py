"""Walks the descriptors, so that a new RPC fails here until it is given its callers."""

import importlib
import pkgutil
import threading

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from lakemill import v1
from lakemill.errors import LakemillError, Reason
from tests.deployment.rig.services import ADMIN_TOKEN, SERVICE_TOKEN

FILES = [
    importlib.import_module(f"lakemill.v1.{module.name}").DESCRIPTOR
    for module in pkgutil.iter_modules(v1.__path__)
    if module.name.endswith("_pb2")
]
SERVICES = {
    each.full_name: each for file in (*FILES, reflection_pb2.DESCRIPTOR) for each in file.services_by_name.values()
}
PROGRAMS = ("catalog", "planner", "runner")

READERS = {"viewer", "editor", "admin"}
CALLERS_OF_THE_CATALOG = {
    "GetStatus": READERS | {"service"},
    "GetStorage": READERS | {"service"},
    **dict.fromkeys(("ListProjects", "GetProject", "ListVersions", "CompareVersions", "GetLineage"), READERS),
    **dict.fromkeys(("ListContracts", "GetRun", "ListRuns", "WatchRun", "ListLogs", "ListEnvironments"), READERS),
    **dict.fromkeys(("ListModelStatuses", "SearchModels", "ListRefreshOutlooks"), READERS),
    **dict.fromkeys(("Query", "Diff", "GetDbtManifest", "ServerReflectionInfo"), READERS),
    **{name: {"editor", "admin"} for name in ("ApplyProject", "CompileProject", "UpdateProject", "DeleteProject")},
    **{name: {"editor", "admin"} for name in ("CreateRun", "CancelRun", "RetryRun", "RollbackRun")},
    **{name: {"editor", "admin"} for name in ("DropEnvironment", "Load", "DropTable", "Preview")},
    **{name: {"admin"} for name in ("CreateToken", "ListTokens", "RevokeToken", "GetAttachSql", "Maintain")},
    **{
        name: {"service"}
        for name in ("Heartbeat", "ClaimRun", "ReportRun", "RenderTemplate", "GetRefreshRecipe", "ListChanges")
    },
}


def served(deployment, program):
    with deployment.channel(program, ADMIN_TOKEN if program == "catalog" else SERVICE_TOKEN) as channel:
        asking = iter([reflection_pb2.ServerReflectionRequest(list_services="")])
        [answer] = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(asking)
    return {each.name for each in answer.list_services_response.service} - {"grpc.health.v1.Health"}


def reason(channel, path, requests):
    """Every kind of call is a stream on the wire."""
    try:
        list(channel.stream_stream(path)(requests, timeout=30))
    except grpc.RpcError as error:
        return LakemillError.from_rpc(error).reason
    return None


def test_the_programs_together_serve_every_service_in_the_descriptors(deployment):
    assert set().union(*(served(deployment, program) for program in PROGRAMS)) == set(SERVICES)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("who", ["nobody", "a stranger", "revoked", "viewer", "editor", "admin", "service"])
def test_each_rpc_admits_its_callers_and_no_others(deployment, admin, program, who):
    token = {"nobody": "", "a stranger": "lm_made_up", "service": SERVICE_TOKEN}.get(who)
    if token is None:
        user = deployment.user("admin" if who == "revoked" else who)
        token = user.token
        if who == "revoked":
            admin.cli("token", "revoke", user.token_id)
    expected, got = {}, {}
    with deployment.channel(program, token) as channel:
        for method in (method for name in served(deployment, program) for method in SERVICES[name].methods):
            callers = CALLERS_OF_THE_CATALOG[method.name] if program == "catalog" else {"service"}
            is_known = program == "catalog" and who in (*READERS, "service")
            refusal = Reason.PERMISSION_DENIED if is_known else Reason.UNAUTHENTICATED
            expected[method.name] = "admitted" if who in callers else refusal
            # No message parses from this byte, so a call that is admitted does nothing.
            answer = reason(channel, f"/{method.containing_service.full_name}/{method.name}", iter([b"\xff"]))
            got[method.name] = answer if answer in (Reason.UNAUTHENTICATED, Reason.PERMISSION_DENIED) else "admitted"
    assert got == expected


@pytest.mark.parametrize("program", PROGRAMS)
def test_health_needs_no_token(deployment, program):
    with deployment.channel(program, "") as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == health_pb2.HealthCheckResponse.SERVING


def test_a_caller_without_a_token_is_refused_before_its_request_is_read(deployment):
    refused = threading.Event()
    never_sent = iter(refused.wait, True)
    with deployment.channel("catalog", "") as channel:
        answer = reason(channel, "/lakemill.v1.ProjectService/ApplyProject", never_sent)
    refused.set()
    assert answer == Reason.UNAUTHENTICATED


def test_a_request_that_is_no_message_is_the_callers_mistake(deployment):
    with deployment.channel("catalog", ADMIN_TOKEN) as channel:
        for requests in ([b"\xff"], []):
            assert reason(channel, "/lakemill.v1.RunService/GetRun", iter(requests)) == Reason.INVALID_ARGUMENT
