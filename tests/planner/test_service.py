"""The planner as a deployment runs it: a program of its own, which one bad request cannot stall or crash."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from lakemill.channels import Endpoint
from lakemill.errors import LakemillError, Reason
from lakemill.v1 import planner_pb2 as api
from lakemill.v1.manifest_pb2 import ProjectSource, SourceFile
from lakemill.v1.planner_pb2_grpc import PlannerServiceStub


@pytest.fixture(scope="module")
def stub(harness):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        address = f"unix:{folder}/planner.sock"
        settings = {"LISTEN": address, "LAKE_URL": harness.settings.url, "LAKE_DATA": harness.settings.data}
        settings |= {"PLANNER_TIMEOUT": "8s", "PLANNER_MEMORY": "400MiB"}
        env = os.environ | {f"LAKEMILL_{name}": value for name, value in settings.items()}
        with subprocess.Popen([Path(sys.executable).with_name("lakemill-planner")], env=env) as process:
            try:
                yield PlannerServiceStub(Endpoint(address).channel())
            finally:
                process.terminate()


def start_plan(stub, sql):
    source = ProjectSource(folder="/project", files=[SourceFile(path="m.sql", content=sql.encode())])
    return ThreadPoolExecutor(1).submit(stub.Plan, api.PlanRequest(source=source), wait_for_ready=True)


def failure(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return LakemillError.from_rpc(caught.value)


def test_a_request_that_never_ends_is_stopped_and_holds_up_nobody(stub):
    stuck = start_plan(stub, "select {{ modules.re.match('(a+)+$', 'a' * 60 ~ 'b') }}")
    assert start_plan(stub, "from raw.shops").result().manifest.models[0].columns[1].name == "city"
    assert not stuck.done()
    assert failure(stuck.result).reason == Reason.LIMIT_EXCEEDED


def test_a_request_that_eats_memory_is_stopped(stub):
    hungry = start_plan(stub, "select {{ modules.itertools.permutations(range(20)) | list }}")
    assert "400 MiB" in failure(hungry.result).message
    assert start_plan(stub, "select 1").result().manifest.models


def test_a_refusal_keeps_its_reason_on_the_way_out(stub):
    request = api.VetQueryRequest(sql="drop table raw.shops")
    assert failure(lambda: stub.VetQuery(request, wait_for_ready=True)).reason == Reason.BAD_QUERY
