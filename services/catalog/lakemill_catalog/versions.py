"""This module stores immutable versions. A model or a file is stored once for all the versions that share it."""

import functools
import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from lakemill.errors import LakemillError, Reason
from lakemill.hooks import hook_tables
from lakemill.kinds import kind_of
from lakemill.profiles import PROFILES
from lakemill.step_sql import templates_of
from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import (
    EDGE_ORIGIN_TEST,
    SOURCE_KIND_ATTACHED,
    SOURCE_KIND_TABLE,
    Manifest,
    Model,
    ProjectSource,
    SourceFile,
)
from lakemill.v1.projects_pb2 import Project, Version
from lakemill_catalog import packages
from lakemill_catalog.database import Connection, Row
from lakemill_catalog.recent import Recent

_TABLES_IN_A_LIST = 20
# A template can learn the name of its environment only through one of these words.
_TARGET = re.compile(rb"target\b|generate_schema_name_for_env")
_IN_VERSION = "project_id = $1 and first_version <= $2 and coalesce(last_version >= $2, true)"

_manifests = Recent[Manifest](8)


@dataclass(frozen=True)
class Draft:
    """A draft is what a version would hold, before it has a number."""

    manifest: Manifest
    # By path: the hash and the content.
    files: dict[str, tuple[str, bytes]]
    # What it was planned from, without the files.
    source: ProjectSource
    compute_profile: str
    hash: str

    @classmethod
    def of(cls, manifest: Manifest, source: ProjectSource, compute_profile: str) -> "Draft":
        # A client may send whole profiles, with their passwords. Only the planner's copy of the target is stored.
        kept = [file for file in source.files if not f"/{file.path}".endswith(f"/{PROFILES}")]
        if manifest.target.yaml:
            kept.append(SourceFile(path=PROFILES, content=manifest.target.yaml.encode()))
        files = {file.path: (_digest(content := file.content), content) for file in kept}
        inputs = ProjectSource(folder=source.folder, vars=source.vars, target=source.target or None)
        inputs.profile = source.profile
        inputs.packages.extend(source.packages)
        # Environment variables are kept only if planning or rendering again may need them, and never a password.
        is_rendered_later = any(templates_of(model.step) for model in manifest.models)
        if (source.env or source.unset_env) and (is_rendered_later or may_read_target(source)):
            env = {name: value for name, value in source.env.items() if name not in manifest.password_env}
            inputs.MergeFrom(ProjectSource(env=env, unset_env=source.unset_env))
        settings = [manifest.default_schema, manifest.threads, manifest.stop_on_stale_source, compute_profile]
        parts = [manifest.hash, settings, sorted((path, digest) for path, (digest, _) in files.items())]
        if inputs.vars or inputs.env:
            parts += [sorted(inputs.vars.items()), sorted(inputs.env.items())]
        if inputs.target:
            parts.append(inputs.target)
        parts += [(each.folder, each.digest) for each in inputs.packages]
        return cls(manifest, files, inputs, compute_profile, _digest(json.dumps(parts).encode()))


def may_read_target(source: ProjectSource) -> bool:
    """Whether the project's plan may depend on the environment. A dbt project's target is always its profile's."""
    paths = {file.path for file in source.files}
    if "dbt_project.yml" in paths and "lakemill.yml" not in paths:
        return False
    texts = [file.content for file in source.files if file.path != PROFILES]
    texts += [value.encode() for value in source.vars.values()]
    return bool(source.packages) or any(b"{" in text and _TARGET.search(text) for text in texts)


def baseline(project: Row) -> int:
    """Returns the version that best describes production: the current one, else the latest one-off, else 0."""
    return int(project["current_version"] or project["latest_version"])


async def get(connection: Connection, project: Row, number: int = 0) -> Version:
    """Returns the version of that number, or for 0 the current one."""
    stored = await connection.fetchval(
        "select version from versions where project_id = $1 and number = $2",
        *(project["id"], number or project["current_version"]),
    )
    if stored is not None:
        return Version.FromString(stored)
    slug, latest = project["slug"], project["latest_version"]
    if number and latest:
        raise LakemillError(Reason.NOT_FOUND, f"{slug} has no version {number}: its versions are 1 to {latest}")
    lack = "has had only one-off builds, with --select, --exclude or --var" if latest else "has no version yet"
    raise LakemillError(Reason.NOT_FOUND, f"{slug} {lack}: run `lakemill apply`")


async def equal_to(connection: Connection, project: Row, draft: Draft, any_version: bool) -> Version | None:
    """Returns the current version if it holds what the draft does. With `any_version`, another one will do."""
    stored = await connection.fetchval(
        "select version from versions where (project_id, hash) = ($1, $2) and (number = $3 or $4) "
        "order by number = $3 desc, number desc limit 1",
        *(project["id"], draft.hash, project["current_version"], any_version),
    )
    return None if stored is None else Version.FromString(stored)


async def source(connection: Connection, project: Row, number: int) -> ProjectSource:
    """Returns what the version was planned from, as far as that is stored."""
    stored = await _inputs(connection, project, number)
    stored.files.extend(await files(connection, project, number))
    return stored


async def file_at(connection: Connection, project: Row, number: int, path: str) -> list[SourceFile]:
    """Returns one file of the project or of its packages, or nothing."""
    own = await files(connection, project, number, [path])
    return own or await packages.file_at(connection, await _inputs(connection, project, number), path)


async def _inputs(connection: Connection, project: Row, number: int) -> ProjectSource:
    query = "select source from versions where project_id = $1 and number = $2"
    return ProjectSource.FromString(await connection.fetchval(query, project["id"], number))


async def manifest(connection: Connection, project: Row, number: int = 0) -> Manifest:
    """Returns a version's manifest. Other callers share it, so copy it before any change."""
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
        "insert into versions values ($1, $2, $3, $4, $5, $6, $7)",
        *(project_id, version.number, version.hash),
        *(message.SerializeToString() for message in (version, shell, draft.source)),
        [each.digest for each in draft.source.packages],
    )
    order = json.dumps([model.name for model in models]).encode()
    parts: dict[tuple[str, str], tuple[str, bytes | Model]] = {("order", ""): (_digest(order), order)}
    parts |= {("file", path): part for path, part in draft.files.items()}
    parts |= {("model", model.name): (model.content_hash, model) for model in models}
    await _store_parts(connection, project_id, version.number, parts)
    if not version.one_off:
        await _index_tables(connection, project_id, draft.manifest)


def remember(project_id: str, number: int, stored: Manifest) -> None:
    """Caches a new version's manifest. Call it only once the version is committed."""
    _manifests.put((project_id, number), stored)


def outputs(of: Manifest) -> list[Table]:
    steps = [model.step for model in of.models]
    built = [Table.of(output.target) for step in steps if kind_of(step).owns_tables for output in step.outputs[:]]
    return [*built, *hook_tables([*of.run_hooks, *steps])]


def sources(of: Manifest) -> list[Table]:
    refs = (ref for model in of.models for ref in model.source_refs)
    return list(
        dict.fromkeys(Table.of(ref.table) for ref in refs if not ref.internal and ref.kind == SOURCE_KIND_TABLE)
    )


def _attached_sources(of: Manifest) -> list[Table]:
    """Each table's `schema` starts with the alias of its database."""
    refs = (ref for model in of.models for ref in model.source_refs if ref.kind == SOURCE_KIND_ATTACHED)
    return list(dict.fromkeys(Table(*ref.raw.replace('"', "").rsplit(".", 1)) for ref in refs))


def source_checks(of: Manifest) -> set[str]:
    """Returns the names of the nodes that only check a source, which users do not count as models."""
    return {model.name for model in of.models if kind_of(model.step).is_check}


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
    checks, listed = source_checks(of), [*read, *_attached_sources(of)]
    edges = (edge for model in of.models for edge in model.parents)
    summary = Project(
        default_schema=of.default_schema,
        model_count=len(of.models) - len(checks),
        edge_count=sum(edge.origin != EDGE_ORIGIN_TEST and edge.parent not in checks for edge in edges),
        sources=[table.message for table in listed[:_TABLES_IN_A_LIST]],
        outputs=[table.message for table in written[:_TABLES_IN_A_LIST]],
        source_count=len(listed),
        output_count=len(written),
    )
    await connection.execute("update projects set summary = $2 where id = $1", project_id, summary.SerializeToString())


def keys(tables: Iterable[Table]) -> list[str]:
    return list(map(_key, tables))


@functools.lru_cache(maxsize=2**15)
def _key(table: Table) -> str:
    return Table(*table.key).sql


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
