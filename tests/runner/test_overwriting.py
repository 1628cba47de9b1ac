"""`insert_overwrite` with a watermark does its query's work once."""

import pytest

from lakemill.v1.runs_pb2 import GetRunRequest
from lakemill.v1.runs_pb2_grpc import RunServiceStub


@pytest.mark.parametrize(
    ("watermark", "query"),
    [
        ("seen", "select *, sum(id) over (order by id) as total from {s}.raw"),
        ("seen", "select day, max(seen) as seen, count(*) as total from {s}.raw group by all"),
        ("day", "select * from {s}.raw"),
    ],
)
def test_the_query_runs_once(mill, watermark, query):
    lake, s = mill.lake(), mill.schema
    lake.execute(
        f"create schema {s}; create table {s}.raw as select id, date '2026-03-01' + (id // 3)::int as day, "
        "timestamptz '2026-03-01' + to_hours(id) as seen from range(9) t(id)"
    )
    settings = f"incremental_strategy: insert_overwrite, partition_key: day, watermark: {watermark}"
    mill.write({"m.sql": f"-- @model: {{materialized: incremental, {settings}}}\n{query.format(s=s)}"})
    mill.build()
    lake.execute(f"insert into {s}.raw values (9, '2026-03-03', '2026-03-09'), (10, '2026-03-04', '2026-03-09')")
    assert mill.build()["m"]["rows"] < 9
    assert sorted(lake.sql(f"from {s}.m").fetchall()) == sorted(lake.sql(query.format(s=s)).fetchall())
    [step] = (
        RunServiceStub(mill.channel()).GetRun(GetRunRequest(run_id=mill.last_run["id"], include_sql=True)).run.steps
    )
    assert sum(f"{s}.raw" in statement.sql.replace('"', "") for statement in step.statements) == 1
