"""The web page's runs, versions and settings, in the system's Chromium."""

import contextlib
import re

from playwright.sync_api import expect

from tests.gateway.browser import build_shop, button, drawer, link, look_again, run_state
from tests.gateway.gateway import UI_TOKEN, free_port, running_gateway
from tests.support.waiting import wait_until

TABLE = "{{ config(materialized='table') }}\n"
# It sleeps, which leaves the cores to the browser.
ENDLESS = TABLE + "select count(sleep_ms(1000 + i)) as n from range(10000) as numbers(i)"
# It stalls within the statement that writes its rows, which begins after a session's first, silent moments.
STALLING = """
import pathlib, time, pyarrow

def model(dbt, session):
    def batches():
        pathlib.Path({marker!r}).touch()
        yield time.sleep(3600)

    time.sleep(0.2)
    return pyarrow.RecordBatchReader.from_batches(pyarrow.schema([("n", "int64")]), batches())
"""


def test_from_the_list_to_a_failed_runs_rows_and_the_sql_of_the_version_that_ran(page, mill):
    shop = build_shop(mill)
    twice = "select 77 as id, 'that ran' as edition from {{ ref('staged') }}"
    shop.write({"totals.sql": f"-- @model:\n--   tests: {{id: [unique]}}\n{twice}"})
    shop.build(exit=1)
    shop.write({"totals.sql": "select 1 as id, 'later' as edition", "added_later.sql": "select 1"})
    shop.cli("apply")
    asked = []
    page.on("request", lambda request: asked.append(request.url))

    page.goto("/transformations")
    page.get_by_label("Name or description").fill(shop.name)
    page.get_by_role("row", name=shop.name).get_by_role("link", name="Failed").click()
    expect(page.locator(".trouble").get_by_role("cell")).to_have_text(["77", "2"])
    expect(page.locator(".lane a.failed")).to_have_attribute("title", re.compile("^totals"))
    assert not [url for url in asked if "/api/" in url and "/sql" in url]
    link(page, "Show SQL").click()
    expect(drawer(page).locator("pre").first).to_contain_text("'that ran' as edition")
    page.reload()
    expect(drawer(page).locator("pre", has_text="CREATE").last).to_contain_text("'that ran'")

    link(page, "Graph").click()
    expect(page.locator(".node.failed b")).to_have_text("totals")
    expect(page.locator(".node.model")).to_have_count(3)
    link(page, "Log").click()
    expect(page.get_by_role("log")).to_contain_text("unique_totals_id")


def test_a_run_is_started_watched_cancelled_and_retried(page, mill, tmp_path):
    mill.write({"slow.py": STALLING.format(marker=str(marker := tmp_path / "stalled"))})
    mill.cli("apply")
    page.goto(f"projects/{mill.name}")
    button(page, "Run").click()
    expect(page.get_by_role("row", name="slow")).to_contain_text("Running")
    wait_until(marker.exists)
    button(page, "Cancel").click()
    expect(run_state(page)).to_have_text("Cancelled")
    link(page, "SQL").click()
    expect(drawer(page)).to_contain_text(re.compile("CREATE SCHEMA.*interrupted.*CREATE OR REPLACE TABLE", re.DOTALL))
    assert ", interrupted\nCREATE OR REPLACE TABLE" in mill.cli("show", f"{mill.name}@last", "--sql").stdout
    button(page, "Retry").click()
    expect(run_state(page)).to_have_text("Running")
    button(page, "Cancel").click()

    mill.write({"slow.py": "def model(dbt, session):\n    return session.sql('select 3 as n')"})
    mill.cli("apply")
    button(page, "Run").click()
    expect(run_state(page)).to_have_text("Succeeded")
    assert mill.query(f"from {mill.schema}.slow") == [(3,)]


def test_a_run_is_followed_across_a_restart_of_the_gateway(page, mill):
    mill.write({"slow.sql": ENDLESS})
    mill.cli("apply")
    run = mill.json("run", mill.name)["run"]["id"]
    settings = {"port": free_port(), "CATALOG": mill.stack.server, "UI_TOKEN": UI_TOKEN}
    with running_gateway(**settings) as address:
        page.goto(f"{address}/transformations/runs/{run}?token={UI_TOKEN}")
        expect(run_state(page)).to_have_text("Running")
    mill.cli("cancel", run)
    expect(page.get_by_text("The connection is lost")).to_be_visible()
    with running_gateway(**settings):
        expect(run_state(page)).to_have_text("Cancelled")


def test_a_full_refresh_starts_only_once_it_is_confirmed(page, mill):
    shop = build_shop(mill)
    page.goto(f"projects/{shop.name}")
    button(page, "Full refresh").click()
    button(page, "Not now").click()
    button(page, "Full refresh").click()
    button(page, "Rebuild everything").click()
    expect(run_state(page)).to_have_text("Succeeded")
    assert [run["options"]["full_refresh"] for run in shop.json("runs", shop.name)["runs"]] == [True, False]


def test_the_graph_takes_the_colours_of_a_run_that_someone_else_starts(page, mill):
    mill.write({"a.sql": "select 1"})
    mill.cli("apply")
    page.goto(f"projects/{mill.name}")
    expect(page.locator(".node")).to_contain_text("Not built")
    mill.build()
    look_again(page)
    expect(page.locator(".node.built")).to_contain_text("Built")


def test_projects_are_filtered_by_status_source_and_output(page, shop):
    for query, is_listed in [
        (f"source=in_{shop.schema}", True),
        (f'source="IN_{shop.schema}"."sal', True),
        (f"source=sales&output={shop.schema[1:]}.tot", True),
        (f"source=in_{shop.schema}.other", False),
        (f"output={shop.schema}.totals&status=succeeded", True),
        (f"output={shop.schema}&status=failed", False),
    ]:
        page.goto(f"/transformations?{query}")
        expect(page.locator("tbody tr, .empty h2")).to_have_text([re.compile(shop.name if is_listed else "No project")])


def test_any_two_versions_are_compared(page, mill):
    for edition in ("one", "two", "three"):
        mill.write({"a.sql": f"select 1 as {edition}"})
        mill.cli("apply")
    page.goto(f"projects/{mill.name}/versions")
    expect(page.locator(".diff .removed")).to_have_text("-select 1 as two")
    page.get_by_label("Earlier version").select_option("1")
    expect(page.locator(".diff .removed")).to_have_text("-select 1 as one")
    expect(page.locator(".diff .added")).to_have_text("+select 1 as three")


def test_a_schedule_is_set_paused_and_resumed_and_the_project_renamed(page, mill):
    mill.write({"a.sql": "select 1"})
    mill.cli("apply")
    page.goto(f"projects/{mill.name}/schedule")
    page.get_by_label("Build (cron)").fill("often")
    button(page, "Save schedule").click()
    expect(page.get_by_role("alert")).to_contain_text("often")
    page.get_by_label("Build (cron)").fill("0 3 1 6 *")
    button(page, "Save schedule").click()
    expect(page.get_by_text("The next run starts")).to_be_visible()
    button(page, "Pause").click()
    expect(button(page, "Resume")).to_be_enabled()
    assert not mill.json("get", mill.name)["project"]["schedule"]["enabled"]
    button(page, "Resume").click()
    page.get_by_label("Project name").fill(f"New {mill.name}")
    button(page, "Rename").click()
    expect(page).to_have_url(re.compile(f"/new-{mill.name}/schedule$"))
    schedule = mill.json("get", f"new-{mill.name}")["project"]["schedule"]
    assert (schedule["cron"], schedule["enabled"]) == ("0 3 1 6 *", True)
    page.goto(f"projects/{mill.name}?model=a")
    expect(page).to_have_url(re.compile(rf"/new-{mill.name}\?model=a$"))


def test_the_token_leaves_the_address_and_is_asked_for_after_signing_out(page):
    page.goto(f"/transformations?token={UI_TOKEN}")
    expect(page).to_have_url(re.compile("/transformations$"))
    page.goto("projects/missing?token=from-an-old-link")
    expect(page.get_by_role("alert")).to_contain_text("No project 'missing'")
    button(page, "Sign out").click()
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    page.get_by_label("Token").fill(UI_TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("No project 'missing'")


def test_the_theme_follows_the_system_until_it_is_switched(page):
    def is_dark():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    page.goto("/transformations")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    button(page, "Switch between light and dark").click()
    page.reload()
    assert not is_dark()


def test_a_one_off_build_is_listed_and_is_not_the_current_version(page, mill):
    mill.write({"a.sql": "select {{ var('n', 0) }} as n"})
    mill.build()
    mill.build("--var", "n=1")
    page.goto(f"projects/{mill.name}/versions")
    expect(page.locator("header.heading")).to_contain_text("version 1")
    expect(page.get_by_role("listitem").filter(has_text="one-off")).to_contain_text("n=1")
    page.get_by_label("Later version").select_option("2")
    expect(page.get_by_role("cell", name="changed")).to_be_visible()
    expect(page.locator(".diff .added")).to_have_text("+select 1 as n")


def click_twice(page, name, between):
    """A double-click whose second half comes only once `between` has seen the page change."""
    button(page, name).hover()
    page.mouse.down()
    page.mouse.up()
    between()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def test_a_slip_of_the_hand_starts_and_stops_nothing_and_many_tabs_hold_nothing_up(page, mill, api):
    def states():
        return [run["state"] for run in mill.json("runs", mill.name)["runs"]]

    mill.write({"slow.sql": ENDLESS})
    mill.cli("apply")
    page.goto(f"projects/{mill.name}")
    place = button(page, "Run").bounding_box()
    click_twice(page, "Run", lambda: expect(run_state(page)).to_have_text("Running"))
    assert button(page, "Run").bounding_box() == place
    running = page.url

    queued = api.post(f"/projects/{mill.name}/runs", json={"full_refresh": True}).json()["run"]["id"]
    page.goto(f"runs/{queued}")
    place = button(page, "Cancel").bounding_box()
    click_twice(page, "Cancel", lambda: expect(run_state(page)).to_have_text("Cancelled"))
    assert button(page, "Cancel").bounding_box() == place
    button(page, "Retry").click()
    expect(page.get_by_role("dialog")).to_contain_text("are lost")
    button(page, "Not now").click()
    assert states() == ["cancelled", "running"]

    with contextlib.ExitStack() as tabs:
        for tab in [*(tabs.enter_context(page.context.new_page()) for _ in range(5)), page]:
            tab.goto(running)
            expect(run_state(tab)).to_have_text("Running")
        button(page, "Cancel").click()
        expect(run_state(page)).to_have_text("Cancelled")


def test_saving_a_schedule_keeps_what_someone_else_has_changed(page, mill, api):
    mill.write({"a.sql": "select 1"})
    mill.cli("apply", "--cron", "0 3 1 6 *")
    page.goto(f"projects/{mill.name}/schedule")
    page.get_by_label("Also run when").check()
    api.patch(f"/projects/{mill.name}", json={"cron": "0 4 1 6 *", "full_refresh_cron": "0 5 1 7 *"})
    button(page, "Save schedule").click()
    expect(page.get_by_role("alert")).to_contain_text("saved")
    expect(page.get_by_label("Build (cron)")).to_have_value("0 4 1 6 *")
    schedule = mill.json("get", mill.name)["project"]["schedule"]
    assert (schedule["full_refresh_cron"], schedule["on_change"]) == ("0 5 1 7 *", True)
