"""Runs the unit tests of a step. Each is one query, which gives the rows that differ from those expected."""

from collections.abc import Sequence

from lakemill.v1.runs_pb2 import VERDICT_FAILED, VERDICT_PASSED
from lakemill.v1.step_pb2 import Test
from lakemill_runner.session import json_rows
from lakemill_runner.session.unit_of_work import UnitOfWork

_SAMPLES, _SAMPLE_CHARACTERS = 20, 4000


def all_pass(work: UnitOfWork, tests: Sequence[Test]) -> bool:
    """Gives each test its verdict. An error of DuckDB's ends the transaction, and so the step."""
    for test in tests:
        result = work.outcome.tests.add(name=test.name, hash=test.hash, is_unit=True)
        result.verdict, result.error = VERDICT_FAILED, test.unit.error
        if result.error:
            continue
        differences = f"(\n{test.sql}\n) AS differing_row"
        try:
            result.failing_rows = work.value(f"SELECT count(*) FROM {differences}")
        except Exception as error:
            result.error = str(error).partition("\n")[0]
            raise
        if result.failing_rows:
            samples = json_rows.samples(work, "differing_row", differences, _SAMPLES)
            result.samples.extend(row for row in samples if len(row) <= _SAMPLE_CHARACTERS)
        else:
            result.verdict = VERDICT_PASSED
    return all(result.verdict == VERDICT_PASSED for result in work.outcome.tests)
