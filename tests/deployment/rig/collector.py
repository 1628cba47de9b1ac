"""An OTLP receiver on loopback."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.waiting import wait_until

TRACE_ID, CALLER_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{CALLER_SPAN}-01"


@dataclass(frozen=True)
class Span:
    name: str
    id: str
    parent: str
    failed: bool
    attributes: dict
    resource: dict


@dataclass(frozen=True)
class Series:
    # As Prometheus would have them.
    name: str
    labels: dict
    value: float


class Collector:
    def __init__(self) -> None:
        self.traces, self.metrics = [], []

    def Export(self, request, _context):
        if isinstance(request, trace_service_pb2.ExportTraceServiceRequest):
            self.traces.extend(request.resource_spans)
            return trace_service_pb2.ExportTraceServiceResponse()
        self.metrics.extend(request.resource_metrics)
        return metrics_service_pb2.ExportMetricsServiceResponse()

    def spans(self, trace_id: str) -> list[Span]:
        return [
            Span(
                s.name, s.span_id.hex(), s.parent_span_id.hex(), s.status.code == 2, _values(s), _values(batch.resource)
            )
            for batch in list(self.traces)
            for scope in batch.scope_spans
            for s in scope.spans
            if s.trace_id.hex() == trace_id
        ]

    def connected(self, trace_id: str, *names: str) -> list[Span]:
        """The trace, once it has spans of these names and each span leads up to the caller's."""

        def whole():
            spans = self.spans(trace_id)
            outside = {span.parent for span in spans} - {span.id for span in spans}
            return outside == {CALLER_SPAN} and set(names) <= {span.name for span in spans} and spans

        return wait_until(whole)

    def series(self) -> list[Series]:
        """The latest value of each."""
        latest = {}
        for batch in list(self.metrics):
            resource = _values(batch.resource)
            job = "/".join(filter(None, (resource.get("service.namespace"), resource["service.name"])))
            for metric in (metric for scope in batch.scope_metrics for metric in scope.metrics):
                kind = metric.WhichOneof("data")
                name = metric.name.replace(".", "_") + {"s": "_seconds", "": ""}[metric.unit]
                name += "_bucket" if kind == "histogram" else "_total" * (kind == "sum" and metric.sum.is_monotonic)
                for point in getattr(metric, kind).data_points:
                    labels = {key.replace(".", "_"): value for key, value in _values(point).items()}
                    labels |= {"job": job, "instance": resource["service.instance.id"]}
                    value = point.count if kind == "histogram" else point.as_int
                    latest[name, str(labels)] = Series(name, labels, value)
        return list(latest.values())

    def total(self, name: str, **labels: str) -> float:
        return sum(each.value for each in self.series() if each.name == name and labels.items() <= each.labels.items())


def _values(holder) -> dict:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


@contextlib.contextmanager
def running_collector():
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(collector, server)
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield collector
    finally:
        server.stop(None)
