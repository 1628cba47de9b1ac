"""This module reads lineage, within and across projects, from their manifests."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import EDGE_ORIGIN_TEST, Model, ProjectManifest
from lakemill.v1.projects_pb2 import LineageNode
from lakemill_catalog import projects, versions
from lakemill_catalog.access import caller
from lakemill_catalog.database import Connection, Row

# Follows tables from project to project. {ahead} is true to go from outputs to their readers, false for the way back.
_REACHED = """
    with recursive reached (id) as (
        select unnest($2::text[])
        union
        select next.project_id from reached
        join project_tables own on own.project_id = reached.id and own.is_output = {ahead}
        join project_tables next on next.key = own.key and next.is_output <> {ahead}
    ) select id from reached
"""


async def readers_of(connection: Connection, project: Row, tables: Iterable[Table]) -> list[ProjectManifest]:
    """Returns the other projects downstream of the tables, even those hidden from the caller: they can break too."""
    query = "select array(select distinct project_id from project_tables where not is_output and key = any($1))"
    direct = await connection.fetchval(query, versions.keys(tables))
    downstream = _REACHED.format(ahead="true")
    rows = await connection.fetch(
        f"select * from projects where id in ({downstream}) and id <> $1", project["id"], direct
    )
    return await manifests(connection, rows)


async def direct_readers(connection: Connection, table: Table) -> list[str]:
    """Returns the slugs of the projects that read a table, of those that the caller sees."""
    reading = "select project_id from project_tables where not is_output and key = any($2)"
    query = f"select slug from projects where {projects.VISIBLE} and id in ({reading}) order by slug"
    return [row["slug"] for row in await connection.fetch(query, caller().sees_projects_as, versions.keys([table]))]


async def around(connection: Connection, table: Table | str, upstream_too: bool) -> list[ProjectManifest]:
    """Returns the projects that read or write a table, and those that they lead to."""
    touching = await connection.fetch(
        "select distinct project_id from project_tables where key like $1", key_pattern(table, bare="table")
    )
    ways = (f"id in ({_REACHED.format(ahead=ahead)})" for ahead in ("true", "false")[: 1 + upstream_too])
    rows = await connection.fetch(
        f"select * from projects where {projects.VISIBLE} and ({' or '.join(ways)}) order by slug",
        *(caller().sees_projects_as, [row["project_id"] for row in touching]),
    )
    return await manifests(connection, rows)


async def everything(connection: Connection) -> list[ProjectManifest]:
    query = f"select * from projects where {projects.VISIBLE} and current_version > 0 order by slug"
    return await manifests(connection, await connection.fetch(query, caller().sees_projects_as))


async def manifests(connection: Connection, rows: Iterable[Row], version: int = 0) -> list[ProjectManifest]:
    return [
        ProjectManifest(project=row["slug"], manifest=await versions.manifest(connection, row, version)) for row in rows
    ]


def key_pattern(name: Table | str, bare: str) -> str:
    """Returns a LIKE pattern for table keys. `bare` says whether a name with no dot is a "schema" or a "table"."""
    parts = [fold(part).replace('"', '""') for part in (name.key if isinstance(name, Table) else name.split(".", 1))]
    escaped = [part.replace("\\", r"\\").replace("%", r"\%").replace("_", r"\_") for part in parts]
    schema, table = escaped if len(escaped) == 2 else (escaped[0], "%") if bare == "schema" else ("%", escaped[0])
    return f'"{schema}"."{table}"'


def nodes(of: Iterable[ProjectManifest]) -> Iterator[LineageNode]:
    for each in of:
        checks = versions.source_checks(each.manifest)
        yield from (_node(each.project, model, checks) for model in each.manifest.models if model.name not in checks)


def downstream(candidates: list[LineageNode], table: str) -> list[LineageNode]:
    """Returns the models that read a table, directly or not."""
    readers: dict[object, list[int]] = defaultdict(list)
    for index, node in enumerate(candidates):
        for read in [*(Table.of(r.table) for r in node.source_refs), *((node.project, e.parent) for e in node.parents)]:
            readers[read].append(index)
    known = {
        *(each for each in readers if isinstance(each, Table)),
        *(Table.of(t) for n in candidates for t in n.targets),
    }
    frontier: list[object] = [each for each in known if fold(table) in (fold(str(each)), fold(each.name))]
    if not frontier:
        raise LakemillError(Reason.NOT_FOUND, f"no model reads or writes {table!r}: name it as schema.table")
    reached: set[int] = set()
    while frontier:
        for index in set(readers.get(frontier.pop(), ())) - reached:
            reached.add(index)
            node = candidates[index]
            frontier += [(node.project, node.model), *map(Table.of, node.targets)]
    return [candidates[index] for index in sorted(reached)]


def _node(project: str, model: Model, checks: set[str]) -> LineageNode:
    return LineageNode(
        project=project,
        model=model.name,
        targets=[output.target for output in model.step.outputs],
        materialization=model.step.materialization,
        parents=[edge for edge in model.parents if edge.origin != EDGE_ORIGIN_TEST and edge.parent not in checks],
        source_refs=model.source_refs,
        degraded=model.ast.status == "degraded",
    )
