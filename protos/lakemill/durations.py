"""Durations, ranges of time and sizes as people write them."""

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from google.protobuf.timestamp_pb2 import Timestamp

    from lakemill.v1.batches_pb2 import TimeWindow

_SECONDS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 604800.0),
}
_BYTES = {
    "": 1,
    "b": 1,
    **{prefix + end: 1000**power for power, prefix in enumerate("kmgt", 1) for end in ("", "b")},
    **{prefix + end: 1024**power for power, prefix in enumerate("kmgt", 1) for end in ("i", "ib")},
}
_AMOUNT = re.compile(r"\s*(\d{1,15}(?:\.\d{1,9})?)\s*+([a-z]*+)\s*+", re.ASCII)


def parse_duration(text: str) -> float:
    """Seconds in "90s", "6 hours" or "1h 30m". Months and years have no fixed length, and are refused."""
    lowered = text.lower()
    parts = _AMOUNT.findall(lowered) if len(text) < 100 and not _AMOUNT.sub("", lowered) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration: write it like '30s', '15 minutes', '6 hours' or '2 days'")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


def parse_size(text: str) -> int:
    """Bytes in "512MB", "4GiB" or Kubernetes' "4Gi"."""
    found = _AMOUNT.fullmatch(text.lower())
    if not found or found[2] not in _BYTES:
        raise ValueError(f"{text!r} is not a size: write it like '512MiB' or '4GiB'")
    return int(float(found[1]) * _BYTES[found[2]])


def range_in_words(*bounds: "Timestamp") -> str:
    """Gives "2026-03-01 to 2026-03-02 06:00:00", in UTC."""
    return " to ".join(str(each.ToDatetime()).removesuffix(" 00:00:00") for each in bounds)


def window_in_words(window: "TimeWindow") -> str:
    if window.HasField("end_time"):
        return range_in_words(window.start_time, window.end_time)
    return f"{range_in_words(window.start_time)} onwards"


def parse_event_time(text: str) -> datetime:
    """Parses an ISO date or time. As in dbt, and as batches are, it is in UTC unless it names a zone."""
    try:
        read = datetime.fromisoformat(text.strip())
        return read.replace(tzinfo=read.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a date or a time: write it like 2026-03-31 or 2026-03-31T09:00") from None
