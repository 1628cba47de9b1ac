"""This module finds, creates and changes projects, and knows who may see them."""

import difflib
import posixpath
import secrets
from collections.abc import Sequence
from typing import Any

from lakemill.errors import LakemillError, Reason
from lakemill.jsonform import word
from lakemill.tables import fold, slug_of
from lakemill.v1.projects_pb2 import ListProjectsRequest, Project
from lakemill.v1.runs_pb2 import RunState
from lakemill_catalog import paging, schedules
from lakemill_catalog.access import caller
from lakemill_catalog.database import Connection, Row

MAX_NAME = 100
# This condition holds for the rows of `projects` that the caller may see. $1 is `Caller.sees_projects_as`.
VISIBLE = """($1::text is null or not projects.restricted or projects.owner = $1
    or exists (select from grants where project_id = projects.id and identity = $1))"""
SELECT = f"""
    select projects.*, {VISIBLE} as visible,
        array(select identity from grants where project_id = projects.id order by 1) as shared_with
    from projects
"""


def checked_slug(name: str) -> str:
    if not (slug := slug_of(name)) or len(name) > MAX_NAME:
        raise LakemillError(
            Reason.INVALID_ARGUMENT,
            f"{name[:MAX_NAME]!r} cannot name a project: it takes a letter or digit, and {MAX_NAME} characters at most",
        )
    return slug


async def find(connection: Connection, reference: str, *, renamed_too: bool = False) -> Row | None:
    """Finds a project by its id or slug, whether the caller may see it or not."""
    return await connection.fetchrow(
        f"{SELECT} where id = $2 or slug = $3 or ($4 and $3 = any(former_slugs)) order by slug = $3 desc limit 1",
        *(caller().sees_projects_as, reference, slug_of(reference), renamed_too),
    )


async def get(connection: Connection, reference: str, *, renamed_too: bool = False) -> Row:
    if (project := await find(connection, reference, renamed_too=renamed_too)) and project["visible"]:
        return project
    rows = await connection.fetch(f"select slug from projects where {VISIBLE}", caller().sees_projects_as)
    close = difflib.get_close_matches(slug_of(reference)[:MAX_NAME], [row["slug"] for row in rows], 1)
    hint = f"did you mean {close[0]!r}?" if close else "`lakemill list` shows those that there are"
    raise LakemillError(Reason.NOT_FOUND, f"no project {reference!r}: {hint}")


async def search(
    connection: Connection, request: ListProjectsRequest, source: str, output: str, among: list[str] | None
) -> list[Row]:
    """An empty filter lets everything through. `source` and `output` are patterns for LIKE, and `among` holds ids."""
    return await connection.fetch(
        f"""
        {SELECT} where {VISIBLE} and slug > $6
        and strpos(lower(concat_ws(' ', slug, name, display_name, description)), lower($2)) > 0
        and ($3 = '' or $3 = (
            select state from runs where project_id = projects.id and kind = 'build' and environment = ''
            order by position desc limit 1
        ))
        and ($4 = '' or id in (select project_id from project_tables where not is_output and key like $4))
        and ($5 = '' or id in (select project_id from project_tables where is_output and key like $5))
        and ($8::text[] is null or id = any($8))
        and ($9 = '' or id in (
            select project_id from project_tables where is_output and strpos(replace(key, '"', ''), $9) > 0
        ))
        order by slug limit $7
        """,
        *(caller().sees_projects_as, request.text, word(RunState, request.last_run_state), source, output),
        *(request.page_token, paging.limit(request), among, unquoted(request.output_text)),
    )


def unquoted(name: str) -> str:
    """Makes `"Raw"."Orders"` and `raw.orders` the same text, for a search."""
    return fold(name.replace('"', "").strip())


async def default_schemas(connection: Connection) -> dict[str, str]:
    """Returns the default schemas that applies have set, by current and former slug. A current slug wins."""
    rows = await connection.fetch(
        "select known, default_schema from projects, unnest(former_slugs || slug) known order by known = slug"
    )
    return {slug: schema for slug, schema in {row[0]: row[1] for row in rows}.items() if schema}


async def of_folder(connection: Connection, folder: str) -> Row | None:
    """Guesses a folder's project before its files are read: the one last applied from it, else the one of its name."""
    return await connection.fetchrow(
        f"{SELECT} where folder = nullif($2, '') or slug = $3 order by folder = $2 desc, update_time desc limit 1",
        *(caller().sees_projects_as, folder, slug_of(posixpath.basename(folder))),
    )


def require_usable(name: str, project: Row | None) -> None:
    """Refuses files whose name no project may have, or that of a project which is hidden from the caller."""
    checked_slug(name)
    if project and not project["visible"]:
        raise LakemillError(
            Reason.PERMISSION_DENIED, f"the project {name!r} is not shared with you: ask its owner, or use --name"
        )


async def create(connection: Connection, name: str, share_with: Sequence[str] = ()) -> Row | None:
    """Creates a project, or returns None if someone else has just created one of that name."""
    project_id = await connection.fetchval(
        "insert into projects (id, slug, name, owner) values ($1, $2, $3, $4) on conflict do nothing returning id",
        *(f"p{secrets.token_hex(8)}", checked_slug(name), name, caller().identity),
    )
    if not project_id:
        return None
    await share(connection, project_id, share_with, [])
    return await find(connection, project_id)


async def update(connection: Connection, project: Row, columns: dict[str, Any]) -> Row:
    """Sets the columns that differ. Their names come from the code, never from a request."""
    changed = {name: value for name, value in columns.items() if project[name] != value}
    if not changed:
        return project
    changed |= schedules.next_times({**project, **changed}, changed.keys())
    assignments = ", ".join(f"{name} = ${number}" for number, name in enumerate(changed, 2))
    await connection.execute(
        f"update projects set {assignments}, update_time = now() where id = $1", project["id"], *changed.values()
    )
    return await get(connection, project["id"])


async def lock(connection: Connection, project_id: str) -> Row:
    await connection.execute("select from projects where id = $1 for no key update", project_id)
    return await get(connection, project_id)


async def renaming(connection: Connection, project: Row, name: str) -> dict[str, Any]:
    slug = checked_slug(name)
    if slug != project["slug"] and await find(connection, slug):
        raise LakemillError(Reason.ALREADY_EXISTS, f"another project is called {slug!r}")
    return {"name": name, "slug": slug, "former_slugs": sorted({*project["former_slugs"], project["slug"]} - {slug})}


async def share(connection: Connection, project_id: str, add: Sequence[str], remove: Sequence[str]) -> None:
    if add:
        await connection.execute(
            """
            with closed as (update projects set restricted = true where id = $1)
            insert into grants select $1, unnest($2::text[]), $3 on conflict do nothing
            """,
            *(project_id, list(add), caller().identity),
        )
    if remove:
        await connection.execute("delete from grants where project_id = $1 and identity = any($2)", project_id, remove)


async def delete(connection: Connection, project: Row) -> None:
    await connection.execute("select from projects where id = $1 for update", project["id"])
    states = await connection.fetch(
        "select id, attempt from runs where project_id = $1 and state in ('queued', 'running') for update",
        project["id"],
    )
    if started := [row["id"] for row in states if row["attempt"]]:
        raise LakemillError(Reason.BUSY, f"run {started[0]} is in progress: wait for it, or cancel it")
    await connection.execute("delete from projects where id = $1", project["id"])


def message(row: Row) -> Project:
    project = Project.FromString(row["summary"])
    columns = ["id", "slug", "name", "description", "current_version", "latest_version", "compute_profile", "folder"]
    columns += ["owner", "shared_with", "create_time", "update_time"]
    project.MergeFrom(Project(**{name: row[name] for name in columns}))
    project.display_name = row["display_name"] or row["name"]
    project.schedule.CopyFrom(schedules.message(row))
    return project
