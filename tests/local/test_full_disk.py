"""A stack whose home is on a small disk of its own."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.stack import Stack
from tests.support.waiting import wait_until

NOISE = "{{ config(materialized='table') }} select hash(range) as n from range(%d)"
MEGABYTE = 10**6


@pytest.fixture(scope="module")
def stack():
    with tempfile.TemporaryDirectory(prefix="lakemill-disk-", dir="/tmp") as disk:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=320m", "tmpfs", disk], capture_output=True).returncode:
            pytest.skip("needs the right to mount a tmpfs")
        try:
            with contextlib.ExitStack() as cleanup:
                cleanup.callback((stack := Stack(Path(disk, "home"))).down)
                stack.up()
                yield stack
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)


def build(stack, folder, rows, exit=0):  # noqa: A002
    (folder / "lakemill.yml").write_text(f"default_schema: s{folder.name[-9:]}")
    (folder / "noise.sql").write_text(NOISE % rows)
    return json.loads(stack.run("build", folder, "--format", "json", exit=exit, timeout=60).stdout)["run"]


def lake_bytes(stack):
    return sum(file.stat().st_size for file in (stack.home / "lake").rglob("*.parquet"))


def test_a_step_that_would_fill_the_disk_fails_and_leaves_nothing(stack, tmp_path):
    build(stack, tmp_path, 10)
    processes, before = stack.state["processes"], lake_bytes(stack)
    run = build(stack, tmp_path, 10**9, exit=1)
    assert f"the disk that holds {stack.home}" in run["steps"][0]["error"]
    assert (run["attempt"], lake_bytes(stack), stack.state["processes"]) == (1, before, processes)
    build(stack, tmp_path, 11)


def test_a_disk_that_something_else_fills_is_named_and_the_lake_can_still_be_read_and_freed(stack, tmp_path):
    for rows in (100_000, 10):
        build(stack, tmp_path, rows)
    wait_until((ballast := stack.home / "ballast").exists)
    with tempfile.TemporaryFile(dir=stack.home.parent) as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(stack.home).free - 2 * MEGABYTE)
        wait_until(lambda: not ballast.exists())
        assert "is nearly full" in build(stack, tmp_path, 11, exit=1)["steps"][0]["error"]
        assert (
            stack.run("query", f"select count(*) as n from s{tmp_path.name[-9:]}.noise", "--format", "csv").stdout
            == "n\n10\n"
        )
        before = lake_bytes(stack)
        wait_until(lambda: stack.run("maintain", "--older-than", "0s") and lake_bytes(stack) < before)
        stack.down()
        os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), shutil.disk_usage(stack.home).free)
        assert "is full" in stack.run("build", tmp_path, exit=2, timeout=60).stderr
    build(stack, tmp_path, 11)
