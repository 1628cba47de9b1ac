"""Lakemill as a user installs it, outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.mill import open_lake
from tests.support.stack import Stack
from tests.support.waiting import wait_until

REPOSITORY = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
ENDLESS = """{{ config(materialized='table') }}
select 'x' as category, max(hash(range)) as revenue from range(10000000000000)
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def commit_a_copy(folder):
    """What is in the work tree now, whether or not it has been committed."""
    for name in ("cli", "protos", "services"):
        shutil.copytree(REPOSITORY / name, folder / name)
    for file in (REPOSITORY / ".gitignore", REPOSITORY / "pyproject.toml", REPOSITORY / "README.md"):
        shutil.copy(file, folder)
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        run(*GIT, *step, cwd=folder)


def test_the_wheel_and_a_git_url_install_and_build_while_duckdb_reads(tmp_path):
    commit_a_copy(tmp_path / "source")
    run(UV, "build", "--wheel", "--out-dir", "dist", "source", cwd=tmp_path)
    run(UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    install = [UV, "pip", "install", "--python", "venv/bin/python", "--constraints", REPOSITORY / "requirements.lock"]
    # uv compiles nothing, so each process would compile all that it imports if it could keep no bytecode.
    stack = Stack(tmp_path / "home", program=tmp_path / "venv/bin/lakemill", PYTHONDONTWRITEBYTECODE="")
    [wheel] = (tmp_path / "dist").glob("*.whl")
    run(*install, wheel, cwd=tmp_path)
    try:
        stack.run("init", "x", cwd=tmp_path)
        stack.run("build", "x", cwd=tmp_path)
        first = stack.state["pid"]

        (tmp_path / "source/services/planner/lakemill_planner/added.py").touch()
        run(*GIT, "add", ".", cwd=tmp_path / "source")
        run(*GIT, "commit", "-qm", "Upgrade", cwd=tmp_path / "source")
        run(*install, "--reinstall-package", "lakemill", f"git+file://{tmp_path}/source", cwd=tmp_path)
        stack.run("init", "y", "--template", "incremental-python", cwd=tmp_path)
        stack.run("build", "y", cwd=tmp_path)
        assert stack.state["pid"] != first, "new code must get a new stack"

        (tmp_path / "x/models/marts/revenue_by_category.sql").write_text(ENDLESS)
        stack.run("apply", "x", cwd=tmp_path)
        run_id = json.loads(stack.run("run", "x", "--format", "json").stdout)["run"]["id"]

        def states():
            return [
                step["state"]
                for step in json.loads(stack.run("show", run_id, "--format", "json").stdout)["run"]["steps"]
            ]

        wait_until(lambda: "running" in states())
        with open_lake(stack.run("attach").stdout) as reader:
            assert reader.sql("select category from x.revenue_by_category order by revenue").fetchall() == [
                ("Tea",),
                ("Equipment",),
                ("Coffee",),
            ]
        stack.run("cancel", run_id)
    finally:
        stack.down()
