"""One project folder, driven through the real CLI."""

import contextlib
import json
import re
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

import duckdb
import grpc
from click.testing import CliRunner

from lakemill.channels import Endpoint
from lakemill.extension_files import extension_file
from lakemill_cli.main import lakemill
from tests.support.stack import LAKEMILL, Stack


@dataclass(frozen=True)
class Result:
    exit: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


class Mill:
    """Commands run in `dir`, so that DIR may be left out."""

    def __init__(self, stack: Stack, parent: Path) -> None:
        self.stack = stack
        self.name = f"p{uuid.uuid4().hex[:10]}"
        self.schema = f"s{self.name[1:]}"
        self.dir = parent / self.name
        # Naming the server pins the stack: editing the code during a test does not restart it.
        self.env = {"LAKEMILL_HOME": str(stack.home), "LAKEMILL_SERVER": stack.server, "LAKEMILL_TOKEN": ""}
        self._cleanup = contextlib.ExitStack()
        self.write({"lakemill.yml": f"name: {self.name}\ndefault_schema: {self.schema}\n"})

    def another(self) -> "Mill":
        """A second project on the same stack."""
        return self._cleanup.enter_context(contextlib.closing(Mill(self.stack, self.dir.parent)))

    def write(self, files: dict[str, str | bytes | None]) -> None:
        """None deletes the file."""
        for name, content in files.items():
            path = self.dir / name
            if content is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def cli(self, *args: object, exit: int | None = 0, env: dict | None = None, stdin=None) -> Result:  # noqa: A002
        """`exit=None` accepts any status. Pass `--format json` to use the result's `json`."""
        words = [str(arg) for arg in args]
        with contextlib.chdir(self.dir):
            done = CliRunner().invoke(lakemill, words, stdin, {**self.env, **(env or {})}, catch_exceptions=False)
        assert exit in (None, done.exit_code), f"lakemill {' '.join(words)}: exit {done.exit_code}\n{done.output}"
        return Result(done.exit_code, done.stdout, done.stderr)

    def json(self, *args: object, exit: int | None = 0, env: dict | None = None):  # noqa: A002
        return self.cli(*args, "--format", "json", exit=exit, env=env).json

    def build(self, *args: object, exit: int | None = 0) -> dict[str, dict]:  # noqa: A002
        """Each step's JSON by its model. The whole run stays in `last_run`."""
        self.last_run = self.json("build", *args, exit=exit)["run"]
        return {step["model"]: step for step in self.last_run["steps"]}

    def query(self, sql: str) -> list[tuple]:
        """Values are as JSON has them: dates are text. `lake()` gives Python's own types."""
        return [tuple(row.values()) for row in self.cli("query", "--format", "json", "--", sql).json]

    def lake(self, own_defaults: bool = False) -> duckdb.DuckDBPyConnection:
        """A separate, writable connection, closed when the test ends. By its own defaults DuckDB inlines rows."""
        sql = self.cli("attach", "--writable").stdout
        if own_defaults:
            sql = re.sub(r", DATA_INLINING_ROW_LIMIT \d+", "", sql)
        return self._cleanup.enter_context(open_lake(sql))

    def channel(self) -> grpc.Channel:
        return self._cleanup.enter_context(contextlib.closing(Endpoint(self.env["LAKEMILL_SERVER"]).channel()))

    def process(self, *args: object, **options) -> subprocess.Popen:
        """Started and not waited for, with text pipes. It is killed if it outlives the test."""
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": self.dir}
        options = {**defaults, "env": {**self.stack.env, **self.env}, **options}
        process = self._cleanup.enter_context(subprocess.Popen([LAKEMILL, *map(str, args)], **options))
        self._cleanup.callback(process.kill)
        return process

    def close(self) -> None:
        self._cleanup.close()


def open_lake(attach_sql: str) -> duckdb.DuckDBPyConnection:
    """As a user would, from what `lakemill attach` printed. DuckDB may download nothing."""
    # The stack has checked these files' signatures, which takes a quarter of a second each time.
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "allow_unsigned_extensions": True})
    connection.execute("SET TimeZone = 'UTC'")
    for name in ("postgres_scanner", "ducklake"):
        connection.execute(f"LOAD '{extension_file(name)}'")
    connection.execute(attach_sql)
    return connection
