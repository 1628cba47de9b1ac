"""What every peer has, its own environment and a plain DuckDB file; and the two established ones, dbt and SQLMesh."""

import os
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import ClassVar

import duckdb
import yaml

from benchmarks import WORK, measure
from benchmarks.measure import Sample
from benchmarks.project import Model, Project
from benchmarks.tools.installing import install
from benchmarks.tools.tool import Tool

# These, and each tool's options below, were the fastest of those tried: see docs/benchmarks.md.
THREADS = os.cpu_count()
DUCKDB_SETTINGS = {"preserve_insertion_order": False, "autoinstall_known_extensions": False}
NEWER_PYTHON = ">=3.12,<3.15"


class Peer(Tool):
    """Another tool, run through its command line."""

    program: ClassVar[str]
    python: ClassVar[str] = sys.executable
    requirements: ClassVar[tuple[str, ...]]

    def write(self, project: Project) -> None:
        before = set(self.project.models)
        # Selects the edited models and their descendants, for a tool whose user must name them.
        self.edits = [f"{model.name}+" for model in project.models if model not in before]
        super().write(project)

    def prepare(self) -> None:
        install(self._environment, self.python, [*self.requirements, f"duckdb=={duckdb.__version__}"])
        if self.project.sources:
            shutil.copy(self.project.sources.duckdb_file(), self.database)

    @property
    def database(self) -> Path:
        return self.root / "warehouse.duckdb"

    @property
    def _environment(self) -> Path:
        return WORK / "peers" / self.name

    def connect(self) -> duckdb.DuckDBPyConnection:
        return duckdb.connect(self.database, config=DUCKDB_SETTINGS)

    def run(self, *arguments: str) -> Sample:
        program = self._environment / "bin" / self.program
        return measure.command([program, *arguments], self.folder, self.env, self.output)


class Dbt(Peer):
    name = program = "dbt"
    requirements = ("dbt-core==1.11.17", "dbt-duckdb==1.12.0")
    _OPTIONS = ("--quiet", "--log-level-file", "none")

    def render(self) -> dict[str, str]:
        return self.files(self.project, self.database)

    @classmethod
    def files(cls, project: Project, database: Path) -> dict[str, str]:
        output = {"type": "duckdb", "path": str(database), "threads": THREADS, "settings": DUCKDB_SETTINGS}
        tests = [
            {"name": model.name, "columns": [{"name": model.key, "data_tests": ["not_null", "unique"]}]}
            for model in project.models
            if model.key
        ]
        return {
            "dbt_project.yml": yaml.dump({"name": "bench", "profile": "bench"}),
            "profiles.yml": yaml.dump(
                {"bench": {"target": "prod", "outputs": {"prod": output, "ci": {**output, "schema": "ci"}}}}
            ),
            "models/tests.yml": yaml.dump({"version": 2, "models": tests}),
            **({"models/sources.yml": days.sources_file()} if (days := project.days) else {}),
            **{f"models/{model.name}.sql": cls._file(model) for model in project.models},
        }

    def build(self) -> Sample:
        return self._publish(*(self.project.days.options if self.project.days else ()))

    def build_edits(self) -> Sample:
        return self._publish("--select", "state:modified+", "--state", "production")

    def ci(self) -> Sample:
        changed = ("--select", "state:modified+", "--state", "production", "--defer")
        return self.run("build", *self._OPTIONS, *changed, "--target", "ci", "--no-write-json")

    def plan(self) -> Sample:
        return self.run("parse", *self._OPTIONS)

    def preview(self, model: str) -> Sample:
        return self.run("show", *self._OPTIONS, "--select", model, "--limit", "10", "--no-write-json")

    def _publish(self, *selection: str) -> Sample:
        sample = self.run("build", *self._OPTIONS, *selection)
        (self.folder / "production").mkdir(exist_ok=True)
        shutil.copy(self.folder / "target" / "manifest.json", self.folder / "production")
        return sample

    @staticmethod
    def _file(model: Model) -> str:
        if model.days:
            return model.days.microbatch(model.sql)
        query = model.query("{{{{ ref('{}') }}}}".format)
        if model.materialized != "incremental":
            return f"{{{{ config(materialized='{model.materialized}') }}}}\n{query}\n"
        return f"""{{{{ config(materialized='incremental', unique_key='{model.key}') }}}}
{{% if is_incremental() %}}{model.newer_rows(query, "{{ this }}")}{{% else %}}{query}{{% endif %}}
"""


class SqlMesh(Peer):
    name = program = "sqlmesh"
    requirements = ("sqlmesh==0.236.4", "sqlglot==30.8.0")
    _OPTIONS = ("--auto-apply", "--no-prompts", "--skip-tests", "--skip-linter", "--no-diff")
    # SQLMesh runs a model when an interval of its cron has passed, so the benchmark moves its clock.
    _START = datetime(2025, 1, 1, tzinfo=UTC)
    _hours = 1

    def render(self) -> dict[str, str]:
        connection = {
            "type": "duckdb",
            "database": str(self.database),
            "concurrent_tasks": THREADS,
            "register_comments": False,
            "connector_config": DUCKDB_SETTINGS,
        }
        config = {
            "gateways": {"local": {"connection": connection}},
            "model_defaults": {
                "dialect": "duckdb",
                "start": self._START.date(),
                "cron": "@hourly",
                "optimize_query": False,
            },
        }
        return {
            "config.yaml": yaml.dump(config),
            **{f"models/{model.name}.sql": self._file(model) for model in self.project.models},
        }

    def build(self) -> Sample:
        return self._plan()

    def build_next_hour(self) -> Sample:
        self._hours += 1
        return self.run("run", "--end", self._now(), "--skip-janitor")

    def ci(self) -> Sample:
        return self._plan("ci")

    def _plan(self, *environment: str) -> Sample:
        return self.run("plan", *environment, *self._OPTIONS, "--execution-time", self._now())

    def _now(self) -> str:
        now = self.project.days.end if self.project.days else self._START + timedelta(hours=self._hours)
        return f"{now:%Y-%m-%d %H:%M:%S}"

    def _file(self, model: Model) -> str:
        kinds = {"view": "VIEW", "table": "FULL", "incremental": f"INCREMENTAL_BY_UNIQUE_KEY (unique_key {model.key})"}
        audits = f", audits (not_null(columns := ({model.key})), unique_values(columns := ({model.key})))"
        query = model.query()
        if days := model.days:
            kind = f"INCREMENTAL_BY_TIME_RANGE (time_column {days.column}, batch_size 1)"
            header = f"MODEL (name main.{model.name}, kind {kind}, cron '@daily', start '{days.start:%F}');"
            return f"{header}\n{query} where {days.column} between @start_ts and @end_ts\n"
        if model.materialized == "incremental":
            later = model.newer_rows(query, f"main.{model.name}")
            either = f"{{% if start_epoch > {self._START.timestamp()} %}}{later}{{% else %}}{query}{{% endif %}}"
            query = f"JINJA_QUERY_BEGIN;\n{either}\nJINJA_END;"
        return (
            f"MODEL (name main.{model.name}, kind {kinds[model.materialized]}{audits if model.key else ''});\n{query}\n"
        )
