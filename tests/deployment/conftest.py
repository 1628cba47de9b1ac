import pytest

from tests.deployment.rig.collector import running_collector
from tests.deployment.rig.network import http_server
from tests.deployment.rig.services import deployed
from tests.deployment.rig.site import running_site


@pytest.fixture(scope="session")
def site():
    with running_site() as site:
        yield site


@pytest.fixture(scope="session")
def collector():
    with running_collector() as collector:
        yield collector


@pytest.fixture(scope="session")
def allowed_folder(site):
    return site.new_folder("allowed")


@pytest.fixture(scope="session")
def file_server():
    """Serves one CSV file at every path. Models may read under /open/, and /one.csv."""
    with http_server(lambda *_: (200, b"word\nserved\n")) as server:
        yield server


@pytest.fixture(scope="session")
def deployment(site, collector, allowed_folder, file_server):
    """One of each service, with low limits. Tests share it, and each has projects and tokens of its own."""
    listed = (allowed_folder, allowed_folder / "crm.duckdb", f"{file_server.url}/open/", f"{file_server.url}/one.csv")
    with deployed(
        site,
        LAKEMILL_ALLOWED_LOCATIONS=",".join(map(str, listed)),
        LAKEMILL_KNOWN_PROFILES="unserved",
        LAKEMILL_LOAD_SIZE="1MB",
        LAKEMILL_MAX_QUEUED_RUNS="3",
        LAKEMILL_QUERY_ROWS="1000",
        LAKEMILL_QUERY_TIMEOUT="5s",
        OTEL_BSP_SCHEDULE_DELAY="200",
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=collector.url,
    ) as deployment:
        yield deployment


@pytest.fixture
def admin(deployment):
    return deployment.mill()
