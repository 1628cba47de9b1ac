"""This module searches the models of every current version that the caller may see."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from lakemill.errors import LakemillError, Reason
from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import SOURCE_KIND_FUNCTION, Model
from lakemill.v1.models_pb2 import FoundModel
from lakemill.v1.step_pb2 import Column
from lakemill_catalog import projects
from lakemill_catalog.access import caller
from lakemill_catalog.database import Connection

_MAX_TEXT = 1000
# Postgres cannot parse a model's message, but its texts stand in it as they are. So it can drop most that lack a word.
_CANDIDATES = f"""
    select projects.id, slug, content from projects join version_parts part on project_id = projects.id
    where {projects.VISIBLE} and kind = 'model' and slug || '/' || part.name > $3
    and first_version <= current_version and coalesce(last_version >= current_version, true)
    and encode(content, 'escape') collate "C" ilike all($2::text[])
    order by slug || '/' || part.name
"""


async def models(connection: Connection, text: str, after: str, limit: int) -> list[FoundModel]:
    """Returns the first that match after the place `after`. It needs a transaction."""
    if not (words := text.casefold().split()):
        return []
    found = []
    async with aclosing(_candidates(connection, text, after)) as candidates:
        async for _, slug, model in candidates:
            if match := _match(slug, model, words):
                found.append(match)
            if len(found) == limit:
                break
    return found


def place(found: FoundModel) -> str:
    return f"{found.project}/{found.model}"


async def readers(connection: Connection, text: str) -> list[str]:
    """Returns the ids of the projects with a source, of any kind, whose name holds the text. It needs a transaction."""
    wanted, found = projects.unquoted(text), set()
    async for project_id, _, model in _candidates(connection, wanted):
        refs = (ref for ref in model.source_refs if not ref.internal and ref.kind != SOURCE_KIND_FUNCTION)
        names = (name for ref in refs for name in (ref.raw, ref.source, str(Table.of(ref.table))))
        if project_id not in found and any(wanted in projects.unquoted(name) for name in names):
            found.add(project_id)
    return list(found)


async def _candidates(
    connection: Connection, text: str, after: str = ""
) -> AsyncGenerator[tuple[str, str, Model], None]:
    if len(text) > _MAX_TEXT:
        raise LakemillError(Reason.INVALID_ARGUMENT, f"a search takes at most {_MAX_TEXT:,} characters")
    patterns = [f"%{letters}%" for letters in re.findall(r"[A-Za-z0-9]+", text)]
    async for project_id, slug, content in connection.cursor(_CANDIDATES, caller().sees_projects_as, patterns, after):
        yield project_id, slug, Model.FromString(content)


def _match(project: str, model: Model, words: Sequence[str]) -> FoundModel | None:
    outputs = model.step.outputs
    columns = [each for each in _columns(model) if any(word in _text_of(each) for word in words)]
    about = [model.name, model.description, *model.tags]
    about += (f"{Table.of(output.target)} {output.description}" for output in outputs)
    text = " ".join([*about, *map(_text_of, columns)]).casefold()
    if not all(word in text for word in words):
        return None
    return FoundModel(
        project=project,
        model=model.name,
        materialization=model.step.materialization,
        tables=[output.target for output in outputs],
        description=model.description,
        columns=columns,
    )


def _columns(model: Model) -> list[Column]:
    """Merges the columns that binding found with those that the user described."""
    merged: dict[str, Column] = {}
    for column in (*(each for output in model.step.outputs for each in output.columns), *model.columns):
        merged.setdefault(fold(column.name), Column()).MergeFrom(column)
    return list(merged.values())


def _text_of(column: Column) -> str:
    return f"{column.name} {column.description}".casefold()
