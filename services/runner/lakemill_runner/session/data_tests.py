"""The tests of a step, in as few scans as will prove them."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.runs_pb2 import VERDICT_FAILED, VERDICT_PASSED, VERDICT_WARNED, TestResult, Verdict
from lakemill.v1.session_pb2 import RunStep
from lakemill.v1.step_pb2 import SEVERITY_WARN, Test
from lakemill_common.changes import placed_hash
from lakemill_common.storage import storable
from lakemill_runner.names import FAILURES_SCHEMA
from lakemill_runner.session import json_rows
from lakemill_runner.session.templates import Templates
from lakemill_runner.session.unit_of_work import UnitOfWork

_SAMPLES = 5
_SAMPLE_CHARACTERS = 2000
_MANY_ROWS = 500_000
# 64 MiB for each thread.
_MAX_BITS = 2**29


@dataclass(frozen=True)
class Written:
    """What an incremental build or a refresh has proven about its table, which its tests need not check again."""

    # A table of the new rows, when all the other rows are as they were.
    batch: str | None
    # The batch replaced every row that had one of its keys.
    replaced_by: frozenset[str]
    # The rows that were written have been found unique by that key.
    key_checked: bool


class DataTests:
    """Runs the tests of one step, and gives each its verdict."""

    def __init__(self, work: UnitOfWork, request: RunStep, templates: Templates, failures: dict[Table, Path]) -> None:
        self._templates = templates
        self._work = work
        self._proven = set(request.proven_tests)
        self._prefix = request.failures_prefix
        # Offending rows wait in files, because the transaction that found them may be rolled back.
        self._failures = failures
        self.written: dict[Table, Written] = {}

    def run(self, tests: Sequence[Test]) -> None:
        scans: dict[str, list[Test]] = defaultdict(list)
        passed = set()
        for test in (test for test in tests if test.HasField("scan")):
            if (rows := self._rows_to_scan(test)) and not self._is_unique_by_bitmap(test, rows):
                scans[rows].append(test)
            else:
                passed.add(test.name)
        for rows, sharing in scans.items():
            [counts] = self._work.run(f"SELECT {', '.join(test.scan.aggregate for test in sharing)} FROM {rows}")
            passed |= {test.name for test, count in zip(sharing, counts, strict=True) if not count}
        for test in tests:
            result = self._work.outcome.tests.add(name=test.name, hash=test.hash)
            try:
                self._templates.fill_test(test)
                self._judge(test, result, 0 if test.name in passed else None)
            except Exception as error:
                result.verdict, result.error = VERDICT_FAILED, str(error).partition("\n")[0]
                raise

    def _rows_to_scan(self, test: Test) -> str | None:
        """None when the build has already proven the test."""
        table = Table.of(test.scan.table)
        written = self.written.get(table)
        if not written or (written.batch and placed_hash(test) not in self._proven):
            return table.sql
        if test.kind == "unique" and written.replaced_by and written.replaced_by <= _folded(test.columns):
            return None if written.key_checked else written.batch or table.sql
        if test.kind == "unique" and written.batch and len(test.columns) == 1:
            # Only a value that a new row has can have become a repeated one.
            column = identifier(test.columns[0])
            return f"(FROM {table.sql} WHERE {column} IN (SELECT {column} FROM {written.batch}))"
        return (test.scan.row_by_row and written.batch) or table.sql

    def _is_unique_by_bitmap(self, test: Test, rows: str) -> bool:
        """For many whole numbers that lie close together, a bit for each is several times quicker than hashing."""
        if test.kind != "unique" or len(test.columns) != 1 or self._work.outcome.rows < _MANY_ROWS:
            return False
        kinds = {fold(name): kind.id for name, kind in self._work.shape(f"FROM {rows}")}
        if kinds.get(fold(test.columns[0])) not in ("integer", "bigint"):
            return False
        key = identifier(test.columns[0])
        [(count, low, high)] = self._work.run(f"SELECT count({key}), min({key}), max({key}) FROM {rows}")
        if not count or high - low > min(64 * count, _MAX_BITS):
            return False
        bits = f"bitstring_agg({key}::BIGINT, '{low}'::BIGINT, '{high}'::BIGINT)"
        return bool(self._work.value(f"SELECT bit_count({bits}) = {count} FROM {rows}"))

    def _judge(self, test: Test, result: TestResult, count: float | None) -> None:
        offenders = f"(\n{test.sql}\n) AS offending_row"
        if column := test.failures_column:
            count = self._work.value(f"SELECT {identifier(column)}::DOUBLE FROM {offenders} LIMIT 1") or 0
            offenders = f"(SELECT * EXCLUDE ({identifier(column)}) FROM {offenders}) AS offending_row"
        elif count is None:
            count = self._work.value(f"SELECT count(*) FROM {offenders}")
        result.failing_rows, result.verdict = math.ceil(abs(count)), self._verdict(test, count)
        if result.failing_rows and result.verdict != VERDICT_PASSED:
            samples = json_rows.samples(self._work, "offending_row", offenders, _SAMPLES)
            result.samples.extend(row for row in samples if len(row) <= _SAMPLE_CHARACTERS)
            if test.store_failures:
                result.stored_in.CopyFrom(self._set_aside(test, f"FROM {offenders}").message)

    def _verdict(self, test: Test, count: float) -> Verdict.ValueType:
        def meets(condition: str) -> bool:
            return bool(self._work.value(f"SELECT {count} {condition}") if condition else count)

        if test.severity != SEVERITY_WARN and meets(test.error_if):
            return VERDICT_FAILED
        return VERDICT_WARNED if meets(test.warn_if) else VERDICT_PASSED

    def _set_aside(self, test: Test, rows: str) -> Table:
        table, path = Table(FAILURES_SCHEMA, self._prefix + test.name), Path(tempfile.mkdtemp(dir=self._work.scratch))
        self._work.run(f"COPY ({storable(rows, self._work.shape(rows)).sql}) TO {literal(f'{path}/rows.parquet')}")
        self._failures[table] = path / "rows.parquet"
        return table


def _folded(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(fold, names))
