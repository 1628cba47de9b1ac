"""Reads `attach`, the databases beside the lake, from the project file or a dbt profile."""

import posixpath
import re
from urllib.parse import urlsplit

from lakemill.tables import fold
from lakemill.v1.step_pb2 import Attachment
from lakemill_common.lake_settings import ALIAS, LakeSettings
from lakemill_planner.config import values
from lakemill_planner.config.project import Project
from lakemill_planner.config.yamltext import Block, as_block
from lakemill_planner.problems import BadValueError, unsupported
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.sql import policy

_PASSWORD = re.compile(
    r"""(?<=[?&])(?:ssl)?password=[^&]*&?|\b(?:ssl)?password\s*=(?:\s*'(?:[^'\\]|\\.)*'|\s+[^\s=]+(?!\S)|\S*)"""
)
_URL_PASSWORD = re.compile(r"^(\w+://[^:/@]*):.*@")


def read(block: Block, renderer: Renderer, settings: LakeSettings) -> None:
    project, place = renderer.project, block.place_of("attach")
    entries = block.get("attach") or []
    for entry in entries if isinstance(entries, list) else [entries]:
        with project.report.catching("attach", place):
            written = as_block(values.mapping(entry), place)
            rendering = Rendering(project.report, written.place, is_snippet=True, blanks_secrets=True)
            wanted = {key: renderer.value(written.get(key), rendering) for key in ("path", "alias", "type")}
            project.attachments.append(attachment := _attachment(written.with_values(wanted), project, settings))
            if attachment.type == "postgres":
                project.password_env |= _left_out(project.env, f"{written['path']} {wanted['path']}", attachment)


def _left_out(env: dict[str, str], path: str, attachment: Attachment) -> set[str]:
    """Names the variables that went into the path, as it was written or rendered, but not into what is kept of it."""
    given = (name for name, value in env.items() if name in path or value in path)
    return {name for name in given if env[name] not in attachment.location}


def _attachment(entry: Block, project: Project, settings: LakeSettings) -> Attachment:
    if not entry.get("path"):
        raise ValueError("needs a `path` in each entry")
    location = values.name(entry["path"])
    kind = values.text(entry.get("type") or ("postgres" if re.match("postgres(ql)?:", location) else "duckdb")).lower()
    if kind == "postgres":
        bare = re.sub("^postgres:(?!//)", "", location)
        location = _URL_PASSWORD.sub(r"\1@", _PASSWORD.sub("", bare)).strip(" ?&")
        if location != bare.strip():
            message = "the password is left out, since attachments are stored with each version"
            project.report.warn("password_dropped", message, entry.place, "put it in the runner's ~/.pgpass file")
        alias = urlsplit(location).path.strip("/") if "://" in location else ""
    elif kind == "duckdb" and not re.match(r"\w{2,}:|:", location):
        location = posixpath.normpath(posixpath.join(project.folder, location))
        alias = posixpath.basename(location).partition(".")[0]
    else:
        raise unsupported("attaching this kind of database", "attach a DuckDB file or a Postgres database")
    alias = values.text(entry.get("alias") or alias)
    taken = (ALIAS, "main", "", *(fold(each.alias) for each in project.attachments))
    if fold(alias) in taken or policy.is_own_database(alias):
        raise BadValueError(f"cannot use the alias {alias!r}", "give the entry an `alias` of its own")
    if not settings.local_files and location not in settings.allowed_locations:
        raise policy.refusal(f"attaching {alias!r}", "have it listed in LAKEMILL_ALLOWED_LOCATIONS")
    return Attachment(alias=alias, type=kind, location=location)
