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
