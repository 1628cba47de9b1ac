"""Traces, metrics and JSON logs. Nothing leaves the process unless an `OTEL_*` endpoint is set."""

import contextlib
import importlib
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import structlog
from opentelemetry import context, metrics, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from structlog.typing import EventDict, Processor

from lakemill_common import credentials, settings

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
    # Without an instance id, the metrics of two replicas would overwrite each other.
    own = {"service.name": f"lakemill-{service}", "service.instance.id": f"{socket.gethostname()}-{os.getpid()}"}
    resource = Resource.create(own).merge(OTELResourceDetector().detect())
    providers = [_start_traces(resource), _start_metrics(resource)]
    try:
        yield
    finally:
        flushes = [threading.Thread(target=each.shutdown, daemon=True) for each in providers if each]
        for flush in flushes:
            flush.start()
        deadline = time.monotonic() + _FLUSH_SECONDS
        for flush in flushes:
            flush.join(max(deadline - time.monotonic(), 0))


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
        queue = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _SPAN_QUEUE
        provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=queue))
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

    def hide_credentials(_logger: Any, _method: str, event: EventDict) -> EventDict:
        return {
            key: credentials.redact(value, hidden) if isinstance(value, str) else value for key, value in event.items()
        }

    hidden = credentials.spellings(credentials.of_this_process())
    level = logging.getLevelNamesMapping().get(settings.text("LOG_LEVEL").upper(), logging.INFO)
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        add_origin,
        structlog.processors.format_exc_info,
        hide_credentials,
        structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # The warnings of libraries, such as the exporter's, take the same form.
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *processors]
        )
    )
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])
