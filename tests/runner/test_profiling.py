"""What a session keeps of DuckDB's profiler."""

import duckdb

from lakemill.v1.runs_pb2 import Statement
from lakemill_runner.session import profiling


def test_spill_is_told_only_of_the_statement_that_spilled(tmp_path, monkeypatch):
    monkeypatch.setattr(profiling, "SLOW_SECONDS", 0)
    connection = duckdb.connect(config={"threads": 1, "memory_limit": "30MB", "temp_directory": str(tmp_path)})
    profiler = profiling.Profiler(connection, tmp_path)
    profiler.switch(True)

    def profile(sql):
        with profiler.watching(statement := Statement(), duckdb.DuckDBPyConnection.fetchall) as fetch:
            fetch(connection.execute(sql))
        return statement.profile

    sorting = profile("select max(n) from (select row_number() over (order by hash(range)) as n from range(1500000))")
    assert sorting.spill_bytes > 2**20
    assert {each.name: (each.input_rows, each.rows) for each in sorting.operators}["UNGROUPED_AGGREGATE"] == (
        1500000,
        1,
    )
    assert profile("select sum(range) from range(10)").spill_bytes == 0
