"""Settings come from `LAKEMILL_*` variables. Each service gathers its own in one dataclass."""

import os
from collections.abc import Callable
from typing import TypeVar

from lakemill.durations import parse_duration, parse_size

T = TypeVar("T")


class SettingsError(Exception):
    """The service cannot start as it is set up."""


def text(name: str, default: str = "") -> str:
    return os.environ.get(f"LAKEMILL_{name}", "").strip() or default


def required(name: str) -> str:
    if not (value := text(name)):
        raise SettingsError(f"LAKEMILL_{name} is not set")
    return value


def parsed(name: str, parse: Callable[[str], T], default: T) -> T:
    try:
        return parse(value) if (value := text(name)) else default
    except ValueError as error:
        raise SettingsError(f"LAKEMILL_{name}: {error}") from error


def number(name: str, default: int) -> int:
    return parsed(name, int, default)


def seconds(name: str, default: str) -> float:
    return parsed(name, parse_duration, parse_duration(default))


def size(name: str, default: int) -> int:
    return parsed(name, parse_size, default)


def flag(name: str, default: bool = False) -> bool:
    return parsed(name, _parse_flag, default)


def items(name: str, default: str = "") -> tuple[str, ...]:
    return tuple(item.strip() for item in text(name, default).split(",") if item.strip())


def _parse_flag(value: str) -> bool:
    if value.lower() not in ("true", "false", "1", "0"):
        raise ValueError(f"expected true or false, not {value!r}")
    return value.lower() in ("true", "1")
