"""Has a Spark cluster compute a model's rows. It reads the lake's files and writes new ones, which the lake adopts."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb

from lakemill.kinds import materialized_as
from lakemill.tables import fold
from lakemill.v1.step_pb2 import STRATEGY_INSERT_OVERWRITE
from lakemill_common.spark import Cluster, SparkError
from lakemill_common.spark.types import from_text, quoted
from lakemill_common.storage import Shape
from lakemill_runner.faults import refusal
from lakemill_runner.session.ducklake import adopted_files
from lakemill_runner.session.ducklake.adopted_files import WrittenRows
from lakemill_runner.session.kinds import StepRun, module_of
from lakemill_runner.session.kinds.incremental.batches import watermark_window
from lakemill_runner.session.kinds.spark.inputs import Inputs


def write(run: StepRun) -> bool:
    run.templates.fill("spark")
    return bool(module_of(materialized_as(run.step.materialization)).write(run, _rows))


@contextlib.contextmanager
def _rows(run: StepRun, incremental: bool) -> Iterator[list[str]]:
    work = run.work
    with _new_folders(run) as new_folder:
        try:
            written = _compute(run, incremental, new_folder)
        except SparkError as error:
            raise refusal(f"{run.step.path}: {error}") from error
        # A backfill stages several batches, and changes them.
        if not run.request.HasField("slice"):
            work.written_rows[written.sql] = written
        rows_before = work.outcome.rows
        yield [written.sql]
        if work.outcome.rows > rows_before and written.folder not in work.lake.adopted_folders:
            work.note("the rows from Spark passed through the runner, which had to pick or change some of them")


def _compute(run: StepRun, incremental: bool, new_folder: Callable[[], str]) -> WrittenRows:
    work, body = run.work, run.step.spark
    sql = (incremental and body.incremental_source) or body.source
    with Cluster.from_env().session(work.database.profile) as spark:
        inputs = Inputs(run, new_folder)
        for name in (name for name in sorted(body.inputs) if quoted(name) in sql):
            spark.define(name, inputs.scans(body.inputs[name]))
        spark.configure(inputs.settings)
        with work.recording(f"-- On Spark\n{sql.strip()}"), spark.ended_with_this_process():
            query = spark.query(sql)
            if condition := incremental and _after_watermark(run, query.shape):
                query.narrow(condition)
            query.write(folder := new_folder())
    return WrittenRows(folder, is_narrowed=bool(condition))


def _after_watermark(run: StepRun, shape: Shape) -> str:
    """Returns the condition for the rows of a batch, if Spark can tell them and the strategy needs no others."""
    config, [target] = run.step.incremental, run.targets
    if not config.watermark or config.strategy == STRATEGY_INSERT_OVERWRITE:
        return ""
    stored = run.work.shape(f"FROM {target.sql}")
    kinds = [str(kind) for name, kind in (*shape, *stored) if fold(name) == fold(config.watermark)]
    if len(kinds) != 2 or kinds[0] != kinds[1] or not (window := watermark_window(run.work, config, target)):
        return ""
    bound, column = from_text(window.bound, duckdb.sqltype(window.bound_type)), quoted(config.watermark)
    return f"{column} >= {bound} OR {column} IS NULL" if bound else ""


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
