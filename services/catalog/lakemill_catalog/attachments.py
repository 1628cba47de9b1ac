"""The databases outside the lake that projects' views read, which a session must attach to read those views."""

from collections.abc import Iterable

from lakemill import attachments
from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import Manifest
from lakemill.v1.step_pb2 import Attachment
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_catalog import versions, views
from lakemill_catalog.database import Connection


async def for_query(connection: Connection, tables: Iterable[Table]) -> list[Attachment]:
    records = await view_records(connection, tables)
    return attachments.distinct(each for record in records for each in record.attachments)


async def view_records(connection: Connection, tables: Iterable[Table]) -> list[BuildRecord]:
    """Returns the records of the views among these tables and behind them, if one of those reads a database."""
    found = await views.behind(connection, tables)
    for view in found:
        # A record of the first format names the database only as the reason why the view is volatile.
        if not view.record.attachments and view.record.volatility.startswith("reads the attached database"):
            [project] = await connection.fetch("select * from projects where id = $1", view.project_id)
            manifest = await versions.manifest(connection, project) if project["latest_version"] else Manifest()
            view.record.attachments.extend(manifest.attachments)
    records = [view.record for view in found]
    return records if any(record.attachments for record in records) else []
