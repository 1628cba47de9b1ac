"""A token that is limited to some tables sees no values from the others: samples, errors, prints and seeds."""

from collections.abc import Iterable

from lakemill.kinds import kind_of
from lakemill.step_sql import is_deferred
from lakemill.tables import Table
from lakemill.v1.runs_pb2 import LogLine, StepResult
from lakemill.v1.step_pb2 import Step, TableName
from lakemill_catalog.access import caller

HIDDEN = "(hidden, because it may quote rows that your token does not cover)"


class Redactor:
    """A redactor hides the parts of results and logs that may quote rows which the caller may not read."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps = {step.model: step for step in steps} if caller().scopes else None

    def results(self, results: Iterable[StepResult]) -> None:
        for result in results if self._steps is not None else ():
            step = self._step(result.model)
            open_tests = {
                test.name
                for test in step.tests
                if (test.inputs or test.HasField("unit"))
                and not (test.volatility or test.deferred.cause)
                and _open([*test.inputs, *test.unit.seeds])
            }
            for test in result.tests:
                if test.name not in open_tests:
                    test.ClearField("samples")
                    test.error = test.error and HIDDEN
            if not self._is_open(step):
                result.error = result.error and HIDDEN
                result.ClearField("notes")
                result.ClearField("statements")
                result.ClearField("freshness")

    def logs(self, lines: Iterable[LogLine]) -> None:
        for line in lines if self._steps is not None else ():
            if line.model and not self._is_open(self._step(line.model)):
                line.message = HIDDEN

    def _step(self, model: str) -> Step:
        return (self._steps or {}).get(model, Step())

    def _is_open(self, step: Step) -> bool:
        read = [*step.inputs, *(name for test in step.tests for name in (*test.inputs, *test.unit.seeds))]
        # Foreign code, hooks, and volatile and deferred steps may read what no list of inputs shows.
        reads_more = step.volatility or step.hooks or kind_of(step).foreign_language or is_deferred(step)
        lists_all_reads = bool(step.outputs) and not reads_more
        return lists_all_reads and _open([*(output.target for output in step.outputs), *read])


def hide_seeds(steps: Iterable[Step]) -> None:
    """Empties the seeds whose tables the caller may not read, and the unit tests that hold their rows."""
    for step in steps:
        for test in step.tests:
            if not _open(test.unit.seeds):
                test.ClearField("sql")
        if kind_of(step).is_data and not _open([step.outputs[0].target]):
            step.seed.ClearField("csv")


def _open(names: Iterable[TableName]) -> bool:
    return all(caller().may_read(Table.of(name)) for name in names)
