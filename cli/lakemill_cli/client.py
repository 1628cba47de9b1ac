"""This module is the client that Python programs, the CLI and the MCP server share."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from lakemill.v1 import runs_pb2
from lakemill.v1.lake_pb2 import (
    LOAD_MODE_APPEND,
    LOAD_MODE_REPLACE,
    LOAD_MODE_UNSPECIFIED,
    LoadHeader,
    LoadResponse,
    QueryRequest,
)
from lakemill.v1.manifest_pb2 import Diagnostic, ProjectSource, Selection
from lakemill.v1.projects_pb2 import ApplyProjectRequest, ApplyProjectResponse
from lakemill.v1.runs_pb2 import CreateRunRequest, Run, RunOptions, WatchRunResponse
from lakemill_cli import watching
from lakemill_cli.arguments import parse_table
from lakemill_cli.connection import Connection
from lakemill_cli.folder import read_source
from lakemill_cli.profile import add_profile
from lakemill_cli.views import runs as views
from lakemill_cli.views.diagnostics import described

if TYPE_CHECKING:
    import pyarrow

Folder = str | os.PathLike[str]


class FolderArguments(TypedDict, total=False):
    """These say how a folder is read, as `--vars`, `--target` and `--profiles-dir` do."""

    variables: Mapping[str, object]
    target: str
    profiles_dir: str


class RunArguments(TypedDict, total=False):
    """These say what a run does, as the options of the same names do. `environment` is `--env`."""

    select: str
    exclude: str
    environment: str
    full_refresh: bool
    force: bool
    # Every other option, such as `RunOptions(atomic=True, threads=4)`.
    options: RunOptions
    # With False, the run is returned as it was queued.
    wait: bool
    # With False, a run that did not succeed is returned, and raises nothing.
    check: bool


class BuildArguments(FolderArguments, RunArguments):
    """A run of a folder takes both kinds of argument."""


class RunFailedError(Exception):
    """A run ended without success. The message shows each failure as the CLI does, and `run` has every step."""

    def __init__(self, run: Run) -> None:
        super().__init__("\n".join([views.summary(run), *views.problems(run)]).rstrip())
        self.run = run

    def __reduce__(self) -> tuple[type["RunFailedError"], tuple[Run]]:
        return type(self), (self.run,)


class Client(Connection):
    """A client builds, runs and follows projects. A call that is refused raises `LakemillError`.

    The stubs `projects`, `runs`, `lake` and `access` reach the rest of the gRPC API.
    """

    def plan(self, folder: Folder, **arguments: Unpack[FolderArguments]) -> ApplyProjectResponse:
        """Checks a folder and writes nothing. The answer's `errors` and `changes` say what was found."""
        _refuse_unknown(arguments, FolderArguments)
        request = ApplyProjectRequest(source=_source(folder, arguments), validate_only=True)
        return self.with_wanted_env(self.projects.ApplyProject, request)

    def apply(self, folder: Folder, **arguments: Unpack[FolderArguments]) -> ApplyProjectResponse:
        """Stores a folder as its project's current version, unless nothing has changed."""
        _refuse_unknown(arguments, FolderArguments)
        request = ApplyProjectRequest(source=_source(folder, arguments))
        return self.with_wanted_env(self.projects.ApplyProject, request)

    def build(self, folder: Folder, **arguments: Unpack[BuildArguments]) -> Run:
        """Stores a folder as a version, then builds and tests what has changed. An environment stores no version."""
        _refuse_unknown(arguments, BuildArguments)
        request, source = _request(runs_pb2.RUN_KIND_BUILD, arguments), _source(folder, arguments)
        if request.environment:
            request.source.CopyFrom(source)
        else:
            self._warn(self.apply_for(request, ApplyProjectRequest(source=source)).warnings)
        return self._carry_out(request, arguments)

    def test(self, folder: Folder, **arguments: Unpack[BuildArguments]) -> Run:
        """Runs a folder's tests against the tables as they are."""
        _refuse_unknown(arguments, BuildArguments)
        request = _request(runs_pb2.RUN_KIND_TEST, arguments)
        request.source.CopyFrom(_source(folder, arguments))
        return self._carry_out(request, arguments)

    def run(self, project: str, **arguments: Unpack[RunArguments]) -> Run:
        """Builds and tests a project as it was last applied."""
        _refuse_unknown(arguments, RunArguments)
        request = _request(runs_pb2.RUN_KIND_BUILD, arguments)
        request.project = project
        return self._carry_out(request, arguments)

    def load(
        self, *paths: Folder, table: str, append: bool = False, replace: bool = False, **options: Any
    ) -> LoadResponse:
        """Loads files, folders and globs into `schema.table`. `options` are other fields of `LoadHeader`."""
        from lakemill_cli import loading  # Every command imports this module, and few of them load.

        if append and replace:
            raise TypeError("give append or replace, not both")
        mode = LOAD_MODE_APPEND if append else LOAD_MODE_REPLACE if replace else LOAD_MODE_UNSPECIFIED
        header = LoadHeader(table=parse_table(table), mode=mode, **options)
        return loading.load(self, [os.fspath(path) for path in paths], header, self._note)

    def artifacts(self, project: str, folder: Folder = "target", run_id: str = "") -> list[Path]:
        """Writes dbt's manifest.json, catalog.json, run_results.json and sources.json, and returns their paths."""
        from lakemill_cli.artifacts import write

        return write(self, project, Path(folder).expanduser(), run_id)

    def get_run(self, run_id: str) -> Run:
        """Returns a run as it stands. Wherever a run's id is taken, `PROJECT@last` names the latest build."""
        return self.runs.GetRun(runs_pb2.GetRunRequest(run_id=self.run_id(run_id))).run

    def watch(self, run_id: str, *, logs: bool = False) -> Iterator[WatchRunResponse]:
        """Yields each change to a run, across restarts of the server. The last has its final state and every step."""
        return watching.watch(self, self.run_id(run_id), self._note, logs)

    def wait(self, run_id: str, *, check: bool = True) -> Run:
        """Returns a run once it has ended. Raises `RunFailedError` if it did not succeed, unless `check` is False."""
        *_, last = self.watch(run_id)
        if check and last.run.state != runs_pb2.RUN_STATE_SUCCEEDED:
            raise RunFailedError(last.run)
        return last.run

    def cancel(self, run_id: str) -> Run:
        """Asks a run to stop, and does not wait for that. What it has committed stays."""
        return self.runs.CancelRun(runs_pb2.CancelRunRequest(run_id=self.run_id(run_id))).run

    def query(self, sql: str, *, limit: int = 0, project: str = "", environment: str = "") -> "pyarrow.Table":
        """Has the server run one read-only query, and returns its rows. `to_pandas()` makes a data frame of them."""
        import pyarrow.parquet

        request = QueryRequest(sql=sql, limit=limit, project=project, environment=environment, folder=str(Path.cwd()))
        request.file_name = "rows.parquet"
        content = b"".join(each.data for each in self.lake.Query(request))
        return pyarrow.parquet.read_table(pyarrow.BufferReader(content))

    def _carry_out(self, request: CreateRunRequest, arguments: RunArguments) -> Run:
        queued = self.create_run(request)
        self._warn(queued.warnings)
        if not arguments.get("wait", True):
            return queued.run
        try:
            return self.wait(queued.run.id, check=arguments.get("check", True))
        except KeyboardInterrupt:
            self.cancel(queued.run.id)
            raise

    def _warn(self, warnings: Iterable[Diagnostic]) -> None:
        for line in described(warnings):
            self._note(line)


def _refuse_unknown(arguments: Mapping[str, object], known: type) -> None:
    """A misspelt `environment` must not build production."""
    if unknown := arguments.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected argument {min(unknown)!r}: choose from {', '.join(known.__annotations__)}")


def _source(folder: Folder, arguments: FolderArguments) -> ProjectSource:
    # Each value travels as YAML, of which JSON is a part.
    variables = {name: json.dumps(value, default=str) for name, value in arguments.get("variables", {}).items()}
    source = read_source(Path(folder).expanduser(), variables)
    return add_profile(source, arguments.get("profiles_dir"), arguments.get("target"))


def _request(kind: "runs_pb2.RunKind.ValueType", arguments: RunArguments) -> CreateRunRequest:
    options = RunOptions(full_refresh=arguments.get("full_refresh", False), force=arguments.get("force", False))
    options.MergeFrom(arguments.get("options", RunOptions()))
    select, exclude = arguments.get("select"), arguments.get("exclude")
    selection = Selection(select=[] if select is None else [select], exclude=[exclude] if exclude else [])
    return CreateRunRequest(
        kind=kind, selection=selection, options=options, environment=arguments.get("environment", "")
    )
