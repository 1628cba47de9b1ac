"""`lakemill ui`: the gateway's life, and its token."""

import socket

import httpx
import psutil
import pytest


def test_the_printed_address_opens_the_page_and_nothing_is_left_afterwards(mill):
    ui = mill.process("ui", "--no-browser", "--port", 0)
    url = httpx.URL(ui.stdout.readline().strip())
    [gateway] = psutil.Process(ui.pid).children()
    with httpx.Client(follow_redirects=True, trust_env=False) as browser:
        assert browser.get(url.copy_with(path="/api/v1/transformations/projects", query=None)).status_code == 401
        assert browser.get(url).headers["content-type"].startswith("text/html")
    assert url.host == "127.0.0.1"
    ui.terminate()
    assert ui.wait(30) == 0
    with pytest.raises(psutil.NoSuchProcess):
        gateway.status()


def test_a_port_that_is_taken_is_refused(mill):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "taken" in mill.cli("ui", "--no-browser", "--port", taken.getsockname()[1], exit=2).stderr
