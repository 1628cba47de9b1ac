"""One project with a hub, a git and a local package, under real dbt and under Lakemill."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest

from tests.dbt.real_dbt import NO_TELEMETRY
from tests.dbt.test_against_dbt import tables
from tests.support.hub import commit, running_hub

PACKAGES = Path(__file__).parent / "packages"
DECLARED = """
packages:
  - package: acme/tools
    version: [">=1.0.0"]
  - git: "file://{{ env_var('SHIM_REPOSITORY') }}"
    revision: v1
  - local: ../stalls
"""


def files_of(name):
    paths = (path for path in (PACKAGES / name).rglob("*") if path.is_file())
    return {str(path.relative_to(PACKAGES / name)): path.read_text() for path in paths}


def ids_in(results):
    return {each["unique_id"] for each in results}


@pytest.fixture
def origins(tmp_path):
    """Publishes the packages, and gives the variables by which both tools find them."""
    shutil.copytree(PACKAGES / "stalls", tmp_path / "stalls")
    commit(tmp_path / "shim", files_of("shim"), "v1")
    with running_hub(tmp_path / "hub") as hub:
        hub.publish("acme/tools", "1.2.0", files_of("tools"))
        hub.publish("acme/tools", "2.0.0")
        yield {"DBT_PACKAGE_HUB_URL": hub.url, "SHIM_REPOSITORY": str(tmp_path / "shim")}


def test_packages_are_locked_built_and_tested_as_under_dbt_and_can_be_selected(mill, dbt, tmp_path, origins):
    theirs = tmp_path / "under_dbt"
    mill.write({"lakemill.yml": None, "packages.yml": DECLARED, **files_of("market")})
    shutil.copytree(mill.dir, theirs)
    for command in ("deps", "build"):
        env = os.environ | origins | NO_TELEMETRY
        run = subprocess.run([dbt, command], cwd=theirs, env=env, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout

    mill.cli("deps", env=origins)
    assert (mill.dir / "package-lock.yml").read_text() == (theirs / "package-lock.yml").read_text()

    steps = mill.build("--run-results", tmp_path / "results.json")
    with duckdb.connect(theirs / "square.duckdb", read_only=True) as connection:
        expected = tables(connection, "square", "market")
    assert (tables(mill.lake(), "lake", "market"), len(expected)) == (expected, 12)
    results = json.loads((theirs / "target/run_results.json").read_text())["results"]
    assert ids_in(json.loads((tmp_path / "results.json").read_text())["results"]) == ids_in(results)
    tests = [test["verdict"] for step in steps.values() for test in step["tests"]]
    assert tests == ["passed" for each in results if each["unique_id"].startswith("test.")]

    for selector, models in [
        ("package:stalls", {"pitches", "rent", "stalls.owners", "inside"}),
        ("package:this,owners", {"owners"}),
        ("owners stalls.rent", {"owners", "stalls.owners", "rent"}),
        ("prices", {"prices.v1", "prices.v2", "prices.v3"}),
        ("prices_v1 version:prerelease", {"prices.v1", "prices.v3"}),
        ("version:latest", {"prices.v2"}),
    ]:
        assert mill.build("--select", selector).keys() == models, selector
