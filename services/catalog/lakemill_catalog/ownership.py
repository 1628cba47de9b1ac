"""Tells a load which tables belong to projects. Only the runner can see whether they have been replaced since."""

from lakemill.v1.lake_pb2 import Ownership
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_catalog.database import Connection


async def of_tables(connection: Connection, key_start: str, snapshot: int) -> Ownership:
    """Covers the tables whose keys start with `key_start`. `snapshot` must have been read before this call."""
    # The slots are read first, so that one which settles in between has its records read.
    unsettled = await connection.fetch("select id, coalesce(synced_snapshot, 0) from slots where unsettled")
    ownership = Ownership(snapshot=snapshot, unsettled_slots={row[0]: row[1] for row in unsettled})
    for slug, stored in await connection.fetch(
        """
        select slug, record from projects join slots on project_id = projects.id join build_records on slot = slots.id
        where write_snapshot > 0 and key ^@ $1
        """,
        key_start,
    ):
        record = BuildRecord.FromString(stored)
        ownership.tables.add(
            table=record.target,
            project=slug,
            materialization=record.materialization,
            write_snapshot=record.write_snapshot,
        )
    return ownership
