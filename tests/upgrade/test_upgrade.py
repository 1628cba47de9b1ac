"""What a release has stored opens whole under today's code, and what it documented still works."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.stack import Stack
from tests.support.waiting import wait_until
from tests.upgrade.old_home import OldHome, load
from tests.upgrade.releases import RELEASES, REPOSITORY, released_cli, unpack
from tests.upgrade.tour import fields, narrowed, options, tour


@pytest.fixture(scope="module", params=RELEASES)
def code(request, tmp_path_factory):
    return unpack(request.param, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def home(code, tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        stack = Stack(Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lakemill-test-", dir="/tmp"))))
        cleanup.callback(stack.down)
        home = OldHome(code, stack, tmp_path_factory.mktemp("projects"), cleanup)
        with released_cli(code, stack) as release:
            home.fill(release)
        home.upgrade()
        yield home


def built(steps):
    return {model for model, step in steps.items() if step["state"] != "unchanged"}


def test_the_release_filled_the_home_and_todays_code_opened_it(home):
    def files():
        return [Path(file) for (file,) in home.witness.query(f"from {home.witness.schema}.code")]

    assert {file.is_relative_to(home.code) for file in files()} == {True}
    home.witness.build()
    assert {file.is_relative_to(REPOSITORY) for file in files()} == {True}


def test_every_row_is_there(home):
    assert narrowed(home.upgraded_rows, home.released_rows) == home.released_rows
    schema = home.shop.schema
    assert [row[0] for row in home.upgraded_rows[f"{schema}.orders"]] == [1, 2, 3]
    assert home.upgraded_rows[f"{schema}_raw.notes"] == [(1, "one"), (2, "second")]


def test_versions_runs_schedules_environments_and_tokens_read_as_before(home):
    for command, answer in home.released_state.items():
        assert narrowed(home.upgraded_state[command], answer) == answer, command


def test_a_token_keeps_its_scope_and_a_revoked_one_stays_revoked(home):
    def query(token, table, status):
        sql = f"select count(*) as n from {home.shop.schema}.{table}"
        return home.shop.json("query", sql, exit=status, env={"LAKEMILL_TOKEN": token})

    assert query(home.token, "managers", 0) == [{"n": 2}]
    assert query(home.token, "orders", 2)["error"]["reason"] == "PERMISSION_DENIED"
    assert query(home.revoked_token, "managers", 2)["error"]["reason"] == "UNAUTHENTICATED"


def test_an_interrupted_run_and_a_queued_one_finish(home):
    mill = home.waiting
    wait_until(lambda: mill.json("show", home.open_runs[-1])["run"]["state"] not in ("queued", "running"), seconds=60)
    assert [mill.json("show", run)["run"]["state"] for run in home.open_runs] == ["succeeded", "succeeded"]
    assert mill.query(f"from {mill.schema}.slow") == [(42,)]


def test_an_unchanged_build_rebuilds_nothing(home):
    shop = home.shop
    # The first runs the version that the release stored, and the second plans the same files again.
    stored = {step["model"]: step for step in shop.json("run", shop.name, "--wait")["run"]["steps"]}
    planned = shop.build()
    assert {"regions", "stg_orders", "orders", "deliveries", "notes", "order_count"} <= stored.keys() & planned.keys()
    assert (built(stored), built(planned)) == (set(), set())


def test_an_unchanged_build_of_an_environment_rebuilds_nothing(home):
    home.shop.write(home.edit)
    steps = home.shop.build("--env", "dev")
    home.shop.write(home.undo_edit)
    assert steps["notes"]["state"] == "unchanged"
    assert not built(steps)


def test_an_unchanged_dbt_project_rebuilds_no_more_than_it_did(home):
    steps = home.dbt.build()
    assert steps.keys() == home.released_dbt_steps.keys()
    assert built(steps) <= built(home.released_dbt_steps)
    assert len(built(steps)) < len(steps) / 2


def test_new_loads_are_added_and_old_ones_are_not_doubled(home):
    shop = home.shop
    load(shop, "orders", "id,day,region,amount\n4,2026-03-04,south,40\n", "--replace")
    load(shop, "events", "load_id,event\nd,5\n", "--append")
    load(shop, "loads", "load_id\nb\n", "--append")
    shop.write({"in/wednesday.csv": "parcel\n4\n"})
    shop.lake().execute(f"insert into {shop.schema}_raw.notes values (4, 'four')")
    shop.build()

    def column(name, table):
        return [value for (value,) in shop.query(f"select {name} from {shop.schema}.{table} order by 1")]

    assert column("id", "orders") == [1, 2, 3, 4]
    assert column("event", "finished_events") == [1, 2, 3, 4]
    assert column("event", "all_events") == [1, 2, 3, 4, 5]
    assert column("parcel", "deliveries") == [1, 2, 3, 4]
    assert column("note", "notes") == ["four", "one", "second"]
    assert column("amount", "managers") == [40, 60]
    assert column("orders", "order_count") == [4]
    assert not built(shop.build())


def test_an_old_run_can_be_rolled_back(home):
    mill = home.regretted
    assert mill.query(f"from {mill.schema}.copy order by n") == [(1,), (2,)]
    mill.cli("rollback", mill.last_run["id"])
    assert mill.query(f"from {mill.schema}.copy") == [(1,)]


def test_an_old_run_can_be_retried(home):
    mill = home.failed
    load(mill, "numbers", "n\n7\n", "--replace")
    mill.cli("retry", home.failed_run)
    assert mill.query(f"from {mill.schema}.reader") == [(7,)]


def test_every_command_still_gives_its_json_fields_and_its_upkeep_changes_no_row(home):
    rows = home.rows()
    answers = tour(home.new_project())
    for command, released in home.released_answers.items():
        assert not fields(released) - fields(answers[command]), command
    assert narrowed(home.rows(), rows) == rows


def test_every_command_keeps_its_options(home):
    assert {"build --full-refresh", "token create --scope"} <= home.released_options
    assert not home.released_options - options(home.shop)


def test_no_field_or_rpc_lost_its_name_its_number_or_its_type(code):
    # Only runners speak the messages of session.proto, and nothing stores them.
    rules = {"use": ["PACKAGE"], "ignore": ["protos/lakemill/v1/session.proto"]}
    config = {"version": "v2", "modules": [{"path": "protos"}], "breaking": rules}
    command = [Path(sys.executable).with_name("buf"), "breaking", "--against", code, "--config", json.dumps(config)]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
