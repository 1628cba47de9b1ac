"""Help, usage errors and the parsers of arguments."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakemill.tables import Table
from lakemill_cli.arguments import day_of, parse_moment, parse_side, parse_table
from tests.support.stack import LAKEMILL, Stack


@pytest.fixture
def nowhere(tmp_path):
    return Stack(tmp_path / "home", LAKEMILL_SERVER=f"unix:{tmp_path}/none.sock")


def imported_by(*args):
    command = [sys.executable, "-X", "importtime", "-m", "lakemill_cli", *args]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_help_imports_no_heavy_library():
    assert not imported_by("--help") & {"grpc", "google", "rich", "yaml"}
    assert not imported_by("build", "--help") & {"grpc", "rich", "yaml"}


def test_a_mistyped_command_gets_a_suggestion(nowhere):
    assert "Did you mean 'build'?" in nowhere.run("biuld", exit=2).stderr


def test_the_version_is_printed(nowhere):
    assert nowhere.run("--version").stdout.startswith("lakemill 0.")


def test_a_server_that_does_not_answer_is_exit_2_with_no_traceback(nowhere):
    done = nowhere.run("list", "--format", "json", exit=2)
    assert "none.sock is unavailable" in done.stderr
    assert "Traceback" not in done.stderr
    assert json.loads(done.stdout)["error"]["reason"] == "UNAVAILABLE"


def test_debug_adds_the_traceback(nowhere, tmp_path):
    assert "Traceback" in nowhere.run("--debug", "plan", tmp_path / "missing", exit=2).stderr


def test_init_overwrites_nothing(nowhere, tmp_path):
    nowhere.run("init", tmp_path / "x")
    (tmp_path / "x/lakemill.yml").write_text("name: mine")
    assert "exists already" in nowhere.run("init", tmp_path / "x", exit=2).stderr
    assert (tmp_path / "x/lakemill.yml").read_text() == "name: mine"


def test_bash_completes_commands_and_options(nowhere):
    script = (
        nowhere.run("completion", "bash").stdout
        + """
        COMP_WORDS=(lakemill rol); COMP_CWORD=1; _lakemill_completion "$0"
        COMP_WORDS=(lakemill build --full-refresh-); COMP_CWORD=2; _lakemill_completion "$0"
        echo "${COMPREPLY[@]}"
    """
    )
    done = subprocess.run(["bash", "-c", script, LAKEMILL], env=nowhere.env, capture_output=True, text=True)
    assert done.stdout.split() == ["rollback", "--full-refresh-cron"]


@settings(derandomize=True, max_examples=100)
@given(st.text(min_size=1), st.text(min_size=1))
def test_any_table_can_be_named_in_quotes(schema, name):
    table = parse_table(Table(schema, name).sql)
    assert (table.schema, table.name) == (schema, name)


def test_a_table_may_be_named_at_a_snapshot_or_at_a_time():
    assert parse_side("s.t@0").WhichOneof("past") == "snapshot"
    assert parse_side("s.t@2026-03-31 09:00:00.5").time == "2026-03-31 09:00:00.5"


def test_moments_are_read_as_people_write_them():
    assert parse_moment("2026-03-31T09:00+02:00") == datetime(2026, 3, 31, 7, tzinfo=UTC)
    assert day_of(parse_moment("yesterday"))[1] == parse_moment("today")
    assert parse_moment("2h ago") < datetime.now(UTC) - timedelta(minutes=119)


@settings(derandomize=True, max_examples=300)
@given(st.text(alphabet='09-:T. @"hdw+a', max_size=24))
def test_the_parsers_refuse_nonsense_with_a_message(text):
    for parse in (parse_moment, parse_side):
        try:
            parse(text)
        except ValueError as error:
            assert repr(text) in str(error)  # noqa: PT017 - the text may as well be valid.
