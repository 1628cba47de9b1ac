import pytest

from tests.gateway.gateway import UI_TOKEN, client, running_gateway


@pytest.fixture(scope="module")
def gateway(stack):
    """The address of a gateway as `lakemill ui` starts it, but with a size limit that a test can reach."""
    with running_gateway(CATALOG=stack.server, UI_TOKEN=UI_TOKEN, MAX_REQUEST_SIZE="1MiB") as address:
        yield address


@pytest.fixture(scope="module")
def api(gateway):
    with client(gateway) as api:
        yield api
