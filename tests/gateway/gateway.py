"""The gateway as a real process."""

import contextlib
import os
import socket
import subprocess
import sys

import httpx

from tests.support.waiting import wait_until

UI_TOKEN = "a-token-for-tests"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("LAKEMILL_")}
    return inherited | {f"LAKEMILL_{name}": str(value) for name, value in settings.items()}


def refusal(**settings):
    """What a gateway says as it refuses to run."""
    env = environment(**{"LISTEN": f"127.0.0.1:{free_port()}", **settings})
    done = subprocess.run([sys.executable, "-m", "lakemill_gateway"], env=env, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    return done.stderr


@contextlib.contextmanager
def running_gateway(port=None, **settings):
    """Gives its address."""
    port = port or free_port()
    env = environment(LISTEN=f"127.0.0.1:{port}", LOG_LEVEL="warning", **settings)
    with subprocess.Popen([sys.executable, "-m", "lakemill_gateway"], env=env) as process:

        def listens():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(listens)
            yield f"{'https' if 'TLS_CERT' in settings else 'http'}://127.0.0.1:{port}"
        finally:
            process.terminate()
    assert process.returncode == 0


def client(address, token=UI_TOKEN, **options):
    headers = {"authorization": f"Bearer {token}"}
    base = f"{address}/api/v1/transformations"
    return httpx.Client(base_url=base, headers=headers, timeout=60, trust_env=False, **options)
