"""Immutable versions. A part that does not change is stored once for all the versions that have it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import EDGE_ORIGIN_TEST, SOURCE_KIND_TABLE, Manifest, Model, ProjectSource, SourceFile
from lakemill.v1.projects_pb2 import Project, Version
from lakemill.v1.step_pb2 import MATERIALIZATION_SOURCE, Attachment
from lakemill_catalog.database import Connection, Row
from lakemill_catalog.recent import Recent

_TABLES_IN_A_LIST = 20
# It is sent for its schema and threads, and may hold passwords.
_NEVER_STORED = "profiles.yml"
_IN_VERSION = "project_id = $1 and first_version <= $2 and coalesce(last_version >= $2, true)"

_manifests = Recent[Manifest](8)


@dataclass(frozen=True)
class Draft:
    """What a version would hold."""

    manifest: Manifest
    # By path: the hash and the content.
    files: dict[str, tuple[str, bytes]]
    compute_profile: str
    hash: str

    @classmethod
    def of(cls, manifest: Manifest, source: ProjectSource, compute_profile: str) -> "Draft":
        kept = (file for file in source.files if not f"/{file.path}".endswith(f"/{_NEVER_STORED}"))
        files = {file.path: (_digest(content := file.content), content) for file in kept}
        settings = [manifest.default_schema, manifest.threads, manifest.stop_on_stale_source, compute_profile]
        parts = [manifest.hash, settings, sorted((path, digest) for path, (digest, _) in files.items())]
        return cls(manifest, files, compute_profile, _digest(json.dumps(parts).encode()))


async def get(connection: Connection, project: Row, number: int = 0) -> Version:
    """0 is the current one."""
    stored = await connection.fetchval(
        "select version from versions where project_id = $1 and number = $2",
        *(project["id"], number or project["current_version"]),
    )
    if stored is not None:
        return Version.FromString(stored)
    if not project["current_version"]:
        raise LakemillError(Reason.NOT_FOUND, f"{project['slug']} has no version yet: run `lakemill apply`")
    latest = project["current_version"]
    raise LakemillError(Reason.NOT_FOUND, f"{project['slug']} has no version {number}: its versions are 1 to {latest}")


async def manifest(connection: Connection, project: Row, number: int = 0) -> Manifest:
    """Shared with other callers: copy it before any change."""
    key = (project["id"], number or project["current_version"])

    async def load() -> Manifest:
        await get(connection, project, number)
        shell = await connection.fetchval("select manifest from versions where project_id = $1 and number = $2", *key)
        parts = await connection.fetch(
            f"select kind, name, content from version_parts where {_IN_VERSION} and kind <> 'file'", *key
        )
        contents = {(kind, name): content for kind, name, content in parts}
        loaded = Manifest.FromString(shell)
        for name in json.loads(contents["order", ""]):
            loaded.models.add().MergeFromString(contents["model", name])
        return loaded

    return await _manifests.get(key, load)


async def files(connection: Connection, project: Row, number: int, paths: list[str] | None = None) -> list[SourceFile]:
    rows = await connection.fetch(
        f"select name, content from version_parts where {_IN_VERSION} and kind = 'file' "
        "and ($3::text[] is null or name = any($3)) order by name",
        *(project["id"], number, paths),
    )
    return [SourceFile(path=path, content=content) for path, content in rows]


async def attachments(connection: Connection) -> list[Attachment]:
    """The databases that the current versions of all projects attach."""
    rows = await connection.fetch(
        "select manifest from versions join projects on (project_id, number) = (id, current_version) order by slug"
    )
    return list({each.alias: each for row in rows for each in Manifest.FromString(row[0]).attachments}.values())


async def changed_paths(connection: Connection, project: Row, one: int, other: int) -> list[str]:
    rows = await connection.fetch(
        """
        select distinct name from version_parts where project_id = $1 and kind = 'file'
        and (first_version <= $2 and coalesce(last_version >= $2, true))
            <> (first_version <= $3 and coalesce(last_version >= $3, true))
        """,
        *(project["id"], one, other),
    )
    return sorted(row["name"] for row in rows)


async def store(connection: Connection, project_id: str, version: Version, draft: Draft) -> None:
    models = draft.manifest.models
    shell = Manifest(
        **{
            field.name: value
            for field, value in draft.manifest.ListFields()
            if field.name not in ("models", "diagnostics")
        }
    )
    await connection.execute(
        "insert into versions values ($1, $2, $3, $4, $5)",
        *(project_id, version.number, version.hash, version.SerializeToString(), shell.SerializeToString()),
    )
    order = json.dumps([model.name for model in models]).encode()
    parts: dict[tuple[str, str], tuple[str, bytes | Model]] = {("order", ""): (_digest(order), order)}
    parts |= {("file", path): part for path, part in draft.files.items()}
    parts |= {("model", model.name): (model.content_hash, model) for model in models}
    await _store_parts(connection, project_id, version.number, parts)
    await _index_tables(connection, project_id, draft.manifest)


def remember(project_id: str, number: int, stored: Manifest) -> None:
    """Once the version is committed."""
    _manifests.put((project_id, number), stored)


def outputs(of: Manifest) -> list[Table]:
    built = (model.step for model in of.models if model.step.materialization != MATERIALIZATION_SOURCE)
    return [Table.of(output.target) for step in built for output in step.outputs]


def sources(of: Manifest) -> list[Table]:
    refs = (ref for model in of.models for ref in model.source_refs)
    return list(
        dict.fromkeys(Table.of(ref.table) for ref in refs if not ref.internal and ref.kind == SOURCE_KIND_TABLE)
    )


def model_count(of: Manifest) -> int:
    return sum(model.step.materialization != MATERIALIZATION_SOURCE for model in of.models)


async def _store_parts(
    connection: Connection, project_id: str, number: int, parts: dict[tuple[str, str], tuple[str, bytes | Model]]
) -> None:
    rows = await connection.fetch(
        "select kind, name, hash from version_parts where project_id = $1 and last_version is null", project_id
    )
    current = {(kind, name): digest for kind, name, digest in rows}
    await connection.executemany(
        "update version_parts set last_version = $4 "
        "where (project_id, kind, name) = ($1, $2, $3) and last_version is null",
        [
            (project_id, *key, number - 1)
            for key, digest in current.items()
            if key not in parts or parts[key][0] != digest
        ],
    )
    await connection.copy_records_to_table(
        "version_parts",
        records=[
            (
                project_id,
                *key,
                number,
                None,
                digest,
                content if isinstance(content, bytes) else content.SerializeToString(),
            )
            for key, (digest, content) in parts.items()
            if current.get(key) != digest
        ],
    )


async def _index_tables(connection: Connection, project_id: str, of: Manifest) -> None:
    read, written = sources(of), outputs(of)
    await connection.execute(
        """
        with listed (is_output, key) as (select false, unnest($2::text[]) union all select true, unnest($3::text[])),
        stored as (select is_output, key from project_tables where project_id = $1),
        gone as (
            delete from project_tables
            where project_id = $1 and (is_output, key) in (table stored except table listed)
        )
        insert into project_tables select $1, * from (table listed except table stored) added
        """,
        *(project_id, keys(read), keys(written)),
    )
    checks = {model.name for model in of.models if model.step.materialization == MATERIALIZATION_SOURCE}
    edges = (edge for model in of.models for edge in model.parents)
    summary = Project(
        default_schema=of.default_schema,
        model_count=len(of.models) - len(checks),
        edge_count=sum(edge.origin != EDGE_ORIGIN_TEST and edge.parent not in checks for edge in edges),
        sources=[table.message for table in read[:_TABLES_IN_A_LIST]],
        outputs=[table.message for table in written[:_TABLES_IN_A_LIST]],
        source_count=len(read),
        output_count=len(written),
    )
    await connection.execute("update projects set summary = $2 where id = $1", project_id, summary.SerializeToString())


def keys(tables: Iterable[Table]) -> list[str]:
    return [Table(*table.key).sql for table in tables]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
