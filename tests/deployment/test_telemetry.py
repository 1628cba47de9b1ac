"""Each choice of exporter. The trace and the metrics of a whole deployment are in test_chart_running.py."""

import json
import socket
import subprocess
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.deployment.rig.collector import TRACEPARENT
from tests.deployment.rig.network import http_server
from tests.deployment.rig.services import deployed
from tests.support.waiting import wait_until

SERVICE = """
import sys, structlog
from lakemill_common import telemetry
with telemetry.started("test"), telemetry.tracer.start_as_current_span("work"):
    telemetry.meter.create_counter("count").add(1)
    structlog.get_logger().error("crashed", exc_info=ValueError("no login with p@ss, sent as p%40ss"))
print([name for name in sys.modules if name.startswith("opentelemetry.exporter")])
"""


def run_service(**env):
    return subprocess.run([sys.executable, "-c", SERVICE], env=env, capture_output=True, text=True, check=True)


def test_by_default_no_exporter_is_even_loaded_and_a_log_line_has_its_trace_id_and_no_password():
    done = run_service(LAKEMILL_DATABASE_URL="postgresql://user:p%40ss@host/catalog")
    assert done.stdout == "[]\n"
    line = json.loads(done.stderr)
    assert len(line["trace_id"]) == 32
    assert line["exception"] == "ValueError: no login with ***, sent as ***"


def test_the_standard_variables_choose_http_headers_and_names():
    def receive(request, body):
        received[request.path] = request.headers["x-team"], body
        return 200, b""

    received = {}
    with http_server(receive) as server:
        run_service(
            OTEL_EXPORTER_OTLP_ENDPOINT=server.url,
            OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
            OTEL_EXPORTER_OTLP_HEADERS="x-team=data",
            OTEL_SERVICE_NAME="renamed",
        )
    assert received.keys() == {"/v1/traces", "/v1/metrics"}
    team, body = received["/v1/traces"]
    assert team == "data"
    assert "renamed" in str(ExportTraceServiceRequest.FromString(body).resource_spans[0].resource)


def test_a_caller_that_does_not_sample_gets_no_spans(admin, collector):
    unsampled, sampled = TRACEPARENT.replace("4bf9", "1111")[:-1] + "0", TRACEPARENT.replace("4bf9", "2222")
    for header in (unsampled, sampled):
        admin.cli("list", env={"TRACEPARENT": header})
    wait_until(lambda: collector.spans(sampled.split("-")[1]))
    assert collector.spans(unsampled.split("-")[1]) == []


def test_nothing_waits_for_a_collector_that_never_answers(site):
    """An export would wait for an hour, so whatever waited for one would not end."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
            "OTEL_BSP_MAX_QUEUE_SIZE": "2",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
            "OTEL_METRIC_EXPORT_INTERVAL": "10",
        }
        with deployed(site, **settings) as deployment:
            mill = deployment.mill()
            mill.write({"a.sql": "select 1 as id"})
            assert mill.build()["a"]["state"] == "built"
            for process in deployment.processes.values():
                process.terminate()
            assert [process.wait(60) for process in deployment.processes.values()] == [0, 0, 0]
        silent.settimeout(1)
        silent.accept()[0].close()
