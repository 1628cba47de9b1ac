"""Runs the queries of one step on Spark: the model's own, and those that make a batch of what it wrote."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import duckdb

from lakemill.tables import fold, identifier
from lakemill.v1.step_pb2 import STRATEGY_INSERT_OVERWRITE
from lakemill_common.spark import Cluster
from lakemill_common.spark.scans import Scan, of_own_files
from lakemill_common.spark.types import from_text, quoted
from lakemill_common.storage import Shape
from lakemill_runner.faults import refusal
from lakemill_runner.session.ducklake import adopted_files
from lakemill_runner.session.ducklake.adopted_files import WrittenRows
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.kinds.incremental.batches import watermark_window
from lakemill_runner.session.kinds.spark.inputs import Inputs

_BATCH, _STORED = "lakemill_batch", "lakemill_stored"


class SparkEngine:
    """Each query writes a new folder of files, in the table's order, which the table can adopt."""

    def __init__(self, run: StepRun, new_folder: Callable[[], str]) -> None:
        self._run, self._work, self._new_folder = run, run.work, new_folder
        self._inputs = Inputs(run, new_folder)

    def compute(self, incremental: bool) -> WrittenRows:
        body = self._run.step.spark
        sql = (incremental and body.incremental_source) or body.source
        views = {name: self._inputs.scans(body.inputs[name]) for name in sorted(body.inputs) if quoted(name) in sql}
        return self._write(sql, views, narrows=incremental)

    def pick(self, rows: WrittenRows, query: str) -> WrittenRows:
        """DuckDB reads only the columns that decide, and gives Spark the positions of the rows."""
        work = self._work
        if query == rows.sql:
            return rows
        shape, names, positions = work.shape(query), [name for name, _ in work.shape(rows.sql)], self._new_folder()
        count = work.write(adopted_files.copy_sql(rows.positions_sql(query, names), positions))
        is_whole = count == work.value(f"SELECT count(*) {rows.sql}") and len(shape) == len(names)
        if is_whole and rows.folder not in work.lake.adopted_folders:
            return rows
        scan = of_own_files([rows.folder] if count else [], shape)
        return self._write(f"FROM {_BATCH}", {_BATCH: [replace(scan, position_files=[positions], picks=True)]})

    def keep_stored_values(
        self, rows: WrittenRows, stored: str, key: Sequence[str], kept: Sequence[str]
    ) -> WrittenRows:
        shape, types = self._work.shape(rows.sql), _types(self._work.shape(f"FROM {stored}"))
        values = {fold(name): (name, f"new.{quoted(name)}") for name, _ in shape}
        for name in kept:
            own_name, own = values.get(fold(name), (name, "NULL"))
            values[fold(name)] = own_name, f"if(old.kept IS NULL, {own}, old.kept.{quoted(name)})"
        keys = ", ".join(f"{quoted(name)} AS key_{number}" for number, name in enumerate(key))
        same_key = " AND ".join(f"new.{quoted(name)} <=> old.key_{number}" for number, name in enumerate(key))
        # The stored rows may repeat a key, if another strategy wrote them.
        old = f"SELECT {keys}, any_value(struct({', '.join(map(quoted, kept))})) AS kept FROM {_STORED} GROUP BY ALL"
        merged = self._write(
            f"SELECT {', '.join(f'{value} AS {quoted(name)}' for name, value in values.values())}\n"
            f"FROM {_BATCH} AS new LEFT JOIN ({old}) AS old ON {same_key}",
            {_BATCH: [of_own_files([rows.folder], shape)], _STORED: self._inputs.scans(stored)},
        )
        given = _types(self._work.shape(merged.sql))
        if name := next((name for name in kept if given[fold(name)] != types[fold(name)]), ""):
            raise refusal(
                f"the table keeps the column {identifier(name)} as {types[fold(name)]}, which Spark cannot write: "
                "run this model with --full-refresh"
            )
        return merged

    def _write(self, sql: str, views: Mapping[str, list[Scan]], narrows: bool = False) -> WrittenRows:
        work, [output] = self._work, self._run.step.outputs
        with Cluster.from_env().session(work.database.profile) as spark:
            for name, scans in views.items():
                spark.define(name, scans)
            spark.configure(self._inputs.settings)
            with work.recording(f"-- On Spark\n{sql.strip()}"), spark.ended_with_this_process():
                query = spark.query(sql)
                if condition := narrows and self._after_watermark(query.shape):
                    query.narrow(condition)
                query.write(folder := self._new_folder(), list(map(_requoted, output.layout.sorted_by)))
        written = WrittenRows(folder, self, is_narrowed=bool(condition))
        work.written_rows[written.sql] = written
        return written

    def _after_watermark(self, shape: Shape) -> str:
        """Returns the condition for the rows of a batch, if Spark can tell them and the strategy needs no others."""
        config, [target] = self._run.step.incremental, self._run.targets
        if not config.watermark or config.strategy == STRATEGY_INSERT_OVERWRITE:
            return ""
        stored = self._work.shape(f"FROM {target.sql}")
        kinds = [str(kind) for name, kind in (*shape, *stored) if fold(name) == fold(config.watermark)]
        if len(kinds) != 2 or kinds[0] != kinds[1] or not (window := watermark_window(self._work, config, target)):
            return ""
        bound, column = from_text(window.bound, duckdb.sqltype(window.bound_type)), quoted(config.watermark)
        return f"{column} >= {bound} OR {column} IS NULL" if bound else ""


def _types(shape: Shape) -> dict[str, str]:
    return {fold(name): str(kind) for name, kind in shape}


def _requoted(sort_key: str) -> str:
    """A sort key is the same in both dialects, but for the quotes around its column."""
    return re.sub(r'"((?:[^"]|"")*)"', lambda name: quoted(name[1].replace('""', '"')), sort_key)
