"""Reads property files, which hold descriptions, tests, contracts and sources in dbt's format."""

import re
from typing import Any

from lakemill.tables import fold
from lakemill_planner.config import values, yamltext
from lakemill_planner.config.files import File, text_of
from lakemill_planner.config.yamltext import Block
from lakemill_planner.loading import project_file, sources
from lakemill_planner.memo import digest
from lakemill_planner.problems import Place, closest, unsupported
from lakemill_planner.render.renderer import Renderer

_SECTIONS = ("models", "seeds", "sources")
_OTHER_SECTIONS = (
    *("version", "macros", "analyses", "exposures", "metrics", "groups", "semantic_models", "saved_queries"),
    *("snapshots", "unit_tests", "data_tests", "anchors", "functions"),
)
# A folder also holds YAML that is none of Lakemill's business.
_LOOKS_LIKE_PROPERTIES = re.compile(
    rb"^(\xef\xbb\xbf)?[ {]{0,4}['\"]?(models?|seeds?|sources?|snapshots|unit_tests)['\"]?\s*:|^version\s*: *2\s*$|\0",
    re.MULTILINE | re.IGNORECASE,
)
_DOCS = re.compile(r"\{%-?\s*docs\s+(\w+)\s*-?%\}")
_END_DOCS = re.compile(r"\{%-?\s*enddocs\s*-?%\}")
_IGNORED = ("name", "config", "latest_version", "deprecation_date", "time_spine", "versions")
# All that dbt reads beside an entry's `config`.
_OUTSIDE_CONFIG = frozenset({"description", "columns", "tests", "data_tests", "constraints", "meta", "tags"})


def docs_in(file: File) -> dict[str, str]:
    blocks = _END_DOCS.split(text_of(file.path, file.content))[:-1] if b"enddocs" in file.content else []
    return {found[1]: block[found.end() :].strip() for block in blocks if (found := _DOCS.search(block))}


def read(file: File, renderer: Renderer) -> None:
    project = renderer.project
    if not _LOOKS_LIKE_PROPERTIES.search(file.content.replace(b"\r", b"\n")):
        return
    document = yamltext.load_block(text_of(file.path, file.content), Place(file.path, 1), project.conventions)
    _check_sections(document, renderer)
    stamp = digest(file.path, file.content)
    for section in _SECTIONS:
        for entry in document.named_blocks(section):
            with project.report.catching(section, entry.place):
                if section == "sources":
                    sources.read(entry, file, renderer)
                else:
                    name = fold(values.name(entry["name"]))
                    project.properties.setdefault(name, []).extend(_layers(entry, renderer))
                    project.property_stamps[name] = project.property_stamps.get(name, "") + stamp


def _check_sections(document: Block, renderer: Renderer) -> None:
    report = renderer.project.report
    for key in document.keys() - {*_SECTIONS, *_OTHER_SECTIONS}:
        if match := closest(key, _SECTIONS, cutoff=0.8):
            hint = f"did you mean {match!r}?"
            report.error("unknown_field", f"there is no section `{key}`", document.place_of(key), hint)
    for entry in document.named_blocks("snapshots"):
        if "relation" in entry:
            report.add(unsupported("a snapshot", "keep history in an incremental model"), entry.place)
    if document.get("unit_tests"):
        report.warn("unit_tests_skipped", "unit tests are not run", document.place_of("unit_tests"))


def _layers(entry: Block, renderer: Renderer) -> list[Block]:
    """The entry's own fields, then those under `config`."""
    if entry.get("versions"):
        error = unsupported("`versions`", "give each version a name of its own")
        renderer.project.report.add(error, entry.place_of("versions"))
    own: dict[str, Any] = {key: value for key, value in entry.items() if key not in _IGNORED}
    for key in sorted(own.keys() - _OUTSIDE_CONFIG) if renderer.project.conventions.settings_under_config else ():
        del own[key]
        if key in renderer.project.fields.names and key != "owner":
            message = f"`{key}` has no effect here, as in dbt"
            renderer.project.report.warn("idle_field", message, entry.place_of(key), "move it under `config`")
    if "columns" in own:
        own["columns"] = sources.with_descriptions(own["columns"], renderer)
    return [project_file.rendered(each, renderer) for each in (entry.with_values(own), entry.block("config"))]
