"""Follows views across projects, as they stand in the lake: by their build records, and not by what was applied."""

from collections.abc import Iterable
from dataclasses import dataclass

from lakemill.kinds import materialized_as
from lakemill.tables import Table
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_catalog.database import Connection
from lakemill_catalog.versions import keys


@dataclass(frozen=True)
class BuiltView:
    """A view that a project has built. The `inputs` of its record are what it reads."""

    record: BuildRecord
    project_id: str
    # Empty for production.
    environment: str


async def behind(connection: Connection, tables: Iterable[Table]) -> list[BuiltView]:
    """Returns the views among these tables and all that those lead to, nearest first, whoever may see their projects.

    A view that was made outside every project has no record, so the search ends there.
    """
    return await behind_keys(connection, keys(tables))


async def behind_keys(connection: Connection, table_keys: Iterable[str]) -> list[BuiltView]:
    """Does the same for names in the form that the catalog stores."""
    found: list[BuiltView] = []
    seen, wanted = set[str](), set(table_keys)
    while wanted:
        rows = await connection.fetch(
            "select materialization, record, project_id, environment from build_records join slots on slots.id = slot "
            "where key = any($1) and write_snapshot > 0 order by key",
            list(wanted),
        )
        views = [
            BuiltView(BuildRecord.FromString(row["record"]), row["project_id"], row["environment"])
            for row in rows
            if materialized_as(row["materialization"]).is_view
        ]
        found += views
        seen |= wanted
        wanted = input_keys(views) - seen
    return found


def input_keys(views: Iterable[BuiltView]) -> set[str]:
    return set(keys(Table.of(name) for view in views for name in view.record.inputs))
