"""Takes a run from a runner that has gone silent. A run is never judged by its age: a step may take hours."""

from lakemill_catalog import leases, metrics, runs
from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Database


async def hand_back_lapsed(database: Database, settings: CatalogSettings) -> None:
    async with database.transaction() as connection:
        for lapsed in await connection.fetch(
            "select id, runner from runs where state = 'running' and lease_until < now() for no key update skip locked"
        ):
            run = await runs.get(connection, lapsed["id"])
            await leases.hand_back(connection, run, f"the runner {lapsed['runner']} stopped answering", settings)
            # A frozen runner's long poll is still open, and must not claim again until the runner is heard from.
            await connection.execute("delete from runners where id = $1", lapsed["runner"])
            metrics.lost_leases.add(1, {"lakemill.profile": run["profile"]})
        await metrics.count_queue(connection, settings.known_profiles)
