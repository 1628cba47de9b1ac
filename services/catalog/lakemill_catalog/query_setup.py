"""Finds the extensions and settings that an ad hoc query runs with: those that its tables were built with."""

from collections.abc import Iterable, Sequence

from lakemill.errors import LakemillError, Reason
from lakemill.kinds import materialized_as
from lakemill.tables import Table
from lakemill.v1.hooks_pb2 import Setup
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_catalog import versions, views
from lakemill_catalog.database import Connection


async def of(connection: Connection, tables: Sequence[Table], called: Iterable[str]) -> Setup:
    """A view's rows depend on the settings, so those of views win. Tables lend theirs only if they all agree."""
    named = await _records(connection, tables)
    named_views = _views(named)
    setup = Setup(extensions=await _extensions(connection, named, called))
    deciding = named_views or named
    other = next((each for each in deciding if each.setup.settings != deciding[0].setup.settings), None)
    if other and named_views:
        raise LakemillError(
            Reason.BAD_QUERY,
            f"the views {Table.of(deciding[0].target)} and {Table.of(other.target)} were built with different "
            "`settings`, and a query can have only one set: read them apart, or store one with `materialized: table`",
        )
    if deciding and not other:
        setup.settings.update(deciding[0].setup.settings)
    return setup


async def extensions(connection: Connection, tables: Sequence[Table], own: Iterable[str]) -> list[str]:
    """Returns `own`, with the extensions that the views among these tables need."""
    return await _extensions(connection, await _records(connection, tables), own)


async def _records(connection: Connection, tables: Sequence[Table]) -> list[BuildRecord]:
    query = "select record from build_records where key = any($1) and write_snapshot > 0 order by key"
    return [BuildRecord.FromString(row[0]) for row in await connection.fetch(query, versions.keys(tables))]


def _views(records: list[BuildRecord]) -> list[BuildRecord]:
    return [record for record in records if materialized_as(record.materialization).is_view]


async def _extensions(connection: Connection, named: list[BuildRecord], own: Iterable[str]) -> list[str]:
    behind = await views.behind(connection, (Table.of(record.target) for record in _views(named)))
    needed = (name for record in (*named, *(view.record for view in behind)) for name in record.setup.extensions)
    return sorted({*own, *needed})
