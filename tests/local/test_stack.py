"""The local stack's hard cases, on real processes."""

import compileall
import contextlib
import json
import os
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from lakemill_local.home import Home, socket_folder
from tests.support.mill import open_lake
from tests.support.stack import LAKEMILL, Stack
from tests.support.waiting import wait_until

REPOSITORY = Path(__file__).parents[2]
# It runs until the test lets it go, by writing a file.
GATED = """
import os, pathlib, time
def model(ctx, session):
    pathlib.Path({folder!r}, "started").touch()
    while not os.path.exists({folder!r} + "/go"):
        time.sleep(0.02)
    return session.sql("select 42 as answer")
"""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    """A copy of the packages, which a test may edit and nobody else does."""
    copy = tmp_path_factory.mktemp("code")
    for package in [*REPOSITORY.glob("services/*/lakemill_*"), REPOSITORY / "protos/lakemill"]:
        shutil.copytree(package, copy / package.name)
    compileall.compile_dir(copy, quiet=2)
    return copy


@pytest.fixture
def new_stack(tmp_path, code):
    with contextlib.ExitStack() as cleanup:

        def make(home=tmp_path / "home", **env):
            stack = Stack(home, PYTHONPATH=str(code), **env)
            cleanup.callback(stack.down)
            return stack

        yield make


def family(stack):
    supervisor = psutil.Process(stack.state["pid"])
    return [supervisor, *supervisor.children(recursive=True)]


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until_gone(processes):
    wait_until(lambda: not any(map(is_alive, processes)))


def status(stack):
    return json.loads(stack.run("status", "--format", "json").stdout)


def store(stack, folder):
    (folder / "one.csv").write_text("x\n4711\n")
    stack.run("load", folder / "one.csv", "--table", "raw.one")


def recalls(stack):
    return stack.run("query", "from raw.one", "--format", "csv").stdout == "x\n4711\n"


@contextlib.contextmanager
def gated_build(stack, folder):
    """A build is in progress inside the block, and must succeed after it."""
    (folder / "gated").mkdir()
    (folder / "gated/slow.py").write_text(GATED.format(folder=str(folder)))
    with ThreadPoolExecutor(1) as thread:
        build = thread.submit(stack.run, "build", folder / "gated", timeout=120)
        try:
            wait_until(lambda: (folder / "started").exists() or build.done())
            yield
        finally:
            (folder / "go").touch()
        build.result()


def test_racing_commands_get_one_private_stack_and_down_leaves_nothing(new_stack):
    stack = new_stack()
    assert (status(stack)["running"], status(stack)["pid"]) == (False, None)
    with ThreadPoolExecutor(4) as threads:
        pids = {answer["pid"] for answer in threads.map(lambda _: stack.up(), range(4))}
    assert pids == {status(stack)["pid"]}
    processes = family(stack)
    assert len(set(stack.state["processes"].values())) == 4
    assert not [each for each in psutil.net_connections("inet") if each.pid in {p.pid for p in processes}]
    for folder in (stack.home, socket_folder(stack.home)):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    stack.down()
    assert not status(stack)["running"]
    wait_until_gone(processes)


def test_any_process_may_be_killed(new_stack, tmp_path):
    stack = new_stack()
    store(stack, tmp_path)
    supervisor = stack.state["pid"]
    for name, pid in stack.state["processes"].items():
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda name=name, pid=pid: stack.state["processes"][name] not in (0, pid))
        assert recalls(stack), name
    assert stack.state["pid"] == supervisor

    processes = family(stack)
    os.kill(supervisor, signal.SIGKILL)
    wait_until_gone(processes)
    assert not status(stack)["running"]
    assert recalls(stack)


def test_a_runaway_regular_expression_is_stopped_and_the_planner_goes_on(new_stack, tmp_path):
    stack, model = new_stack(LAKEMILL_PLANNER_TIMEOUT="6s"), tmp_path / "project/m.sql"
    model.parent.mkdir()
    model.write_text("select {{ modules.re.sub('(a+)+$', '', 'a' * 60 ~ 'b') }}")
    assert "planning took over 6 s" in stack.run("plan", model.parent, exit=None, timeout=60).stderr
    model.write_text("select {{ modules.re.sub('a+', '', 'aaa42') }} as x")
    stack.run("build", model.parent)
    assert stack.run("query", "from m", "--format", "csv").stdout == "x\n42\n"


def test_after_a_reboot_stale_files_and_reused_ids_do_no_harm(new_stack, tmp_path):
    stack = new_stack()
    store(stack, tmp_path)
    processes = family(stack)
    os.killpg(stack.state["pid"], signal.SIGKILL)
    wait_until_gone(processes)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        (stack.home / "stack.json").write_text(json.dumps({**stack.state, "pid": stranger.pid}))
        pid_file = stack.home / "postgres/cluster/data/postmaster.pid"
        pid_file.write_text(f"{stranger.pid}\n" + pid_file.read_text().partition("\n")[2])
        stack.down()
        assert recalls(stack)
        assert stranger.poll() is None


def test_children_that_outlive_both_supervisor_and_guard_are_ended_by_the_next_start(new_stack):
    stack = new_stack()
    stack.up()
    supervisor, *children = family(stack)
    [guard] = [child for child in supervisor.children() if child.pid not in stack.state["processes"].values()]
    guard.kill()
    supervisor.kill()
    wait_until_gone([guard, supervisor])
    stack.run("list")
    wait_until_gone(children)


def test_a_waiting_build_outlives_the_catalog_and_the_whole_stack(new_stack, tmp_path):
    stack = new_stack()
    with gated_build(stack, tmp_path):
        catalog = stack.state["processes"]["catalog"]
        os.kill(catalog, signal.SIGKILL)
        wait_until(lambda: stack.state["processes"]["catalog"] not in (0, catalog))
        stack.down()
    assert stack.run("query", "from main.slow", "--format", "csv").stdout == "answer\n42\n"


def test_new_code_restarts_the_stack_but_never_during_a_run(new_stack, tmp_path, code):
    stack = new_stack()
    first = stack.up()["pid"]
    with gated_build(stack, tmp_path):
        (code / "lakemill_planner/__init__.py").touch()
        assert "older code" in stack.run("list").stderr
        assert stack.state["pid"] == first
    second = wait_until(lambda: (pid := stack.up()["pid"]) != first and pid)
    assert stack.up()["pid"] == second


def test_an_idle_stack_stops_unless_it_has_a_schedule_or_an_attached_client(new_stack, tmp_path):
    stack = new_stack(LAKEMILL_IDLE_TIMEOUT="1s")
    stack.run("init", tmp_path / "hourly")
    stack.run("apply", tmp_path / "hourly", "--cron", "0 0 1 1 *")
    processes = family(stack)
    wait_until(lambda: status(stack)["idle_seconds"] > 2.5)
    with open_lake(stack.run("attach").stdout):
        stack.run("pause", "hourly")
        wait_until(lambda: status(stack)["idle_seconds"] > 3.5)
    wait_until_gone(processes)


def test_a_stack_whose_home_is_removed_stops(new_stack):
    stack = new_stack()
    stack.up()
    processes = family(stack)
    shutil.rmtree(stack.home, ignore_errors=True)
    wait_until_gone(processes)


def test_a_deep_home_with_odd_characters_works_from_a_folder_that_shadows_modules(new_stack, tmp_path):
    stack = new_stack(tmp_path / ("deep " * 30) / "it's, 100% é?", PGPORT="1", PGHOST="/nowhere", PGSSLMODE="require")
    for name in ("grpc", "json", "lakemill_local"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    stack.run("up", cwd=tmp_path)
    store(stack, tmp_path)
    assert recalls(stack)


@as_root
def test_root_needs_no_user_namespaces_and_loosens_no_folder(new_stack, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/unshare").symlink_to(shutil.which("false"))
    closed = tmp_path / "closed"
    closed.mkdir(mode=0o700)
    stack = new_stack(closed / "home", PATH=f"{tmp_path}/bin:{os.environ['PATH']}")
    store(stack, tmp_path)
    assert psutil.Process(stack.state["processes"]["postgres"]).uids().real != 0
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (closed, stack.home)} == {0o700}
    stack.down()
    assert recalls(new_stack(stack.home)), "the same home must open where namespaces do work"


@as_root
def test_an_ordinary_user_gets_a_stack_too(new_stack, tmp_path):
    """Anyone but root shows this in every other test."""
    nobody = ["unshare", "--user", "--map-user=65534", "--map-group=65534"]
    if subprocess.run([*nobody, "true"]).returncode:
        pytest.skip("needs user namespaces")
    stack = new_stack()
    answer = subprocess.check_output([*nobody, LAKEMILL, "query", "select 1 as x", "--format", "csv"], env=stack.env)
    assert answer == b"x\n1\n"


def test_a_missing_postgres_names_the_install_command(new_stack, tmp_path):
    stack = new_stack(LAKEMILL_POSTGRES_BIN=str(tmp_path))
    assert "apt-get install postgresql" in stack.run("up", exit=2).stderr
    assert not status(stack)["running"]


@as_root
def test_a_socket_folder_that_another_user_prepared_is_refused(new_stack, tmp_path):
    stack = new_stack(tmp_path / ("deep" * 30))
    sockets = socket_folder(stack.home)
    sockets.mkdir()
    os.chown(sockets, 65534, 65534)
    assert "belongs to another user" in stack.run("up", exit=2).stderr
    sockets.rmdir()


def test_logs_stay_bounded_and_keep_their_latest_lines(tmp_path):
    home = Home(tmp_path)
    with home.log("catalog").open("ab", buffering=0) as log:
        log.write(b"old\n" * 5_000_000 + b"recent\n")
        home.trim_logs()
        log.write(b"new\n")
    assert home.log("catalog").read_bytes() == b"new\n"
    earlier = (home.logs / "catalog.log.1").read_bytes()
    assert earlier.endswith(b"recent\n")
    assert len(earlier) <= 8 * 2**20
