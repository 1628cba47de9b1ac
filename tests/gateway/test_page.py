"""The web page, in the system's Chromium."""

import contextlib
import re
import shutil

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from tests.gateway.gateway import UI_TOKEN, free_port, running_gateway
from tests.support.mill import Mill

OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
TABLE = "{{ config(materialized='table') }}\n"
ENDLESS = TABLE + "select sum(hash(i) % 2) as n from range(1000000000000) as numbers(i)"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*OFFLINE.split(), "--disable-sync"])


@pytest.fixture(scope="module")
def signed_in(browser, gateway):
    with browser.new_context(base_url=f"{gateway}/transformations/") as context:
        with context.new_page() as page:
            page.goto(f"/transformations?token={UI_TOKEN}")
        yield context


@pytest.fixture
def page(signed_in):
    """A test fails if the page throws, or asks anything of another host."""
    errors, asked = [], []
    with signed_in.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))
        yield page
    assert errors == []
    assert [url for url in asked if not url.startswith("http://127.0.0.1:")] == []


@pytest.fixture(scope="module")
def shop(stack, tmp_path_factory):
    """For the tests that change nothing."""
    with contextlib.closing(Mill(stack, tmp_path_factory.mktemp("shop"))) as mill:
        yield build_shop(mill)


def build_shop(mill):
    """sales → staged → totals, and `other` apart."""
    mill.write({"sales.csv": "id,amount\n1,9007199254740993\n2,5\n"})
    mill.cli("load", "sales.csv", "--table", f"in_{mill.schema}.sales")
    mill.write(
        {
            "staged.sql": f"with kept as (from in_{mill.schema}.sales) select id, amount from kept",
            "totals.sql": "-- @model:\n--   materialized: table\n--   tests: {id: [unique]}\n"
            "select id, amount as total from {{ ref('staged') }}",
            "other.sql": "select 1 as one",
        }
    )
    mill.build()
    return mill


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def drawer(page):
    return page.get_by_role("complementary")


def run_state(page):
    return page.locator(".heading").get_by_role("status")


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


def test_a_run_is_started_watched_cancelled_and_retried(page, mill):
    mill.write({"slow.sql": ENDLESS})
    mill.cli("apply")
    page.goto(f"projects/{mill.name}")
    button(page, "Run").click()
    expect(page.get_by_role("row", name="slow")).to_contain_text("Running")
    button(page, "Cancel").click()
    expect(run_state(page)).to_have_text("Cancelled")
    button(page, "Retry").click()
    expect(run_state(page)).to_have_text("Running")
    button(page, "Cancel").click()

    mill.write({"slow.sql": TABLE + "select 3 as n"})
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
    expect(page.locator(".node")).to_contain_text("No result")
    mill.build()
    expect(page.locator(".node.built")).to_contain_text("Built")


def test_markup_in_names_errors_and_rows_stays_text(page, mill):
    mill.write(
        {
            f"{MARKUP}.sql": f"-- @model:\n--   description: {MARKUP}\nselect '{MARKUP}' as \"{MARKUP}\"",
            "constructor.sql": TABLE + f"select error('{MARKUP}') as e",
        }
    )
    mill.build("--description", MARKUP, exit=1)

    def shows_text(scope):
        expect(scope).to_contain_text(MARKUP)
        assert page.locator("main img").count() == 0

    page.goto("/transformations")
    shows_text(page.get_by_role("row", name=mill.name))
    page.goto(f"projects/{mill.name}")
    page.locator(".node", has_text=MARKUP).click()
    for panel in ("Overview", "SQL", "Columns", "Contract", "Rows"):
        link(drawer(page), panel).click()
        expect(link(drawer(page), panel)).to_have_attribute("aria-current", "true")
        shows_text(page.locator(".drawer-body"))
    expect(drawer(page).get_by_role("cell")).to_have_text(MARKUP)
    page.goto(f"runs/{mill.last_run['id']}")
    shows_text(page.locator(".trouble"))
    link(page, "Log").click()
    shows_text(page.get_by_role("log"))
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")


def test_the_drawer_shows_each_side_of_a_model(page, shop):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"projects/{shop.name}")
    expect(page.locator(".node.source")).to_have_text(f"in_{shop.schema}.sales")
    page.locator(".node", has_text="totals").click()
    expect(page.locator(".plot a.built")).to_have_count(1)
    expect(drawer(page).get_by_role("cell", name=f"{shop.schema}.staged")).to_be_visible()
    assert not [url for url in asked if "view=full" in url]
    for panel, text in [
        ("SQL", "{{ ref('staged') }}"),
        ("Tests", "Passedunique_totals_id"),
        ("Contract", "kind: DataContract"),
        ("Rows", "9007199254740993"),
        ("Columns", "totalBIGINT"),
    ]:
        link(drawer(page), panel).click()
        expect(drawer(page)).to_contain_text(text)
    link(drawer(page), "total BIGINT").click()
    expect(drawer(page)).to_contain_text(f"in_{shop.schema}.sales.amount → {shop.schema}.staged.amount")

    link(drawer(page), f"{shop.schema}.staged.amount").click()
    link(drawer(page), "AST").click()
    expect(drawer(page)).to_contain_text("CTEskept")
    assert not [url for url in asked if "include_ast" in url]
    page.get_by_text("Full AST").click()
    expect(drawer(page)).to_contain_text("SELECT_NODE")


def test_the_graph_is_searched_walked_and_focused_by_keyboard(page, shop):
    page.goto(f"projects/{shop.name}")
    expect(page.locator(".node")).to_have_count(4)
    page.keyboard.press("/")
    page.keyboard.type("tot")
    expect(page.get_by_role("option")).to_have_text(["totals"])
    page.keyboard.press("Enter")
    expect(page.locator(".node.selected b")).to_have_text("totals")
    page.keyboard.press("f")
    expect(page.locator(".node")).to_have_count(2)
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".node.selected b")).to_have_text("staged")
    page.keyboard.press("Escape")
    expect(drawer(page)).to_have_count(0)
    page.go_back()
    expect(drawer(page).get_by_role("heading", level=2)).to_have_text("staged")


def test_a_drag_pans_without_selecting_and_the_wheel_zooms(page, shop):
    page.goto(f"projects/{shop.name}")
    node = page.locator(".node", has_text="staged")
    before = node.bounding_box()
    page.mouse.move(before["x"] + 20, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] + 80, before["y"] + 20, steps=3)
    page.mouse.up()
    assert node.bounding_box()["x"] == pytest.approx(before["x"] + 60, abs=1)
    expect(drawer(page)).to_have_count(0)
    page.mouse.wheel(0, -200)
    expect(page.locator(".drawing")).to_have_attribute("style", re.compile(r"scale\(1\.\d"))


def test_a_thousand_models_open_as_an_overview_that_leads_to_any_one(page, mill):
    def sql(number):
        parents = (number - 200, number // 200 * 200 - 1 - number * 7 % 200)
        return " union all ".join(f"from {{{{ ref('m{each}') }}}}" for each in parents) if number >= 200 else "select 1"

    mill.write({f"m{number}.sql": sql(number) for number in range(1000)})
    mill.cli("apply")
    page.goto(f"projects/{mill.name}")
    expect(page.locator(".node")).to_have_count(1000)
    page.get_by_label("Find a model").fill("m999")
    page.get_by_role("option", name="m999").click()
    expect(page.locator(".node")).to_have_count(3)
    assert sorted(page.locator(".node b").all_inner_texts()) == ["m606", "m799", "m999"]
    button(page, "Show all").click()
    expect(page.locator(".node")).to_have_count(1000)


def test_projects_are_filtered_by_status_source_and_output(page, shop):
    for query, is_listed in [
        (f"source=in_{shop.schema}", True),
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
    expect(button(page, "Resume")).to_be_visible()
    assert not mill.json("get", mill.name)["project"]["schedule"]["enabled"]
    button(page, "Resume").click()
    page.get_by_label("Project name").fill(f"New {mill.name}")
    button(page, "Rename").click()
    expect(page).to_have_url(re.compile(f"/new-{mill.name}/schedule$"))
    schedule = mill.json("get", f"new-{mill.name}")["project"]["schedule"]
    assert (schedule["cron"], schedule["enabled"]) == ("0 3 1 6 *", True)


def test_the_token_leaves_the_address_and_is_asked_for_after_signing_out(page):
    page.goto(f"/transformations?token={UI_TOKEN}")
    expect(page).to_have_url(re.compile("/transformations$"))
    page.goto("projects/missing")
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
