"""A command that waits: its progress, Ctrl-C, and the starter projects that it builds."""

import contextlib
import os
import pty
import signal

import pytest

from tests.support.waiting import wait_until

ENDLESS = "-- @model:\n--   materialized: table\nselect max(hash(range)) as x from range(10000000000000)"


def running(mill):
    return wait_until(lambda: [run for run in mill.json("runs")["runs"] if run["state"] == "running"])[0]["id"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_the_run(mill, number):
    mill.write({"endless.sql": ENDLESS})
    process = mill.process("build")
    run = running(mill)
    process.send_signal(number)
    assert process.wait(30) == 130
    assert mill.json("show", run)["run"]["state"] == "cancelled"


def test_a_queued_build_says_what_it_waits_for_and_a_cancelled_one_is_exit_1(mill):
    mill.write({"endless.sql": ENDLESS})
    first = mill.process("build")
    run = running(mill)
    mill.write({"endless.sql": "select 1 as x"})
    second = mill.process("build")
    assert any(line.startswith("waiting: ") for line in second.stderr)
    assert mill.json("cancel", run)["run"]["state"] == "cancelled"
    assert (first.wait(30), second.wait(30)) == (1, 0)


def test_on_a_terminal_progress_is_live_and_names_are_not_markup(mill):
    mill.write({"[bold]x.sql": "select 1 as x"})
    ours, theirs = pty.openpty()
    env = {**mill.stack.env, **mill.env, "TERM": "xterm", "NO_COLOR": ""}
    process = mill.process("build", stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            screen += chunk
    assert process.wait() == 0
    assert b"\x1b[32mbuilt\x1b[0m      [bold]x" in screen
    assert screen.rindex(b"\x1b[?25h") > screen.rindex(b"\x1b[?25l"), "the cursor must be shown again"


def test_the_python_starter_takes_each_finished_load_once(mill):
    project = mill.dir.parent / f"{mill.name}py"
    mill.cli("init", project, "--template", "incremental-python")
    mill.build(project)
    loads = project / "seeds/raw_loads.csv"
    loads.write_text(loads.read_text().replace("loading", "finished"))
    assert mill.build(project)["readings"]["rows"] == 1
    rows = mill.query(f"select load_id, celsius from {project.name}.readings order by all")
    assert rows == [(1, 5.0), (1, 12.0), (2, 10.0), (2, 13.0), (3, 14.0)]
