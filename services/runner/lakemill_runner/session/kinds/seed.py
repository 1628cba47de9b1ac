"""Writes a seed, which is a table of the rows of a CSV file."""

import contextlib

from lakemill_common.csvfile import select_seed
from lakemill_runner.session.kinds import StepRun, table
from lakemill_runner.session.unit_of_work import in_order


def write(run: StepRun) -> bool:
    reading = select_seed(run.step.seed, run.work.scratch)
    run.work.note(*reading.warnings)
    return table.write(run, lambda *_: contextlib.nullcontext([in_order(reading.sql)]))
