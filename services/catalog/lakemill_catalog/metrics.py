"""This module defines the catalog's metrics of the queue and of runs."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from opentelemetry.metrics import CallbackOptions, Observation

from lakemill.v1.workers_pb2 import Assignment
from lakemill_catalog.database import Connection, Row
from lakemill_common import telemetry
from lakemill_common.telemetry import meter

_SECONDS = [0.05, 0.25, 1, 5, 15, 60, 300, 900, 3600, 14400]

_wait = meter.create_histogram(
    "lakemill.queue.wait", "s", "From queued to claimed", explicit_bucket_boundaries_advisory=_SECONDS
)
_duration = meter.create_histogram(
    "lakemill.run.duration", "s", "Runs, by outcome", explicit_bucket_boundaries_advisory=_SECONDS
)
_failures = meter.create_counter("lakemill.run.failures", description="Runs that failed")
lost_leases = meter.create_counter("lakemill.leases.lost", description="Leases that lapsed")

# By profile, as last counted. Every replica reports the same figures.
_queued: dict[str, int] = {}
_running: dict[str, int] = {}


def _observing(counts: dict[str, int]) -> list[Callable[[CallbackOptions], Iterable[Observation]]]:
    return [lambda _: [Observation(count, {"lakemill.profile": profile}) for profile, count in list(counts.items())]]


meter.create_observable_gauge("lakemill.queue.depth", _observing(_queued), description="Runs that are queued")
meter.create_observable_gauge("lakemill.runs.active", _observing(_running), description="Runs that are running")


async def count_queue(connection: Connection, profiles: Iterable[str]) -> None:
    rows = await connection.fetch(
        "select state, profile, count(*) from runs where state in ('queued', 'running') group by 1, 2"
    )
    for state, counts in (("queued", _queued), ("running", _running)):
        counts.update(
            {
                **dict.fromkeys(["default", *counts, *profiles], 0),
                **{row["profile"]: row["count"] for row in rows if row["state"] == state},
            }
        )
    for profile in _queued:
        lost_leases.add(0, {"lakemill.profile": profile})  # A series that began at 1 would show no increase.


def note_claim(run: Row) -> None:
    queued, labels = run["not_before"], {"lakemill.profile": run["profile"]}
    _wait.record(_since(queued), labels)
    context = telemetry.context_from({"traceparent": Assignment.FromString(run["assignment"]).traceparent})
    attributes = {**labels, "lakemill.project": run["slug"], "lakemill.run": run["id"]}
    telemetry.tracer.start_span("queue", context, attributes=attributes, start_time=int(queued.timestamp() * 1e9)).end()


def note_end(run: Row, state: str) -> None:
    labels = {"lakemill.project": run["slug"], "lakemill.kind": run["kind"]}
    _duration.record(_since(run["start_time"] or run["create_time"]), {**labels, "lakemill.outcome": state})
    _failures.add(int(state == "failed"), labels)


def _since(time: datetime) -> float:
    return max((datetime.now(UTC) - time).total_seconds(), 0)
