"""Traces, metrics and JSON logs. Nothing leaves the process unless an `OTEL_*` endpoint is set."""

import contextlib
import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import structlog
from opentelemetry import context, metrics, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from structlog.typing import EventDict

from lakemill_common import settings

tracer = trace.get_tracer("lakemill")
meter = metrics.get_meter("lakemill")

_propagator = TraceContextTextMapPropagator()
# A dead collector must not hold up a shutdown.
_FLUSH_SECONDS = 2.0
# The SDK's default of 2,048 would drop spans from a run of a thousand models.
_SPAN_QUEUE = 65_536


@contextlib.contextmanager
def started(service: str) -> Iterator[None]:
    """Sets up logs, traces and metrics for this process, and flushes them at the end."""
    _configure_logs(service)
    resource = Resource.create({} if "OTEL_SERVICE_NAME" in os.environ else {"service.name": f"lakemill-{service}"})
    providers = [_start_traces(resource), _start_metrics(resource)]
    try:
        yield
    finally:
        flushes = [threading.Thread(target=each.shutdown, daemon=True) for each in providers if each]
        for flush in flushes:
            flush.start()
        for flush in flushes:
            flush.join(_FLUSH_SECONDS)


def trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    _propagator.inject(headers)
    return headers


def context_from(headers: Mapping[str, Any]) -> context.Context:
    """The trace context in a `traceparent` header, to pass as a new span's `context`."""
    return _propagator.extract(headers)


def trace_id() -> str:
    current = trace.get_current_span().get_span_context()
    return trace.format_trace_id(current.trace_id) if current.is_valid else ""


def _start_traces(resource: Resource) -> TracerProvider:
    exporter = _exporter("TRACES", "trace_exporter", "OTLPSpanExporter")
    # Spans that are not sampled cost almost nothing, and still give logs and runs a trace id.
    sampler = None if exporter else sampling.ALWAYS_OFF
    provider = TracerProvider(sampler, resource, shutdown_on_exit=False)
    if exporter:
        provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=_SPAN_QUEUE))
    trace.set_tracer_provider(provider)
    return provider


def _start_metrics(resource: Resource) -> Any:
    if not (exporter := _exporter("METRICS", "metric_exporter", "OTLPMetricExporter")):
        return None
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    provider = MeterProvider([PeriodicExportingMetricReader(exporter)], resource, shutdown_on_exit=False)
    metrics.set_meter_provider(provider)
    return provider


def _exporter(signal: str, module: str, name: str) -> Any:
    def option(key: str) -> str:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{key}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{key}", "")

    if not option("ENDPOINT") or os.environ.get(f"OTEL_{signal}_EXPORTER") == "none":
        return None
    transport = "http" if option("PROTOCOL").startswith("http") else "grpc"
    return getattr(importlib.import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module}"), name)()


def _configure_logs(service: str) -> None:
    def add_origin(_logger: Any, _method: str, event: EventDict) -> EventDict:
        event["service"] = service
        if current := trace_id():
            event["trace_id"] = current
        return event

    level = logging.getLevelNamesMapping().get(settings.text("LOG_LEVEL").upper(), logging.INFO)
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            add_origin,
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
