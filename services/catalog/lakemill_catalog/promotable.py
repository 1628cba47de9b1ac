"""Keeps the records of the tables that production may copy from an environment.

They outlast their environment, since the lake keeps a dropped table for as long as it keeps its history.
"""

from collections.abc import Sequence

from lakemill.tables import Table
from lakemill.v1.workers_pb2 import Assignment, BuildRecord, Commit
from lakemill_catalog.database import Connection
from lakemill_catalog.versions import keys

# Many environments may have built one model, each from other parents. The newest are the likeliest to fit.
_FOR_EACH_TABLE = 5


async def save(connection: Connection, commit: Commit) -> None:
    if not (records := [record for record in commit.records if record.provenance.step_hash]):
        return
    await connection.execute(
        """
        insert into promotable_tables (project_id, environment, key, step_hash, record)
        select project_id, environment, new.* from slots, unnest($2::text[], $3::text[], $4::bytea[]) new where id = $1
        on conflict (project_id, environment, key) do update
            set (step_hash, record, create_time) = (excluded.step_hash, excluded.record, now())
        """,
        commit.slot,
        keys(Table.of(record.provenance.production_target) for record in records),
        [record.provenance.step_hash for record in records],
        [record.SerializeToString() for record in records],
    )


async def for_build(connection: Connection, project_id: str, assignment: Assignment) -> Sequence[BuildRecord]:
    """Returns those that have the SQL of one of the run's steps, newest first, unless production has built it since."""
    if not await connection.fetchval("select true from promotable_tables where project_id = $1 limit 1", project_id):
        return []
    rows = await connection.fetch(
        f"""
        select record from (
            select record, row_number() over (partition by key order by create_time desc) as age
            from promotable_tables where project_id = $1 and step_hash = any($2)
        ) found where age <= {_FOR_EACH_TABLE} order by age
        """,
        *(project_id, [step.hash for step in assignment.snapshot.steps]),
    )
    written = {record.hash: record.write_snapshot for record in assignment.records} if rows else {}
    records = (BuildRecord.FromString(row[0]) for row in rows)
    return [each for each in records if each.commit_snapshot > written.get(each.provenance.step_hash, 0)]
