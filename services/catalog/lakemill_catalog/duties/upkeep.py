"""Keeps the catalog and the lake from growing without bound."""

from lakemill_catalog.config import CatalogSettings
from lakemill_catalog.database import Database
from lakemill_catalog.queueing import Queue

# Deleting a run deletes all its steps, so each round is kept small.
_RUNS_PER_ROUND = 200


async def forget_old_runs(database: Database, settings: CatalogSettings) -> None:
    async with database.connection() as connection:
        await connection.execute(
            f"""
            with gone as (
                delete from runs where id in (
                    select id from runs where end_time is not null and create_time < now() - $1 * interval '1s'
                    order by create_time limit {_RUNS_PER_ROUND}
                ) returning id
            )
            -- A slot that is not yet synced past a commit would find it again, and must know that it has it.
            delete from commits using slots
            where run_id in (select id from gone) and slots.id = slot and snapshot <= synced_snapshot
            """,
            settings.run_retention_seconds,
        )
        await connection.execute(
            """
            delete from snapshots where use_time < now() - interval '1 hour'
                and not exists (select from runs where definition_hash = hash);
            delete from applies where create_time < now() - interval '1 hour';
            delete from runners where seen_time < now() - interval '1 hour';
            """
        )


async def expire_environments(database: Database, queue: Queue, settings: CatalogSettings) -> None:
    async with database.connection() as connection:
        query = "delete from promotable_tables where create_time < now() - $1 * interval '1s'"
        await connection.execute(query, settings.environment_seconds)
        expired = await connection.fetch(
            """
            select * from slots where environment <> '' and update_time < now() - $1 * interval '1s'
            and not exists (select from runs where slot = slots.id and state in ('queued', 'running'))
            """,
            settings.environment_seconds,
        )
    for slot in expired:
        occasion = f"expire:{slot['id']}:{slot['update_time']}"
        await queue.drop_environment(slot["project_id"], slot["environment"], occasion, "upkeep")


async def maintain_when_due(database: Database, queue: Queue, settings: CatalogSettings) -> None:
    async with database.connection() as connection:
        await connection.execute("insert into duties values ('maintain') on conflict do nothing")
        query = "select last_time from duties where name = 'maintain' and last_time < now() - $1 * interval '1s'"
        last = await connection.fetchval(query, settings.maintain_seconds)
    if last:
        await queue.maintain(f"maintain:{last}", "upkeep")
        async with database.connection() as connection:
            await connection.execute("update duties set last_time = now() where name = 'maintain'")
