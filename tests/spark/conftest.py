"""One Spark cluster and one stack serve all these tests, which `make test-spark` runs."""

import pytest

from tests.support import spark


@pytest.fixture(scope="session")
def cluster():
    with spark.running_cluster() as running:
        # Its first query takes the longest, and a plan would not wait for ever.
        running.client.sql("select 1").collect()
        yield running


@pytest.fixture(scope="session")
def stack(cluster):
    from tests.support.stack import running_stack

    times = {"LAKEMILL_TRANSACTION_TIME": "1 hour", "LAKEMILL_RETENTION": "2 hours"}
    with running_stack(**cluster.env, **times, LAKEMILL_PLANNER_TIMEOUT="10 minutes") as running:
        yield running


@pytest.fixture
def lake(mill):
    """A writable connection, in a schema that the project knows as the source `raw`."""
    connection, schema = mill.lake(), f"raw_{mill.schema}"
    connection.execute(f"create schema {schema}; use lake.{schema}")
    tables = "[name: a, name: b, name: c, name: d]"
    mill.write({"sources.yml": f"sources:\n  - name: raw\n    schema: {schema}\n    tables: {tables}\n"})
    return connection
