"""The system's Chromium, and the ways in which tests find things on the page."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

_OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@contextlib.contextmanager
def running_browser():
    expect.set_options(timeout=30_000)
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*_OFFLINE.split(), "--disable-sync"])


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def drawer(page):
    return page.get_by_role("complementary")


def panel(page, name):
    """Opens one of the drawer's panels, and returns it."""
    tab = link(drawer(page).get_by_role("navigation"), name)
    tab.click()
    expect(tab).to_have_attribute("aria-current", "true")
    return page.locator(".drawer-body")


def card(page, name):
    return page.locator(f'.node[title="{name}"]')


def run_state(page):
    return page.locator(".heading").get_by_role("status")


def look_again(page):
    """Spares a test the wait for the next poll. The page must have been opened after `page.clock.install()`."""
    page.clock.fast_forward(3000)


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
