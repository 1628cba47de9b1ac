"""Keeps what DuckDB's profiler says of a slow statement: its costliest operators, and how much it spilled."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from lakemill.v1.runs_pb2 import Statement, StatementProfile
from lakemill_runner.session.polling import polling

Answer = TypeVar("Answer")
Fetch = Callable[[duckdb.DuckDBPyConnection], Answer]

SLOW_SECONDS = 0.25
# After so many statements in a row that took less than this, as small batches do, it rests until one takes longer.
_QUICK_STATEMENTS, _QUICK_SECONDS = 30, 0.05
_KEPT_OPERATORS = 10
_DETAIL_CHARACTERS = 200
# What tells one operator from another of its kind, by the keys of its `extra_info`.
_DETAILS = (
    *("Table", "Function", "Join Type", "Conditions", "Groups", "Aggregates", "Order By", "Expression", "Filters"),
    "Projections",
)


class Profiler:
    """Profiles the statements of one connection, while it is switched on."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, spill: Path) -> None:
        self._connection, self._spill = connection, spill
        self._is_wanted = self._is_on = False
        self._quick_statements = 0
        self._peaks: dict[str, int] = {}
        # The largest size of the spill folder during the statement, for when DuckDB's peak is an earlier one.
        self._sampled_spill = 0

    def switch(self, is_wanted: bool) -> None:
        """It adds about half a millisecond to each statement, which is a tenth of a small model."""
        self._is_wanted, self._quick_statements = is_wanted, 0
        self._adjust()

    def _adjust(self) -> None:
        if (is_on := self._is_wanted and self._quick_statements < _QUICK_STATEMENTS) != self._is_on:
            self._connection.execute("SET enable_profiling = 'no_output'" if is_on else "RESET enable_profiling")
            self._is_on = is_on

    @contextlib.contextmanager
    def watching(self, statement: Statement, fetch: Fetch[Answer]) -> Iterator[Fetch[Answer]]:
        """Surrounds one statement. The profile is read along with its result, since a PIVOT runs more after that."""
        if not self._is_wanted:
            yield fetch
            return

        def fetch_and_describe(result: duckdb.DuckDBPyConnection) -> Answer:
            answer = fetch(result)
            seconds = time.perf_counter() - started
            self._quick_statements = self._quick_statements + 1 if seconds < _QUICK_SECONDS else 0
            if self._is_on and seconds >= SLOW_SECONDS:
                self._describe(statement)
            return answer

        self._adjust()
        started, self._sampled_spill = time.perf_counter(), 0
        with polling(self._sample_spill):
            yield fetch_and_describe

    def _describe(self, statement: Statement) -> None:
        root = json.loads(self._connection.get_profiling_information())
        spilled = self._new_peak(root, "system_peak_temp_dir_size") or self._sampled_spill
        memory = self._new_peak(root, "system_peak_buffer_memory")
        if root.get("children"):
            profile = statement.profile
            profile.operators.extend(sorted(_operators(root), key=lambda each: -each.seconds)[:_KEPT_OPERATORS])
            profile.cpu_seconds, profile.spill_bytes, profile.peak_memory_bytes = root["cpu_time"], spilled, memory

    def _new_peak(self, root: dict[str, Any], metric: str) -> int:
        """DuckDB's peaks are those of the connection's whole life, so one counts only if it is new."""
        if (peak := int(root.get(metric, 0))) <= self._peaks.get(metric, 0):
            return 0
        self._peaks[metric] = peak
        return peak

    def _sample_spill(self) -> None:
        # The folder exists only once DuckDB has spilled, and its files come and go.
        with contextlib.suppress(FileNotFoundError), os.scandir(self._spill) as files:
            self._sampled_spill = max(self._sampled_spill, sum(file.stat().st_size for file in files))


def _operators(root: dict[str, Any]) -> Iterator[StatementProfile.Operator]:
    waiting = list(root["children"])
    for node in waiting:
        waiting += node["children"]
        yield StatementProfile.Operator(
            name=node["operator_name"].strip(),
            detail=_detail(node["extra_info"]),
            seconds=node["operator_timing"],
            rows=node["operator_cardinality"],
            input_rows=sum(child["operator_cardinality"] for child in node["children"]),
        )


def _detail(info: dict[str, str | list[str]]) -> str:
    found = (info[key] for key in _DETAILS if info.get(key))
    text = "; ".join(each if isinstance(each, str) else ", ".join(each) for each in found)
    return text if len(text) <= _DETAIL_CHARACTERS else f"{text[: _DETAIL_CHARACTERS - 1]}…"
