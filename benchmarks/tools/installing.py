"""Installs each peer in a virtual environment of its own."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.measure import BenchmarkError

_UV = (sys.executable, "-m", "uv", "--quiet")


def install(environment: Path, python: str, requirements: Sequence[str]) -> None:
    """`python` is an interpreter's path or a range of versions, which uv downloads if the machine has none."""
    marker = environment / "requirements.txt"
    if marker.exists() and marker.read_text().split() == list(requirements):
        return
    # uv looks along the PATH, where pyenv shows only the versions that are selected.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    path = os.pathsep.join([*map(str, sorted(pyenv.glob("versions/*/bin"))), os.environ["PATH"]])
    creating = [*_UV, "venv", "--no-project", "--clear", "--python", python, environment]
    if subprocess.run(creating, env=os.environ | {"PATH": path}, check=False).returncode:
        raise BenchmarkError(
            f"{environment.name} needs Python {python}, which could be neither found nor downloaded. Install one and "
            "put it on the PATH, or name the tools to run with --only."
        )
    subprocess.run([*_UV, "pip", "install", "--compile-bytecode", "--python", environment, *requirements], check=True)
    marker.write_text("\n".join(requirements))
