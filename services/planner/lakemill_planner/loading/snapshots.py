"""Finds the snapshots that are written in dbt's two ways, and gives each as a model's file of its own.

A file may hold several `{% snapshot %}` blocks, and an entry of a property file may define one by its `relation`. Each
piece keeps its file's path and its lines' numbers, so that errors point to what the user wrote.
"""

import contextlib
import re
from collections.abc import Iterator

from lakemill_planner.config import yamltext
from lakemill_planner.config.conventions import Conventions
from lakemill_planner.config.files import File, FileKind, text_of
from lakemill_planner.problems import Place, ProjectError
from lakemill_planner.render.scanning import scan

_OPENS_BLOCK = re.compile(rb"\{%[-+]?\s*snapshot\b")
_TAG = re.compile(r"\{%[-+]?\s*(?:snapshot\s+(\w+)|endsnapshot)\s*[-+]?%\}")
_SETS_KIND = re.compile(rb"materialized\W+snapshot\b")


def split(files: list[File], conventions: Conventions) -> Iterator[File]:
    """Gives the files, with the snapshots that they define in the place of those that only hold blocks."""
    for file in files:
        # A file that cannot be read is passed on as it is, and whatever reads it next says why.
        pieces = [file]
        with contextlib.suppress(ProjectError):
            pieces = _pieces(file, conventions)
        yield from pieces


def _pieces(file: File, conventions: Conventions) -> list[File]:
    is_free = not conventions.fixed_folders
    if file.kind is FileKind.PROPERTIES and b"relation" in file.content and b"snapshots" in file.content:
        return [file, *_entries(file, conventions)]
    if file.kind is FileKind.SNAPSHOT:
        # dbt passes over a file that has no block.
        return list(_blocks(file, conventions)) or ([file] if is_free and _SETS_KIND.search(file.content) else [])
    if file.kind is FileKind.MODEL and is_free and _OPENS_BLOCK.search(file.content):
        return list(_blocks(file, conventions)) or [file]
    return [file]


def _blocks(file: File, conventions: Conventions) -> Iterator[File]:
    text = text_of(file.path, file.content)
    spans = (span for span in scan(text, eager=conventions.renders_comments) if span.is_tag)
    tags = [found for start, end, _ in spans if (found := _TAG.fullmatch(text, start, end))]
    for opening, following in zip(tags, [*tags[1:], None], strict=False):
        if opening[1]:
            # A block that is not closed keeps its tag, and so fails when it is read.
            start, end = (opening.end(), following.start()) if following and not following[1] else opening.span()
            body = "\n" * text.count("\n", 0, start) + text[start:end]
            # In dbt_project.yml a block's settings stand under its file's name.
            yield File(FileKind.SNAPSHOT, file.path, body.encode(), (*file.folders, file.stem), opening[1])


def _entries(file: File, conventions: Conventions) -> Iterator[File]:
    document = yamltext.load_block(text_of(file.path, file.content), Place(file.path, 1), conventions)
    for entry in document.named_blocks("snapshots"):
        if relation := entry.get("relation"):
            body = "\n" * (entry.place_of("relation").line - 1) + f"select * from {{{{ {relation} }}}}"
            yield File(FileKind.SNAPSHOT, file.path, body.encode(), file.folders, str(entry["name"]))
