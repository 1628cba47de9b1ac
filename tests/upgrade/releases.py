"""The released code, taken from the repository's history and run beside today's."""

import contextlib
import json
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from tests.support.mill import Mill, Result
from tests.support.stack import Stack

# One released commit for each version of the stored format. A release that changes the format adds its commit here.
RELEASES = ["1ed592d"]

REPOSITORY = Path(__file__).parents[2]


def unpack(commit: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, capture_output=True)
    assert not archive.returncode, f"this test needs a clone with its history: {archive.stderr.decode()}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


class ReleasedCli:
    """The CLI of an unpacked release. One process answers every command, since its start costs more than most do."""

    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process

    def run(self, folder: Path, words: list[str], env: dict[str, str]) -> Result:
        print(json.dumps([str(folder), words, env]), file=self._process.stdin, flush=True)
        return Result(*json.loads(self._process.stdout.readline()))


@contextlib.contextmanager
def released_cli(code: Path, stack: Stack) -> Iterator[ReleasedCli]:
    """The stack that this CLI starts inherits its PYTHONPATH, and so runs the release too."""
    roots = tomllib.loads((code / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["dev-mode-dirs"]
    env = {**stack.env, "PYTHONPATH": ":".join(str(code / root) for root in roots), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-P", Path(__file__).with_name("answer_commands.py")]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield ReleasedCli(process)


class UpgradedMill(Mill):
    """A project whose commands go to a release until `release` is cleared, and to today's code from then on."""

    def __init__(self, stack: Stack, parent: Path, release: ReleasedCli | None) -> None:
        super().__init__(stack, parent)
        self.release = release

    def cli(self, *args: object, exit: int | None = 0, env: dict | None = None) -> Result:  # noqa: A002
        if not self.release:
            return super().cli(*args, exit=exit, env=env)
        result = self.release.run(self.dir, [str(arg) for arg in args], {**self.env, **(env or {})})
        assert exit in (None, result.exit), f"released lakemill {args}: {result}"
        return result
