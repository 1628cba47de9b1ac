"""A slot is one project in one environment, with the record of what it has built."""

import re
import secrets
from collections.abc import Callable, Iterable, Sequence

from lakemill.errors import LakemillError, Reason
from lakemill.kinds import Kind, materialized_as
from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import Manifest
from lakemill.v1.step_pb2 import Materialization, TableName
from lakemill.v1.workers_pb2 import BuildRecord, Commit, Verified
from lakemill_catalog import projects, promotable, versions
from lakemill_catalog.access import caller
from lakemill_catalog.database import Connection, Row
from lakemill_catalog.versions import keys


def environment_name(name: str) -> str:
    if name and (not re.fullmatch(r"[A-Za-z0-9][\w-]{0,62}", name, re.ASCII) or name.lower() in ("prod", "production")):
        raise LakemillError(
            Reason.INVALID_ARGUMENT,
            f"{name!r} cannot name an environment: use up to 63 letters, digits, - and _. For production, name none",
        )
    return name.lower()


async def find(connection: Connection, project_id: str, environment: str = "") -> Row | None:
    return await connection.fetchrow(
        "select * from slots where (project_id, environment) = ($1, $2)", project_id, environment
    )


async def require_environment(connection: Connection, project: Row, environment: str) -> None:
    if not environment or not await find(connection, project["id"], environment):
        raise LakemillError(
            Reason.NOT_FOUND,
            f"{project['slug']} has no environment {environment!r}: `lakemill env list` shows those that there are",
        )


async def refuse_to_orphan_environments(connection: Connection, project: Row) -> None:
    """Once the project is gone, nothing could list or drop their schemas."""
    if rows := await connection.fetch(
        """
        select environment from slots where project_id = $1 and environment <> ''
        and (unsettled or exists (select from build_records where slot = slots.id and write_snapshot > 0)) order by 1
        """,
        project["id"],
    ):
        commands = ", ".join(f"`lakemill env drop {project['slug']} {row['environment']}`" for row in rows)
        raise LakemillError(Reason.BUSY, f"{project['slug']} still has environments. Drop them first: {commands}")


async def ensure(connection: Connection, project: Row, environment: str = "") -> Row:
    """Locks the slot until the transaction ends. Using an environment puts off its expiry."""
    prefix = f"{project['slug']}__{environment}__".replace("-", "_") if environment else ""
    if prefix and not await find(connection, project["id"], environment):
        await _refuse_taken_prefix(connection, project, environment, prefix)
    slot = await connection.fetchrow(
        """
        insert into slots (id, project_id, environment, schema_prefix) values ($1, $2, $3, $4)
        on conflict (project_id, environment) do update set update_time = now() returning *
        """,
        *(secrets.token_hex(8), project["id"], environment, prefix),
    )
    assert slot
    return slot


async def _refuse_taken_prefix(connection: Connection, project: Row, environment: str, prefix: str) -> None:
    query = "select * from slots where schema_prefix = $1 and (project_id, environment) <> ($2, $3)"
    if other := await connection.fetchrow(query, prefix, project["id"], environment):
        holder = repr(other["environment"]) if other["project_id"] == project["id"] else "one of another project"
        raise LakemillError(
            Reason.ALREADY_EXISTS,
            f"the environment {environment!r} would share its schemas ({prefix}*) with {holder}: choose another name",
        )


async def may_grow(connection: Connection, slot: Row) -> bool:
    """Whether it may have, or soon get, tables that its records do not show."""
    query = "select true from runs where slot = $1 and state in ('queued', 'running') limit 1"
    return bool(slot["unsettled"] or await connection.fetchval(query, slot["id"]))


async def records(
    connection: Connection, project_id: str, environment: str = "", only: Callable[[Kind], bool] | None = None
) -> list[BuildRecord]:
    rows = await connection.fetch(
        """
        select record, read_snapshot from build_records
        where slot = (select id from slots where (project_id, environment) = ($1, $2))
        and ($3::smallint[] is null or materialization = any($3))
        """,
        *(project_id, environment, only and [each for each in Materialization.values() if only(materialized_as(each))]),
    )
    found = [BuildRecord.FromString(row[0]) for row in rows]
    for record, row in zip(found, rows, strict=True):
        record.read_snapshot = row[1]
    return found


async def owned(
    connection: Connection, project_id: str, environment: str, besides: Iterable[Table] = ()
) -> list[TableName]:
    return [record.target for record in await owned_records(connection, project_id, environment, besides)]


async def owned_records(
    connection: Connection, project_id: str, environment: str, besides: Iterable[Table] = ()
) -> list[BuildRecord]:
    rows = await connection.fetch(
        """
        select record from build_records where slot = (select id from slots where (project_id, environment) = ($1, $2))
        and write_snapshot > 0 and key not in (select unnest($3::text[])) order by key
        """,
        *(project_id, environment, keys(besides)),
    )
    return [BuildRecord.FromString(row["record"]) for row in rows]


async def allow_adoption(connection: Connection, project: Row, manifest: Manifest, snapshot: int) -> None:
    await refuse_others_tables(connection, keys(versions.outputs(manifest)))
    slot = await ensure(connection, project)
    names = [*(model.name for model in manifest.models), *(step.model for step in manifest.run_hooks)]
    await connection.execute(
        "update slots set adopt = $2, adopt_snapshot = $3 where id = $1", slot["id"], names, snapshot
    )


async def refuse_others_tables(connection: Connection, key_starts: list[str]) -> None:
    """A project that is not shared with the caller keeps its tables."""
    if (identity := caller().sees_projects_as) and (
        key := await connection.fetchval(
            f"""
            select key from projects join slots on project_id = projects.id join build_records on slot = slots.id
            where not {projects.VISIBLE} and write_snapshot > 0 and key ^@ any($2) limit 1
            """,
            *(identity, key_starts),
        )
    ):
        raise LakemillError(Reason.PERMISSION_DENIED, f"{key} belongs to a project that is not shared with you")


async def apply_commit(connection: Connection, commit: Commit) -> bool:
    """False if it was applied before."""
    if not await connection.fetchval(
        "insert into commits values ($1, $2, $3, $4) on conflict do nothing returning true",
        *(commit.slot, commit.snapshot, commit.run_id, commit.SerializeToString()),
    ):
        return False
    await save_records(connection, commit.slot, commit.records)
    await promotable.save(connection, commit)
    await connection.execute(
        "delete from build_records where slot = $1 and key = any($2)", commit.slot, keys(map(Table.of, commit.dropped))
    )
    return True


async def save_records(connection: Connection, slot: str, saved: Sequence[BuildRecord]) -> None:
    if not saved:
        return
    await connection.execute(
        """
        with new (key, materialization, write_snapshot, read_snapshot, record) as (
            select * from unnest($2::text[], $3::smallint[], $4::bigint[], $5::bigint[], $6::bytea[])
        ), adopted as (
            delete from build_records old using new
            where old.key = new.key and old.slot <> $1 and old.write_snapshot between 1 and new.write_snapshot
        )
        insert into build_records select $1, * from new
        on conflict (slot, key) do update set (materialization, write_snapshot, read_snapshot, record)
            = (excluded.materialization, excluded.write_snapshot, excluded.read_snapshot, excluded.record)
        """,
        slot,
        keys(Table.of(record.target) for record in saved),
        [record.materialization for record in saved],
        [record.write_snapshot for record in saved],
        [record.read_snapshot for record in saved],
        [record.SerializeToString() for record in saved],
    )


async def save_verified(connection: Connection, slot: str, verified: Verified) -> None:
    await connection.execute(
        "update build_records set read_snapshot = $2 where slot = $1 and key = any($3) and read_snapshot < $2",
        *(slot, verified.snapshot, keys(map(Table.of, verified.targets))),
    )


async def use_up_adoption(connection: Connection, slot: str, run_position: int) -> None:
    """An --adopt covers each table until its model has next succeeded, and is no standing permission."""
    await connection.execute(
        """
        update slots set adopt = array(
            select unnest(adopt) except
            select model from run_steps where run_position = $2 and state in ('built', 'unchanged')
        )
        where id = $1 and adopt <> '{}'
        """,
        *(slot, run_position),
    )
