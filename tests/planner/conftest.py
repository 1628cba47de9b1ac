import pytest

from lakemill_common.lake_settings import LakeSettings
from lakemill_planner.planner import tune_interpreter
from tests.planner.harness import Harness


@pytest.fixture(scope="session")
def harness(postgres, tmp_path_factory):
    """Its lake has raw.orders and raw.shops."""
    tune_interpreter()
    data = tmp_path_factory.mktemp("lake")
    harness = Harness(LakeSettings(postgres.new_database(), f"{data}/", local_files=True))
    with harness.lake() as lake:
        lake.execute("""
            create schema raw;
            create table raw.orders (id bigint, shop_id integer, amount decimal(10, 2), updated_at timestamp);
            create table raw.shops (id integer, city varchar);
        """)
    return harness
