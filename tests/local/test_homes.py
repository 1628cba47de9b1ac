"""A home that is copied, saved and restored, and the systems that it runs on."""

import contextlib
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from lakemill_local import postgres, services
from tests.support.mill import open_lake
from tests.support.stack import Stack

MODEL = "{{ config(materialized='table') }} select %d as n"


@pytest.fixture
def new_stack(tmp_path):
    with contextlib.ExitStack() as cleanup:

        def make(name, **env):
            cleanup.callback((stack := Stack(tmp_path / name, **env)).down)
            return stack

        yield make


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder


def build(stack, project, number):
    """Returns the state of the one step."""
    (project / "m.sql").write_text(MODEL % number)
    return json.loads(stack.run("build", project, "--format", "json").stdout)["run"]["steps"][0]["state"]


def stored(stack):
    return json.loads(stack.run("query", "from m", "--format", "json").stdout)[0]["n"]


def files(stack):
    return set((stack.home / "lake").rglob("*.parquet"))


def test_a_copied_home_opens_where_it_lies_and_leaves_the_original_alone(new_stack, project):
    original, copy = new_stack("home"), new_stack("it's a $$ copy")
    build(original, project, 1)
    original.down()
    subprocess.run(["cp", "-a", original.home, copy.home], check=True)
    original.up()
    before = files(original)
    build(copy, project, 2)
    assert len(json.loads(copy.run("status", "--format", "json").stdout)["runners"]) == 1
    copy.run("maintain", "--older-than", "0s")
    assert (stored(original), stored(copy)) == (1, 2)
    assert files(original) == before
    assert len([file for file in files(copy) if file.parent.name == "m"]) == 1


def test_a_backup_of_a_stack_in_use_is_restored_over_it_and_into_another_home(new_stack, project, tmp_path):
    stack, other, backup = new_stack("home"), new_stack("other"), tmp_path / "backup"
    build(stack, project, 1)
    with open_lake(stack.run("attach", "--writable").stdout) as client:
        client.execute("begin; insert into m values (7)")
        stack.run("backup", backup)
    assert "exists already" in stack.run("backup", backup, exit=2).stderr
    build(stack, project, 2)

    assert "is not a folder that" in stack.run("restore", project, exit=2).stderr
    kept = json.loads(stack.run("restore", backup, "--format", "json").stdout)["kept"]
    assert stored(stack) == 1
    assert len(list(Path(kept).glob("lake/main/m/*.parquet"))) >= 2

    assert json.loads(other.run("restore", backup, "--format", "json").stdout)["kept"] == ""
    assert build(other, project, 1) == "unchanged"

    with (backup / "catalog.sql").open("a") as dump:
        dump.write("broken")
    assert "could not be restored" in other.run("restore", backup, exit=2).stderr
    assert stored(other) == 1
    assert not list(other.home.glob(".lakemill-draft-*"))


def test_postgres_is_found_where_the_installers_for_macos_put_it(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"PATH": ""})
    monkeypatch.setattr(postgres, "_INSTALLS", [f"{tmp_path}{pattern}" for pattern in postgres._INSTALLS])
    places = ("Library/PostgreSQL/17", "opt/local/lib/postgresql16", "Applications/Postgres.app/Contents/Versions/18")
    for place in places:
        (folder := tmp_path / place / "bin").mkdir(parents=True)
        assert folder in postgres._installs()


def test_the_services_never_ask_the_system_for_its_proxies(monkeypatch):
    """On macOS, Python asks it only if the environment names none."""
    monkeypatch.setattr(os, "environ", {})
    services.clean_environment()
    assert urllib.request.getproxies_environment() == {"no": "localhost"}


def test_without_posix_the_cli_works_against_a_server_and_points_to_wsl(new_stack, project, tmp_path):
    stack = new_stack("home")
    (project / "m.sql").write_text(MODEL % 1)
    as_on_windows = (
        "import grpc, os, sys; from lakemill_cli.main import main; "
        "sys.modules.update(dict.fromkeys(('fcntl', 'grp', 'pwd', 'resource', 'termios'))); "
        "del os.fork, os.geteuid, os.killpg, os.statvfs; "
        "import lakemill_cli.local_stack as local; local.sys = type('Windows', (), {'platform': 'win32'}); main()"
    )

    def run(*args, **env):
        env = {**stack.env, "LAKEMILL_HOME": str(tmp_path / "windows"), **env}
        return subprocess.run([sys.executable, "-c", as_on_windows, *args], env=env, capture_output=True, text=True)

    server = stack.up()["server"]
    for command in (["build", project], ["status"]):
        assert run(*command, LAKEMILL_SERVER=server).returncode == 0
    assert stored(stack) == 1
    assert "inside WSL" in run("build", project).stderr
