import contextlib

import pytest
from playwright.sync_api import expect

from tests.gateway.browser import build_shop, button, running_browser
from tests.gateway.gateway import UI_TOKEN, client, running_gateway
from tests.support.mill import Mill


@pytest.fixture(scope="module")
def gateway(stack):
    """The address of a gateway as `lakemill ui` starts it, but with a size limit that a test can reach."""
    with running_gateway(CATALOG=stack.server, UI_TOKEN=UI_TOKEN, MAX_REQUEST_SIZE="1MiB") as address:
        yield address


@pytest.fixture(scope="module")
def api(gateway):
    with client(gateway) as api:
        yield api


@pytest.fixture(scope="module")
def browser():
    with running_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def signed_in(browser, gateway):
    with browser.new_context(base_url=f"{gateway}/transformations/") as context:
        with context.new_page() as page:
            page.goto(f"/transformations?token={UI_TOKEN}")
            expect(button(page, "Sign out")).to_be_visible()
        context.clock.install()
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
