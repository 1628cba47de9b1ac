import pytest

from tests.dbt import real_dbt


@pytest.fixture(scope="session")
def dbt():
    return real_dbt.program("dbt")
