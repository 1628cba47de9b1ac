"""The web page on a shared address, over TLS, for people whose tokens allow different things."""

from playwright.sync_api import expect

from tests.deployment.rig.services import ADMIN_TOKEN
from tests.gateway.browser import button, card, link, panel, run_state, running_browser
from tests.gateway.gateway import free_port, running_gateway


def test_one_link_shows_each_person_what_their_token_allows_and_outlasts_a_restart(deployment, admin):
    admin.write(
        {
            "seeds/pay.csv": "note\nclassified\nclassified\n",
            "notes.sql": "-- @model: {tests: {note: [{unique: {severity: warn}}]}}\nfrom {{ ref('pay') }}",
            "heads.sql": "select count(*) as heads from {{ ref('pay') }}",
        }
    )
    admin.build()
    viewer, scoped = deployment.user("viewer"), deployment.user("viewer", f"{admin.schema}.heads")
    tls = deployment.site.certificate("127.0.0.1")
    settings = {"port": free_port(), "CATALOG": deployment.server, "TLS_CA": deployment.ca_file}
    settings |= {"TLS_CERT": tls / "tls.crt", "TLS_KEY": tls / "tls.key"}

    with running_browser() as browser:

        def visit(token):
            # Chromium does not know the site's own authority.
            page = browser.new_page(ignore_https_errors=True)
            page.goto(f"{address}/transformations/projects/{admin.name}?model=notes&panel=tests")
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator(".test")).to_contain_text("Warned")
            return page

        with running_gateway(**settings) as address:
            page = visit(viewer.token)
            expect(page.get_by_role("cell", name="classified")).to_be_visible()
            expect(page.get_by_role("banner")).to_contain_text("(viewer)")
            expect(page.get_by_role("button", name="Run")).to_have_count(0)
            link(page, "Schedule").click()
            expect(page.get_by_label("Build (cron)")).to_be_disabled()
            expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
            page.close()

            page = visit(scoped.token)
            assert "classified" not in page.content()
            expect(panel(page, "Columns")).to_contain_text("Your token does not cover its table")
            expect(panel(page, "Rows")).to_contain_text("does not cover")
            card(page, "heads").click()
            expect(page.get_by_role("cell")).to_have_text("2")
            expect(panel(page, "Columns")).to_contain_text("As the lake has them")
            page.close()

            page = visit(ADMIN_TOKEN)
        expect(page.get_by_text("The connection is lost")).to_be_visible()
        expect(page.locator(".test")).to_contain_text("Warned")
        with running_gateway(**settings):
            expect(page.get_by_text("The connection is lost")).to_have_count(0)
            button(page, "Run").click()
            expect(run_state(page)).to_have_text("Succeeded")
            page.close()
