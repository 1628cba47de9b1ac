"""Works out how Spark reads each input of a model: from the lake's own files, or from a copy that DuckDB writes."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from lakemill.tables import Table, identifier, literal
from lakemill_common.spark.scans import SNAPSHOT_COLUMN, Scan, refusing, visible_type, without_rows
from lakemill_common.spark.types import from_text, quoted, spark_type
from lakemill_common.storage import Shape, storable
from lakemill_runner.session.ducklake import adopted_files, float_bounds
from lakemill_runner.session.ducklake.table_files import (
    DataFile,
    NotInFilesError,
    StoredColumn,
    TableFiles,
    table_files,
)
from lakemill_runner.session.kinds import StepRun

_UUID_TEXT = "regexp_replace(lower(hex({})), '(.{{8}})(.{{4}})(.{{4}})(.{{4}})', '$1-$2-$3-$4-')"
_NUMBER = re.compile("TINYINT|SMALLINT|INTEGER|BIGINT|FLOAT|DOUBLE|DECIMAL")


class Inputs:
    """Reads the inputs of one step, all as of the lake snapshot of its transaction. It looks only at footers."""

    def __init__(self, run: StepRun, new_folder: Callable[[], str]) -> None:
        self._run, self._work, self._new_folder = run, run.work, new_folder
        self._snapshot = run.work.lake.current_snapshot()
        # What the files that have been seen so far ask of Spark's session.
        self.settings: dict[str, str] = {}
        if float_bounds.some_file_hides_nan(run.work.lake):
            self.settings["spark.sql.parquet.filterPushdown"] = "false"

    def scans(self, relation: str) -> list[Scan]:
        """`relation` is DuckDB's SQL, and can follow FROM."""
        shape = self._work.shape(f"FROM {relation}")
        tables = map(Table.of, (*self._run.step.inputs, *(output.target for output in self._run.step.outputs)))
        table = next((each for each in tables if each.sql == relation), None)
        try:
            scans = list(self._scans(self._files_of(table), shape))
        except NotInFilesError as why:
            self._work.note(f"the rows of {table or 'an input'} passed through the runner to Spark, because {why}")
            scans = list(self._scans(self._copy(relation, shape), shape))
        return scans or [without_rows(shape)]

    def _files_of(self, table: Table | None) -> TableFiles:
        if not table:
            raise NotInFilesError(
                "it is a query in DuckDB's SQL, such as an ephemeral model or a source outside the lake"
            )
        outcome, has_pre_hook = self._work.outcome, any(not hook.is_post for hook in self._run.step.hooks)
        is_written = table in self._run.targets and (outcome.wrote or self._work.lake.adopted_folders or has_pre_hook)
        if table in map(Table.of, outcome.hook_writes) or is_written:
            raise NotInFilesError("this step may have changed it, and has not committed yet")
        return table_files(self._work.lake, table, self._snapshot)

    def _copy(self, relation: str, shape: Shape) -> TableFiles:
        kept = ", ".join(identifier(name) for name, kind in shape if visible_type(kind))
        sql = f"SELECT {kept or 'true'} FROM {relation}"
        self._work.write(adopted_files.copy_sql(storable(sql, self._work.shape(sql)).sql, folder := self._new_folder()))
        files = [DataFile(path, mapping=0) for (path,) in self._fetch(f"FROM glob({adopted_files.files_in(folder)})")]
        ids = {name: position for position, (name, _) in enumerate(shape)}
        return TableFiles(files, {name: StoredColumn(position, None) for name, position in ids.items()}, {0: ids})

    def _scans(self, stored: TableFiles, shape: Shape) -> Iterator[Scan]:
        """Files differ in their columns if the table was altered between them. Only those with deletes need a join."""
        _check_names([posixpath.basename(file.path) for file in stored.files if file.delete_file])
        layouts, groups = self._layouts(stored.files), defaultdict(list)
        for file in stored.files:
            groups[layouts[file.path], file.mapping, bool(file.delete_file)].append(file)
        for (layout, mapping, _), files in groups.items():
            own = self._work.shape(f"FROM read_parquet({literal(files[0].path)}, hive_partitioning = false)")
            names = [name for name, _ in own]
            ids = list(_top_level_ids(layout) if mapping is None else map(stored.mappings[mapping].get, names))
            if mapping is None and not any(ids):
                raise NotInFilesError("one of its files has no field ids")
            by_id = dict(zip(ids, own, strict=True))
            found = {name: by_id.get(stored.columns[name].field_id) for name, _ in shape}
            yield self._scan(files, shape, found, stored, is_dated=SNAPSHOT_COLUMN in names)

    def _scan(
        self,
        files: list[DataFile],
        shape: Shape,
        found: dict[str, tuple[str, DuckDBPyType] | None],
        stored: TableFiles,
        is_dated: bool,
    ) -> Scan:
        """`found` has the files' own name and type for each of the input's columns."""
        paths, delete_files = [file.path for file in files], [file.delete_file for file in files if file.delete_file]
        infinite, schema, columns = self._inspect(paths), [f"{SNAPSHOT_COLUMN} BIGINT"], []
        for name, kind in shape:
            if not (target := visible_type(kind)):
                value = refusing(name, f"is {kind}. Cast it to VARCHAR or a number in a view, and read that")
            elif not (own := found[name]):
                value = _default(name, stored.columns[name].default, kind)
            elif any(f"{path}, ".startswith(f"{own[0]}, ") for path in infinite):
                value = refusing(name, "holds infinity. Replace that in a view, and read the view")
            elif own[0].lower() == "_metadata" and delete_files:
                raise NotInFilesError("Spark needs the name of its column _metadata to find the deleted rows")
            else:
                schema.append(f"{quoted(own[0])} {_read_as(name, own[1], target)}")
                value = (_UUID_TEXT if own[1].id == "uuid" else "{}").format(quoted(own[0]))
            columns.append(f"CAST({value} AS {target or 'STRING'}) AS {quoted(name)}")
        # A compaction or a delete that came after our snapshot may have put its rows into the files that we list.
        is_visible = f"coalesce({SNAPSHOT_COLUMN} <= {self._snapshot}, true)"
        return Scan(columns, paths, ", ".join(schema), is_visible if is_dated else "true", delete_files, is_visible)

    def _layouts(self, files: list[DataFile]) -> dict[str, tuple[Any, ...]]:
        """Returns each file's Parquet schema, which lists the fields depth first."""
        if not files:
            return {}
        rows = self._fetch(
            "SELECT layout, list(file_name) FROM ("
            "SELECT file_name, list((field_id, num_children, name, duckdb_type) ORDER BY column_id) AS layout "
            "FROM parquet_schema(?) GROUP BY ALL) GROUP BY ALL",
            [file.path for file in files],
        )
        return {path: layout for listed, paths in rows for layout in [tuple(listed)] for path in paths}

    def _inspect(self, paths: list[str]) -> list[str]:
        """Returns the fields that hold an infinite date or time, which Spark would take for a far one."""
        rows = self._fetch(
            "SELECT path_in_schema, bool_or(contains(encodings, 'BYTE_STREAM_SPLIT')), "
            "bool_or(type LIKE 'INT%' AND concat(stats_min_value, stats_max_value) LIKE '%infinity%') "
            "FROM parquet_metadata(?) GROUP BY ALL",
            paths,
        )
        # The lake writes floats this way, and only the slower of Spark's two readers knows it.
        if any(is_split for _, is_split, _ in rows):
            self.settings["spark.sql.parquet.enableVectorizedReader"] = "false"
        return [path for path, _, is_infinite in rows if is_infinite]

    def _fetch(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        """These stay out of the step's statements, which the lists of files would swamp."""
        return self._work.lake.connection.execute(sql, parameters).fetchall()


def _check_names(names: list[str]) -> None:
    """A delete file is matched to its data file by the name, which Spark gives as in a URL."""
    if any(count > 1 or not re.fullmatch(r"[\w.=-]+", name, re.ASCII) for name, count in Counter(names).items()):
        raise NotInFilesError("it has deletes in registered files that Spark cannot tell by their names")


def _top_level_ids(layout: tuple[Any, ...]) -> Iterator[int | None]:
    nested = 0
    for field_id, children, *_ in layout[1:]:
        if not nested:
            yield field_id
        nested = max(nested - 1, 0) + (children or 0)


def _default(name: str, text: str | None, kind: DuckDBPyType) -> str:
    if not (value := "NULL" if text is None else from_text(text, kind)):
        raise NotInFilesError(f"its column {identifier(name)} was added with a default that Spark cannot spell")
    return value


def _read_as(name: str, kind: DuckDBPyType, target: str) -> str:
    """A file may be older than a widening of its column, which a cast makes up for."""
    if kind.id == "uuid":
        return "BINARY"
    if not (own := spark_type(kind)) or not (own == target or (_NUMBER.match(own) and _NUMBER.match(target))):
        raise NotInFilesError(f"some of its files hold the column {identifier(name)} as {kind}")
    return own
