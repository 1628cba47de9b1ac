"""The web page's graph, and what it shows of each model, in the system's Chromium."""

import re

import duckdb
import pytest
from playwright.sync_api import Error, expect

from tests.gateway.browser import button, card, drawer, link, look_again, panel, run_state

TABLE = "{{ config(materialized='table') }}\n"
MARKUP = "<img src=x onerror=alert(1)>"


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
    for name in ("Overview", "SQL", "Columns", "Contract", "Rows"):
        shows_text(panel(page, name))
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
    for name, text in [
        ("SQL", "{{ ref('staged') }}"),
        ("Tests", "Passedunique_totals_id"),
        ("Contract", "kind: DataContract"),
        ("Rows", "9007199254740993"),
        ("Columns", "totalBIGINT"),
    ]:
        expect(panel(page, name)).to_contain_text(text)
    link(drawer(page), "total BIGINT").click()
    expect(page.locator(".node.column")).to_have_count(3)
    expect(page.locator(".node.origin")).to_have_attribute("aria-label", f"Source in_{shop.schema}.sales.amount")

    link(page, f"Column {shop.schema}.staged.amount").click()
    expect(drawer(page).get_by_role("heading", level=2)).to_have_text("staged")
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


def test_rows_and_samples_are_shown_as_the_lake_has_them(page, mill):
    row = """select 24.00 as "2025", 80 / 0 as "2024", 'a ' as text, null as nothing"""
    mill.write({"odd.sql": row, "tests/none_odd.sql": "{{ config(severity='warn') }} from {{ ref('odd') }}"})
    mill.build()

    def shows_the_row(scope):
        expect(scope.locator(".rows th")).to_have_text(["2025", "2024", "text", "nothing"])
        assert scope.locator(".rows td").all_text_contents() == ["24.00", "inf", "'a '", "null"]

    page.goto(f"projects/{mill.name}?model=odd")
    shows_the_row(panel(page, "Rows"))
    shows_the_row(panel(page, "Tests"))

    # Earlier releases stored samples that are no JSON.
    events = f"**/runs/{mill.last_run['id']}/events?*"
    page.route(events, lambda route: route.fulfill(body=route.fetch().text().replace(r"\"inf\"", "Infinity")))
    page.goto(f"runs/{mill.last_run['id']}")
    expect(page.locator(".trouble").get_by_role("cell", name="Infinity")).to_be_visible()

    page.route(events, lambda route: route.fulfill(body=route.fetch().text().replace('"notes":[],', "")))
    page.add_init_script("reportError = () => {}")
    page.goto(f"runs/{mill.last_run['id']}?model=odd")
    expect(drawer(page)).to_contain_text("This could not be drawn")
    expect(panel(page, "SQL")).to_contain_text("80 / 0")


def test_an_open_page_follows_applies_and_builds_and_says_what_is_not_built(page, mill, api):
    def apply(sql):
        mill.write({"a.sql": TABLE + sql})
        mill.cli("apply")

    apply("select n from read_csv('late.csv')")
    page.goto(f"projects/{mill.name}?model=a")
    expect(panel(page, "Rows")).to_contain_text("Not built yet")
    mill.build(exit=1)
    apply("select 2 as n")
    look_again(page)
    expect(page.locator(".heading")).to_contain_text("version 2")
    expect(card(page, "a")).to_contain_text("Not built")

    mill.write({"late.csv": "n\n1\n"})
    retry = api.post(f"/runs/{mill.last_run['id']}/retry").json()["run"]["id"]
    api.get(f"/runs/{retry}/events")
    look_again(page)
    expect(drawer(page).get_by_role("cell")).to_have_text("1")
    expect(card(page, "a")).to_contain_text("Out of date")
    mill.build()
    look_again(page)
    expect(drawer(page).get_by_role("cell")).to_have_text("2")
    expect(card(page, "a")).to_contain_text("Built")

    page.route("**/*follow_renames*", lambda route: route.abort())
    look_again(page)
    expect(page.get_by_text("The connection is lost")).to_be_visible()
    apply("select 3 as n")
    button(page, "Run").click()
    expect(page.get_by_role("alert")).to_contain_text("Version 3 has just been applied")
    assert mill.query(f"from {mill.schema}.a") == [(2,)]


def test_each_test_has_its_latest_verdict_under_the_model_that_declares_it(page, mill):
    def load(text, *options):
        mill.write({"ids.csv": text})
        mill.cli("load", "ids.csv", "--table", f"in_{mill.schema}.ids", *options)

    load("id\n1\n")
    tests = """{id: [unique, {relationships: {to: "ref('child')", field: id}}]}"""
    mill.write(
        {
            "parent.sql": f"-- @model: {{tests: {tests}}}\nfrom in_{mill.schema}.ids",
            "child.sql": "select id from {{ ref('parent') }}",
            "units.yml": "unit_tests:\n- {name: copies, model: child, expect: {rows: [{id: 5}]},\n"
            """   given: [{input: "ref('parent')", rows: [{id: 5}]}]}""",
        }
    )
    mill.build()
    assert mill.build()["parent"]["state"] == "unchanged"
    page.goto(f"projects/{mill.name}?model=child")
    expect(panel(page, "Tests").locator(".test")).to_have_text([re.compile("Passedcopiesunit test")])
    card(page, "parent").click()
    expect(panel(page, "Contract")).to_contain_text("relationships_parent_id")
    shown = panel(page, "Tests").locator(".test")
    expect(shown).to_contain_text(["Passedunique_parent_id", "Passedrelationships_parent_id"])
    expect(shown.locator("time")).to_have_count(2)

    load("id\n1\n1\n", "--replace")
    mill.cli("test", exit=1)
    look_again(page)
    expect(shown.first).to_contain_text("Failedunique_parent_id")
    expect(card(page, "parent").locator(".tests.failed")).to_have_text("1/2")


def test_columns_are_those_of_the_lake_and_every_table_is_found(page, mill):
    duckdb.connect(mill.dir / "crm.duckdb").execute(f"create table leads_{mill.name} as select 1 as id").close()
    mill.write({"ids.csv": "id\n1\n", "words.csv": "id\none\n"})
    mill.cli("load", "ids.csv", "--table", f"in_{mill.schema}.ids")
    described = f"-- @model: {{description: Größe of {mill.name}, columns: {{id: {{description: Net Takings}}}}}}\n"
    mill.write(
        {
            "lakemill.yml": f"name: {mill.name}\ndefault_schema: {mill.schema}\nattach: [{{path: crm.duckdb}}]",
            "leads.sql": TABLE + f"from crm.leads_{mill.name}",
            "star.sql": described + f"select * from in_{mill.schema}.ids",
            "wide.sql": TABLE + "pivot (select 1 as k, unnest(['x', 'y']) as c) on c using count(*) group by k",
            "pair.py": "# @model:\n#   outputs: [head, second_half]\ndef model(ctx, session):\n"
            "    return {'head': session.sql('select 1 as a'), 'second_half': session.sql('select true as b')}",
        }
    )
    mill.build()
    mill.cli("load", "words.csv", "--table", f"in_{mill.schema}.ids", "--replace")
    page.goto(f"projects/{mill.name}?panel=columns")
    for typed, columns in [
        ("wide", ["kINTEGER", "xBIGINT", "yBIGINT"]),
        ("star", ["idVARCHARNet Takings"]),
        ("second_h", ["aINTEGER", "bBOOLEAN"]),
    ]:
        page.get_by_label("Find a model").fill(typed)
        page.keyboard.press("Enter")
        expect(drawer(page).get_by_role("listitem")).to_have_text(columns)

    link(page, "Projects").click()
    page.get_by_label("Source table or file").fill(f"crm.leads_{mill.name}")
    expect(page.locator("tbody tr")).to_have_text([re.compile(f"crm.leads_{mill.name}")])
    link(page, "Search").click()
    page.get_by_role("searchbox").fill(f"größe takings {mill.name}")
    expect(page.get_by_role("listitem")).to_have_text([re.compile("^star.*Net Takings$")])
    link(page, "id").click()
    expect(link(page, f"Source in_{mill.schema}.ids.id")).to_be_visible()


def test_a_large_graph_opens_by_folder_and_every_view_of_it_can_be_read(page, mill):
    def readable(cards):
        """Those whose whole card is on the canvas, with a name at least 8 pixels high."""
        return cards.evaluate_all("""cards => cards.filter(card => {
            const [box, canvas] = [card, card.closest(".canvas")].map(each => each.getBoundingClientRect());
            const name = card.querySelector("b"), size = parseFloat(getComputedStyle(name).fontSize);
            return name.offsetWidth && size * box.width / card.offsetWidth >= 8 && box.left >= canvas.left
                && box.right <= canvas.right && box.top >= canvas.top && box.bottom <= canvas.bottom;
        }).length""")

    def edges():
        return page.locator(".edges:not(.strong)").get_attribute("d").count("M")

    mill.write({"hub/hub.sql": "select 1 as n", "hub/back.sql": "from {{ ref('kid0') }}"})
    mill.write({f"kids/kid{n}.sql": "from {{ ref('hub') }}" for n in range(39)})
    mill.write({f"chain/link{n}.sql": f"from {{{{ ref('{f'link{n - 1}' if n else 'kid1'}') }}}}" for n in range(26)})
    mill.cli("apply")
    page.goto(f"projects/{mill.name}")
    expect(page.locator(".node b")).to_have_text(["hub", "kids", "chain"])
    assert edges() == 3
    link(page, "Open the folder chain, 26 models").click()
    expect(page.locator(".node:not(.folder)")).to_have_count(26)
    assert readable(page.locator(".node:not(.folder)")) == 26
    link(page, "Close the folder chain").click()
    button(page, "Folders").click()
    button(page, "Fit").click()
    expect(page.locator(".node")).to_have_count(67)
    assert (readable(page.locator(".node")), edges()) == (67, 66)

    page.goto(f"projects/{mill.name}?model=hub")
    expect(page.locator(".node")).to_have_count(40)
    assert readable(page.locator(".node")) == 40
    card(page, "kid7").click()
    expect(drawer(page).get_by_role("heading", level=2)).to_have_text("kid7")
    link(drawer(page), "Close").click()
    expect(page.locator(".canvas")).to_be_focused()
    expect(page.locator(".node")).to_have_count(40)
    page.get_by_label("Reach of the focus").select_option("all")
    expect(page.locator(".node")).to_have_count(67)
    assert edges() == 66


def test_an_address_that_cannot_be_used_gets_a_plain_message(page, shop):
    for address, message in [
        (f"projects/{shop.name}?model=nothing", "There is no model “nothing”"),
        (f"runs/{shop.last_run['id']}?model=nothing", "This run has no step “nothing”"),
        ("projects/100%", "No project '100%'"),
        (f"projects/{shop.name}?version=two", "Version takes a whole number, not 'two'"),
        ("runs?status=fine", "State is one of queued, running, succeeded, failed, cancelled, and not 'fine'"),
    ]:
        page.goto(address)
        expect(page.get_by_role("main")).to_contain_text(message)
    link(page, "Clear the filters").click()
    expect(page.get_by_role("table")).to_be_visible()


def test_narrow_screens_hide_nothing_and_a_pinch_zooms(page, shop):
    page.set_viewport_size({"width": 960, "height": 700})
    page.goto(f"projects/{shop.name}?model=staged&focus=staged")
    menu = page.get_by_label("Reach of the focus").bounding_box()
    assert menu["x"] + menu["width"] <= drawer(page).bounding_box()["x"]

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"runs/{shop.last_run['id']}/log")
    assert page.locator(".log > div > :last-child").first.bounding_box()["width"] > 300
    link(page, "Graph").click()
    before = card(page, "staged").bounding_box()["width"]
    screen = page.context.new_cdp_session(page)
    for kind, apart in [("touchStart", 40), ("touchMove", 60), ("touchMove", 80)]:
        fingers = [{"id": number, "x": 195 + sign * apart, "y": 600} for number, sign in enumerate((-1, 1))]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.wait_for_function(
        "([node, width]) => node.getBoundingClientRect().width > 1.9 * width",
        arg=[card(page, "staged").element_handle(), before],
    )


def test_snapshots_exports_refreshes_profiles_batches_schedules_and_environments_are_shown(page, mill):
    def model(settings, sql="from {{ ref('days') }}"):
        return f"-- @model: {{{settings}}}\n{sql}"

    schedules = "schedules: [{name: yearly, cron: 0 6 1 6 *, select: +days}]"
    mill.write(
        {
            "lakemill.yml": f"name: {mill.name}\ndefault_schema: {mill.schema}\n{schedules}",
            "days.sql": model(
                "materialized: incremental, unique_key: id, watermark: day",
                "select i as id, date '2026-03-01' + i::int as day from range(3) as numbers(i)",
            ),
            "history.sql": model("materialized: snapshot, unique_key: id, strategy: check, check_cols: [day]"),
            "sent.sql": model("materialized: table, export: out/sent.csv"),
            "whole.sql": model("materialized: table, refresh_mode: full"),
            "slow.sql": model("materialized: table", "select count(sleep_ms(300 + i)) as n from range(1) as once(i)"),
        }
    )
    mill.build()
    page.goto(f"runs/{mill.last_run['id']}?model=slow&panel=sql")
    expect(page.locator(".profile")).to_contain_text(re.compile("of CPU.*AGGREGATE"))
    page.goto(f"projects/{mill.name}?model=sent")
    expect(drawer(page)).to_contain_text(re.compile("Written .*out/sent.csv · 3 rows.*Can refresh.*Exports to"))
    card(page, "history").click()
    expect(drawer(page)).to_contain_text("Comparesday")
    link(page, "Refresh").click()
    expect(page.get_by_role("row", name="whole")).to_contain_text(re.compile("Rebuilds.*refresh_mode"))
    link(page, "Schedule").click()
    expect(page.get_by_role("row", name="yearly")).to_contain_text("+days")

    days = ("--start", "2026-03-01", "--end", "2026-03-04", "--batch-size", "day")
    backfill = mill.json("backfill", mill.name, "--select", "days", *days)["run"]["id"]
    link(page, "Runs").last.click()
    link(page, backfill).click()
    expect(page.locator(".heading")).to_contain_text("Backfill · 2026-03-01 to 2026-03-04 UTC")
    expect(page.get_by_role("row", name="days")).to_contain_text("3 of 3 batches")

    mill.write({"new.sql": model("materialized: table")})
    mill.build("--env", "trial", "--sample", "2026-03-02..2026-03-03")
    page.goto(f"projects/{mill.name}/environments")
    expect(page.get_by_role("region", name="trial")).to_contain_text(re.compile("1 table.*Sampled.*2026-03-02"))
    button(page, "Drop").click()
    button(page, "Drop its tables").click()
    expect(run_state(page)).to_have_text("Succeeded")
    assert mill.json("env", "list", mill.name)["environments"] == []
