"""What a workload can ask of any tool."""

import abc
import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar, Self

import duckdb

from benchmarks import WORK
from benchmarks.measure import BenchmarkError, Sample
from benchmarks.project import Project

_NOT_INHERITED = ("LAKEMILL_", "DBT_", "SQLMESH_", "SQLBUILD_", "INTERLACE_", "OTEL_")
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true",
}


class Tool(abc.ABC):
    name: ClassVar[str]

    def __init__(self, root: Path, project: Project, env: Mapping[str, str]) -> None:
        self.root = root
        self.folder = root / "bench"
        self.folder.mkdir()
        # What the last command printed.
        self.output = root / "stdout"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        self.env = {**inherited, **_NO_TELEMETRY, **env}
        self.project = project
        self._written: dict[str, str] = {}

    @classmethod
    @contextlib.contextmanager
    def fresh(cls, project: Project, **env: str) -> Iterator[Self]:
        """The project's files and source tables, and nothing else: no history and no cache."""
        WORK.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f"{cls.name}-", dir=WORK) as root:
            tool = cls(Path(root), project, env)
            try:
                tool.write(project)
                tool.prepare()
                yield tool
            finally:
                tool.stop()

    def write(self, project: Project) -> None:
        """Touches only the files that differ, as an editor would: the peers' caches go by modification time."""
        self.project = project
        files = self.render() | project.unit_test_files()
        for path, text in files.items() - self._written.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)
        self._written = files

    def checksums(self) -> dict[str, str]:
        """Of the models that no other reads, whose rows depend on all the rest."""
        with self.connect() as database:
            return {leaf.name: _checksum(database, f"main.{leaf.name}") for leaf in self.project.leaves()}

    def expect_same_rows(self, one: str, other: str) -> None:
        with self.connect() as database:
            if _checksum(database, one) != _checksum(database, other):
                raise BenchmarkError(f"{one} and {other} differ")

    @abc.abstractmethod
    def render(self) -> dict[str, str]:
        """The project's files, by path."""

    @abc.abstractmethod
    def prepare(self) -> None:
        """Loads the source tables."""

    def stop(self) -> None:  # noqa: B027  # Only Lakemill has something to stop.
        """Ends whatever the tool keeps running between commands."""

    @abc.abstractmethod
    def connect(self) -> duckdb.DuckDBPyConnection:
        """A writable connection to the tool's database."""

    @abc.abstractmethod
    def build(self) -> Sample:
        """Brings every model up to date with its code and its sources, and tests it."""

    def build_edits(self) -> Sample:
        """The quickest way to publish edits, for a user who knows that no source has changed."""
        return self.build()

    def build_next_hour(self) -> Sample:
        """The scheduled run, after new rows have arrived."""
        return self.build()

    @abc.abstractmethod
    def ci(self) -> Sample:
        """Builds and tests the edits beside production."""

    def plan(self) -> Sample:
        """Reads and checks the project without running it."""
        raise NotImplementedError

    def preview(self, model: str) -> Sample:
        """Prints the first ten rows of a model as its file has it now, and builds nothing."""
        raise NotImplementedError


def _checksum(database: duckdb.DuckDBPyConnection, relation: str) -> str:
    return str(database.sql(f"select count(*), sum(hash(*columns(*))) from {relation}").fetchall())
