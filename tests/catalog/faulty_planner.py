"""Stands between the catalogs and the real planner, and fails to compile the projects that a test names."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from lakemill.channels import Endpoint


class FaultyPlanner(grpc.GenericRpcHandler):
    """`faults` maps a project's schema to the status that it gets, or to None for no answer."""

    def __init__(self, planner: grpc.Channel) -> None:
        self.faults: dict[str, grpc.StatusCode | None] = {}
        self.failed: set[str] = set()
        self._planner = planner
        self._repaired = threading.Event()

    def repair(self) -> None:
        self.faults = {}
        self._repaired.set()
        self._repaired = threading.Event()

    def service(self, details):
        def answer(request: bytes, context):
            for schema, code in self.faults.items():
                if details.method.endswith("/Compile") and schema.encode() in request:
                    self.failed.add(schema)
                    context.abort(code, "a fault") if code else self._repaired.wait()
            return self._planner.unary_unary(details.method)(request, wait_for_ready=True)

        return grpc.unary_unary_rpc_method_handler(answer)


@contextlib.contextmanager
def faulty_planner(address: str, planner_address: str):
    with contextlib.closing(Endpoint(planner_address).channel()) as channel, ThreadPoolExecutor(16) as threads:
        server = grpc.server(threads, [planner := FaultyPlanner(channel)])
        server.add_insecure_port(address)
        server.start()
        try:
            yield planner
        finally:
            planner.repair()
            server.stop(0).wait()
