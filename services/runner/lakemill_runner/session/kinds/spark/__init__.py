"""Has a Spark cluster compute a model's rows. It reads the lake's files and writes new ones, which the lake adopts."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from lakemill.kinds import materialized_as
from lakemill_common.spark import SparkError
from lakemill_runner.faults import refusal
from lakemill_runner.session.ducklake import adopted_files
from lakemill_runner.session.kinds import StepRun, module_of
from lakemill_runner.session.kinds.spark.engine import SparkEngine


def write(run: StepRun) -> bool:
    run.templates.fill("spark")
    return bool(module_of(materialized_as(run.step.materialization)).write(run, _rows))


@contextlib.contextmanager
def _rows(run: StepRun, incremental: bool) -> Iterator[list[str]]:
    # The step's tests may read a batch that no table has adopted.
    new_folder = run.work.cleanup.enter_context(_new_folders(run))
    try:
        yield [SparkEngine(run, new_folder).compute(incremental).sql]
    except SparkError as error:
        raise refusal(f"{run.step.path}: {error}") from error


@contextlib.contextmanager
def _new_folders(run: StepRun) -> Iterator[Callable[[], str]]:
    """Afterwards removes those that no table has adopted. Upkeep removes what is in S3, and what a crash leaves."""
    data_path, [target], folders = run.work.database.lake_settings.data, run.targets, []

    def new_folder() -> str:
        folders.append(folder := adopted_files.new_folder(data_path, target))
        if folder.startswith("/"):
            Path(folder).parent.mkdir(parents=True, exist_ok=True)
        return folder

    try:
        yield new_folder
    finally:
        for folder in set(folders).difference(run.work.lake.adopted_folders):
            shutil.rmtree(folder, ignore_errors=True)
