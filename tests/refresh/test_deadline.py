"""A refresh that runs away is stopped, so that the table can be rebuilt."""

import duckdb
import pytest

from lakemill_runner.session.refresh.deadline import interrupted_after


def test_a_late_statement_is_stopped_and_the_next_is_left_alone():
    connection, late = duckdb.connect(), []
    with (
        pytest.raises(duckdb.InterruptException, match="it was stopped after"),
        interrupted_after(0.1, connection, lambda: late.append(True)),
    ):
        connection.execute("select sum(hash(range)) from range(1000000000000)")
    assert late == [True]
    assert connection.sql("select count(hash(range)) from range(50000000)").fetchall() == [(50_000_000,)]
