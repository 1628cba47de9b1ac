"""The rules on columns that the planner and the runner share."""

import duckdb
import pytest

from lakemill.v1.step_pb2 import Column, Incremental, Output
from lakemill_common.column_rules import ColumnChange, contract_breaches, missing_key_columns

TABLE = [("id", "INTEGER"), ("Gone", "DATE"), ("n", "INTEGER")]
MODEL = [("ID", "INTEGER"), ("n", "BIGINT"), ("new", "DATE")]


@pytest.mark.parametrize(
    ("policy", "keep_history", "refused", "rebuilds"),
    [
        ("FAIL", False, ["n", "Gone", "new"], False),
        ("APPEND_NEW_COLUMNS", False, ["n"], False),
        ("SYNC_ALL_COLUMNS", False, [], False),
        ("REBUILD", False, [], True),
        ("REBUILD", True, ["n", "Gone", "new"], False),
    ],
)
def test_on_schema_change_decides_which_changes_are_refused(policy, keep_history, refused, rebuilds):
    config = Incremental(on_schema_change=f"SCHEMA_CHANGE_{policy}", keep_history=keep_history)
    change, none = ColumnChange.between(TABLE, MODEL), ColumnChange.between(TABLE, TABLE)
    assert (change.refused(config), change.calls_for_rebuild(config)) == (refused, rebuilds)
    assert (none.refused(config), none.calls_for_rebuild(config)) == ([], False)


def test_a_contract_compares_types_as_they_are_stored():
    promised = {"id": "DATE", "N": "HUGEINT", "absent": "DATE"}
    output = Output(columns=[Column(name=name, type=kind) for name, kind in promised.items()])
    breaches = [("id", "DATE", "INTEGER"), ("absent", "DATE", None), ("new", None, "DATE")]
    assert contract_breaches(output, MODEL, duckdb.sqltype) == breaches


def test_each_column_that_a_setting_names_must_be_in_the_model():
    config = Incremental(unique_key=["ID", "shop"], watermark="at")
    assert missing_key_columns(config, ["id"]) == [("unique_key", "shop"), ("watermark", "at")]
