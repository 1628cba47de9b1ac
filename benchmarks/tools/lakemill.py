"""Lakemill's command line on a local stack of its own, and the floor beneath it."""

import asyncio
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import asyncpg
import duckdb

from benchmarks import measure
from benchmarks.measure import BenchmarkError, Sample
from benchmarks.project import Model, Project
from benchmarks.tools.tool import Tool
from lakemill.channels import Endpoint
from lakemill.tables import literal
from lakemill.v1.access_pb2_grpc import AccessServiceStub
from lakemill.v1.manifest_pb2 import ProjectSource, SourceFile
from lakemill.v1.projects_pb2_grpc import ProjectServiceStub
from lakemill.v1.runs_pb2 import CreateRunRequest, Run, RunState, WatchRunRequest
from lakemill.v1.runs_pb2_grpc import RunServiceStub
from lakemill_common import engine
from lakemill_common.lake_settings import ALIAS, LakeSettings
from lakemill_local.home import Home
from lakemill_local.postgres import Postgres
from lakemill_local.services import CATALOG_DATABASE, LAKE_DATABASE

PROGRAMS = Path(sys.executable).parent
# For the stack to finish what it starts in the background, such as a spare session.
_SETTLING_SECONDS = 1.0


class Lakemill(Tool):
    name = "lakemill"

    def __init__(self, root: Path, project: Project, env: Mapping[str, str]) -> None:
        super().__init__(root, project, env)
        self.home = Home(root / "home")
        self.postgres = Postgres(self.home.postgres, self.home.sockets / "postgres")
        self.lake = LakeSettings(self.postgres.url(LAKE_DATABASE), f"{self.home.lake}/")
        self.env["LAKEMILL_HOME"] = str(self.home.path)
        self.channel = Endpoint(self.home.address("catalog")).channel()
        self.projects = ProjectServiceStub(self.channel)
        self.runs = RunServiceStub(self.channel)
        self.access = AccessServiceStub(self.channel)

    def render(self) -> dict[str, str]:
        sources = {"models/sources.yml": days.sources_file()} if (days := self.project.days) else {}
        return {f"models/{model.name}.sql": _file(model) for model in self.project.models} | sources

    def prepare(self) -> None:
        """A project with no source tables leaves the stack unstarted."""
        if not self.project.sources:
            return
        self.start()
        with self.connect() as lake:
            lake.execute("begin; create schema raw")
            for table, cached in self.project.sources.parquet_files().items():
                # The lake may delete a file that it is given.
                (file := self.home.lake / cached.name).hardlink_to(cached)
                lake.execute(f"create table raw.{table} as from read_parquet({literal(str(file))}) with no data")
                lake.execute(
                    f"call ducklake_add_data_files('{ALIAS}', '{table}', {literal(str(file))}, schema => 'raw')"
                )
            lake.execute("commit")

    def start(self) -> None:
        self.run("query", "select 1")
        time.sleep(_SETTLING_SECONDS)

    def stop(self) -> None:
        if self.pids():
            self.run("down")

    def pids(self) -> list[int]:
        """The stack's first process. All the others descend from it."""
        state = self.home.read_state()
        return [state["pid"]] if state else []

    def connect(self) -> duckdb.DuckDBPyConnection:
        connection = engine.connect(self.lake)
        for statement in self.lake.attach_sql():
            connection.execute(statement)
        return connection

    def catalog_value(self, sql: str, *arguments: object) -> Any:
        """Straight from the catalog's database."""

        async def fetch() -> Any:
            connection = await asyncpg.connect(self.postgres.url(CATALOG_DATABASE))
            try:
                return await connection.fetchval(sql, *arguments)
            finally:
                await connection.close()

        return asyncio.run(fetch())

    def source(self) -> ProjectSource:
        files = [SourceFile(path=path, content=text.encode()) for path, text in self.render().items()]
        return ProjectSource(files=files, folder=str(self.folder))

    def run(self, *arguments: str) -> Sample:
        return measure.command([PROGRAMS / "lakemill", *arguments], self.folder, self.env, self.output, self.pids)

    def run_to_end(self, project: str) -> Run:
        """A build through the API, without the command line's start-up."""
        queued = self.runs.CreateRun(CreateRunRequest(project=project)).run
        *_, last = self.runs.WatchRun(WatchRunRequest(run_id=queued.id))
        if last.run.state != RunState.RUN_STATE_SUCCEEDED:
            raise BenchmarkError(f"a run of {project} did not succeed: {last.run}")
        return last.run

    def build(self) -> Sample:
        return self.run("build", *(self.project.days.options if self.project.days else ()))

    def ci(self) -> Sample:
        return self.run("ci")

    def plan(self) -> Sample:
        return self.run("plan")

    def preview(self, model: str) -> Sample:
        return self.run("preview", "--select", model, "--limit", "10")


class Floor(Lakemill):
    """The same statements in one transaction, on a connection to the same kind of lake that is already open."""

    name = "floor"

    def build(self) -> Sample:
        with self.connect() as lake:
            # The query loads the lake's catalog, as a warm session has it.
            lake.execute("set preserve_insertion_order = false; from duckdb_tables()").fetchall()
            with measure.measuring(tuple) as sample:
                lake.execute("begin")
                for model in self.project.models:
                    kind = "view" if model.materialized == "view" else "table"
                    lake.execute(f"create {kind} main.{model.name} as {model.query()}")
                    # One scan answers both tests.
                    faults = f"select count(*) - count(distinct {model.key}) from main.{model.name}"
                    if model.key and lake.execute(faults).fetchall() != [(0,)]:
                        raise BenchmarkError(f"the key of {model.name} is missing or repeated")
                lake.execute("commit")
        return sample


def _file(model: Model) -> str:
    if model.days:
        return model.days.microbatch(model.sql)
    fields: dict[str, str] = {"materialized": model.materialized}
    if model.refresh_mode:
        fields = {"materialized": "table", "refresh_mode": model.refresh_mode}
    elif model.materialized == "incremental":
        fields |= {"unique_key": model.key, "watermark": model.watermark}
    if model.key:
        fields["tests"] = f"{{{model.key}: [not_null, unique]}}"
    header = "".join(f"--   {name}: {value}\n" for name, value in fields.items())
    query = model.query("{{{{ ref('{}') }}}}".format)
    return f"-- @model:\n{header}\n{query}\n"
