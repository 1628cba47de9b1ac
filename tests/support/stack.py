"""A local stack in a home of its own."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

LAKEMILL = str(Path(sys.executable).with_name("lakemill"))


class Stack:
    """Drives `lakemill` as real processes. `env` adds settings, which the services inherit."""

    def __init__(self, home: Path, program: object = LAKEMILL, **env: str) -> None:
        self.home, self._program = home, program
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("LAKEMILL_")}
        self.env = {**inherited, "LAKEMILL_HOME": str(home), **env}

    def run(self, *args: object, exit: int | None = 0, **options) -> subprocess.CompletedProcess:  # noqa: A002
        done = subprocess.run([self._program, *map(str, args)], env=self.env, capture_output=True, text=True, **options)
        assert exit in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def up(self) -> dict:
        return json.loads(self.run("up", "--format", "json").stdout)

    def down(self) -> None:
        self.run("down")

    @property
    def state(self) -> dict:
        """Has `pid`, `server` and `processes`, the ids of postgres, planner, catalog and runner."""
        return json.loads((self.home / "stack.json").read_text())

    @property
    def server(self) -> str:
        return self.state["server"]


@contextlib.contextmanager
def running_stack(copy_of: Path | None = None, **env: str) -> Iterator[Stack]:
    with tempfile.TemporaryDirectory(prefix="lakemill-test-", dir="/tmp") as home:
        if copy_of:
            subprocess.run(["cp", "-a", f"{copy_of}/.", home], check=True)
        stack = Stack(Path(home), **env)
        try:
            stack.up()
            yield stack
        finally:
            stack.down()
