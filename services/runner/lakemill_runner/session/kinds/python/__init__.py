"""Runs a user's Python model. The process is thrown away afterwards."""

import contextlib
import json
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import duckdb

from lakemill.kinds import kind_of, materialized_as
from lakemill.tables import Table, identifier
from lakemill.v1.step_pb2 import Step
from lakemill_common.lake_settings import ALIAS
from lakemill_runner.faults import FaultError, refusal
from lakemill_runner.session.kinds import StepRun, module_of
from lakemill_runner.session.kinds.python import loading
from lakemill_runner.session.kinds.python.arrow_streams import Streams
from lakemill_runner.session.unit_of_work import UnitOfWork

_MAX_PRINTED_BYTES = 64 * 2**10
_ONLY_DECLARED = (
    "In SQL a Python model sees its variables and, as schema.table, the built tables that it names in ref(), source() "
    "or `depends_on`. An ephemeral model has no table: put its ref() in a variable"
)
_NOT_FOUND = (
    "A file of the project is found as {file}, in the model's folder or one above it, unless it is a model itself. "
    "A library must be installed where the runner runs: uv pip install --python {python} PACKAGE\n"
)
_open_table = duckdb.DuckDBPyConnection.table
_LIMITS = {"MEMORY_LIMIT": "memory_limit", "THREADS": "threads", "MAX_TEMP_DIRECTORY_SIZE": "max_temp_directory_size"}


class Config(dict[str, Any]):
    """The model's settings, as `ctx.config`."""

    def __call__(self, **_settings: Any) -> None:
        """The planner has read this call from the syntax tree."""

    def meta_get(self, key: str, default: Any = None) -> Any:
        return self.get("meta", {}).get(key, default)


class IsIncremental(int):
    """Works as `ctx.is_incremental` and as `ctx.is_incremental()`."""

    def __call__(self) -> bool:
        return bool(self)

    def __repr__(self) -> str:
        return repr(bool(self))


@dataclass(frozen=True)
class This:
    """The model's own table, as `ctx.this`."""

    schema: str
    identifier: str
    database: str = ALIAS

    def __str__(self) -> str:
        return Table(self.schema, self.identifier).sql


class Context:
    """The first argument of a model's function, which is much like dbt's."""

    def __init__(self, step: Step, session: duckdb.DuckDBPyConnection, streams: Streams, incremental: bool) -> None:
        self._code = step.python
        self._session = session
        self._streams = streams
        self.config = Config(json.loads(step.python.config_json or "{}"))
        self.this = This(step.outputs[0].target.schema, step.outputs[0].target.name)
        self.is_incremental = IsIncremental(incremental)

    def ref(self, *names: str, v: object = None, version: object = None) -> duckdb.DuckDBPyRelation:
        suffix = f".v{version or v}" if version or v else ""
        # A ref that names the project itself is planned under the model's name alone.
        qualified = ".".join(names) + suffix
        return self._relation(self._code.refs, qualified if qualified in self._code.refs else names[-1] + suffix)

    def source(self, source: str, table: str) -> duckdb.DuckDBPyRelation:
        return self._relation(self._code.sources, f"{source}.{table}")

    def _relation(self, known: Mapping[str, str], name: str) -> duckdb.DuckDBPyRelation:
        if name not in known:
            raise LookupError(
                f"the plan does not know {name!r}: give ref() and source() string literals in the model's file"
            )
        return self._streams.relation(self._session, f"FROM {known[name]}")


def write(run: StepRun) -> bool:
    return bool(module_of(materialized_as(run.step.materialization)).write(run, _rows))


@contextlib.contextmanager
def _rows(run: StepRun, incremental: bool) -> Iterator[list[str]]:
    """In an increment, the query of an output that has no rows is empty."""
    work, step, writer = run.work, run.step, run.work.lake.connection
    _export_limits(writer, step.python.env)
    # The model has an instance of its own, so it can neither write to the lake nor cut off the statement that does.
    reader = work.database.read_only_copy()
    _expose_declared_tables(reader, step)
    streams = Streams(reader, work.scratch, work.database.settings.current)
    session = streams.connect()
    with _printing_to(work), _as_users_fault(loading.own_paths(step), streams):
        returned = loading.load(step, work.database.folder).model(Context(step, session, streams, incremental), session)
        queries = []
        for index, output in enumerate(_by_output(step, returned)):
            name = f"lakemill_python_{index}"
            batches = streams.reader(output, index == len(step.outputs) - 1, step.incremental.watermark)
            # Given the reader itself, DuckDB would import pandas, and Arrow's scanner would read far ahead.
            writer.register(name, batches.__arrow_c_stream__())
            # A stream can be read only once, and some strategies read their model twice.
            if incremental or step.incremental.load_key:
                rows = work.stage(f"{name}_staged", f"FROM {name}")
                queries.append(f"FROM {name}_staged" if rows or not incremental else "")
            else:
                queries.append(f"FROM {name}")
        yield queries


def _expose_declared_tables(reader: duckdb.DuckDBPyConnection, step: Step) -> None:
    """The model's connections start in DuckDB's memory database, where a plain name finds only what the plan knows.

    In the lake it would find a table that is not built yet, or production's from within an environment.
    """
    duckdb.DuckDBPyConnection.table = _table_or_view  # type: ignore[method-assign]
    own = step.outputs if kind_of(step).holds_history else ()
    with reader.cursor() as memory:
        for table in map(Table.of, (*step.inputs, *(output.target for output in own))):
            for name in {table, Table(table.schema.removeprefix(step.python.schema_prefix), table.name)}:
                memory.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(name.schema)}")
                # Its own table is missing before its first build.
                with contextlib.suppress(duckdb.CatalogException):
                    memory.execute(f"CREATE OR REPLACE VIEW {name.sql} AS FROM {ALIAS}.{table.sql}")


def _table_or_view(self: duckdb.DuckDBPyConnection, table_name: str) -> duckdb.DuckDBPyRelation:
    """DuckDB's own method finds a view only by a bare name."""
    return self.sql(f"FROM {table_name}") if "." in table_name else _open_table(self, table_name)


def _by_output(step: Step, returned: Any) -> list[Any]:
    if not step.python.named_outputs:
        return [returned]
    names = [output.name for output in step.outputs]
    if isinstance(returned, Mapping) and set(returned) == set(names):
        return [returned[name] for name in names]
    if isinstance(returned, tuple | list) and len(returned) == len(names):
        return list(returned)
    raise refusal(f"model() must return a dict with a table for each of its outputs: {', '.join(names)}")


def _export_limits(connection: duckdb.DuckDBPyConnection, overrides: Mapping[str, str]) -> None:
    """For code that opens a DuckDB of its own."""
    for name, setting in {**_LIMITS, "TEMP_DIRECTORY": "temp_directory"}.items():
        [(value,)] = connection.execute(f"SELECT current_setting('{setting}')").fetchall()
        os.environ[f"DUCKDB_{name}"] = str(value).replace(" ", "") if name in _LIMITS else value
    os.environ.update(overrides)


@contextlib.contextmanager
def _printing_to(work: UnitOfWork) -> Iterator[None]:
    """By descriptor, so that native libraries are heard too."""
    with (work.scratch / "printed").open("w+b") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            file.seek(max(0, file.tell() - _MAX_PRINTED_BYTES))
            work.outcome.printed += file.read().decode(errors="replace")


@contextlib.contextmanager
def _as_users_fault(paths: set[str], streams: Streams) -> Iterator[None]:
    try:
        yield
    except (FaultError, MemoryError, duckdb.OutOfMemoryException):
        raise
    except BaseException as raised:
        # An error inside a generator of batches reaches us as DuckDB's, without its traceback.
        error = streams.error or raised
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
        if not frames:
            raise error from None
        # The cause comes first, since lists of steps show one line.
        where = ["Traceback (most recent call last):\n", *traceback.format_list(frames)]
        raise refusal(
            "".join([*_explained(error), *where]).rstrip(), f"its code raised {type(error).__name__}"
        ) from error


def _explained(error: BaseException) -> list[str]:
    lines = traceback.format_exception_only(error)
    if isinstance(error, ModuleNotFoundError) and error.name:
        # The package of that name may be a stranger's, so the command names none.
        lines.append(_NOT_FOUND.format(file=f"{error.name.replace('.', '/')}.py", python=sys.executable))
    if isinstance(error, duckdb.CatalogException) and "Table with name" in str(error):
        # DuckDB would suggest the lake's own name, which no plan tracks.
        return [f"{lines[0].splitlines()[0]}\n{_ONLY_DECLARED}\n"]
    return lines
