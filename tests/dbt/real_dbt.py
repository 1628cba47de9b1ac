"""Real dbt, in an environment of its own, since it pins other versions of Lakemill's libraries."""

import fcntl
import functools
import subprocess
import sys
from pathlib import Path

import duckdb

HOME = Path(__file__).parents[2] / ".tools" / "dbt"
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
PACKAGES = [
    *("dbt-core==1.11.*", "dbt-duckdb", "dbt-tests-adapter==1.20.*"),
    *(f"duckdb=={duckdb.__version__}", "pandas", "pyarrow", "pytest"),
]


@functools.cache
def program(name: str) -> Path:
    """Returns the path of `dbt` or `python` there, after installing whatever is missing."""
    uv, installed = Path(sys.executable).with_name("uv"), HOME / "installed.txt"
    HOME.parent.mkdir(exist_ok=True)
    with HOME.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several of pytest's workers may get here at once.
        if not installed.exists() or installed.read_text().split() != PACKAGES:
            subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, HOME], check=True)
            install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", HOME]
            subprocess.run([*install, *PACKAGES], check=True)
            installed.write_text("\n".join(PACKAGES))
        # dbt spends a sixth of a short command on collecting garbage.
        (next(HOME.glob("lib/*/site-packages")) / "no_gc.pth").write_text("import gc; gc.disable()")
    return HOME / "bin" / name
