"""Applies a folder, builds it and prints each step, with nothing but gRPC and the generated stubs.

LAKEMILL_SERVER=HOST:PORT LAKEMILL_TOKEN=... python examples/grpc_client.py examples/shop
"""

import os
import sys
import uuid
from pathlib import Path

import grpc

from lakemill.v1 import manifest_pb2, projects_pb2, projects_pb2_grpc, runs_pb2, runs_pb2_grpc


def connect() -> grpc.Channel:
    ca_file = os.environ.get("LAKEMILL_TLS_CA")
    tls = grpc.ssl_channel_credentials(Path(ca_file).read_bytes() if ca_file else None)
    token = grpc.access_token_call_credentials(os.environ["LAKEMILL_TOKEN"])
    return grpc.secure_channel(os.environ["LAKEMILL_SERVER"], grpc.composite_channel_credentials(tls, token))


def read_folder(folder: Path) -> manifest_pb2.ProjectSource:
    files = [
        manifest_pb2.SourceFile(path=path.relative_to(folder).as_posix(), content=path.read_bytes())
        for path in sorted(folder.rglob("*"))
        if path.suffix in (".sql", ".py", ".yml", ".yaml", ".csv")
    ]
    return manifest_pb2.ProjectSource(files=files, folder=str(folder.resolve()))


def build(channel: grpc.Channel, folder: Path) -> runs_pb2.Run:
    projects, runs = projects_pb2_grpc.ProjectServiceStub(channel), runs_pb2_grpc.RunServiceStub(channel)
    project = projects.ApplyProject(projects_pb2.ApplyProjectRequest(source=read_folder(folder)), timeout=300).project
    # With a request id, sending the request again would not queue a second run.
    run = runs.CreateRun(runs_pb2.CreateRunRequest(project=project.id, request_id=uuid.uuid4().hex), timeout=60).run
    for update in runs.WatchRun(runs_pb2.WatchRunRequest(run_id=run.id)):
        run = update.run  # The last update has the final state and every step.
    return run


if __name__ == "__main__":
    with connect() as channel:
        run = build(channel, Path(sys.argv[1]))
    for step in run.steps:
        print(step.model, runs_pb2.StepState.Name(step.state), step.error)
    sys.exit(run.state != runs_pb2.RUN_STATE_SUCCEEDED)
