"""Reads property files, which hold descriptions, tests, contracts and sources in dbt's format."""

import functools
import re
from typing import Any

from lakemill.tables import fold
from lakemill_planner.config import values, yamltext
from lakemill_planner.config.files import File, text_of
from lakemill_planner.config.owners import conventions_at
from lakemill_planner.config.project import Project, UnitTestEntry
from lakemill_planner.config.yamltext import Block
from lakemill_planner.loading import project_file, sources, versions
from lakemill_planner.memo import digest
from lakemill_planner.problems import Place, closest
from lakemill_planner.render.renderer import Renderer

_SECTIONS = ("models", "seeds", "snapshots", "sources")
_OTHER_SECTIONS = (
    *("version", "macros", "analyses", "exposures", "metrics", "groups", "semantic_models", "saved_queries"),
    *("unit_tests", "data_tests", "anchors", "functions"),
)
# A folder also holds YAML that is none of Lakemill's business.
_LOOKS_LIKE_PROPERTIES = re.compile(
    rb"^(\xef\xbb\xbf)?[ {]{0,4}['\"]?(models?|seeds?|sources?|snapshots|(unit|data)_tests)['\"]?\s*:"
    rb"|^version\s*: *2\s*$|\0",
    re.MULTILINE | re.IGNORECASE,
)
_DESCRIBES_TESTS = re.compile(rb"^(\xef\xbb\xbf)?[ {]{0,2}['\"]?data_tests['\"]?\s*:", re.MULTILINE)
_DOCS = re.compile(r"\{%-?\s*docs\s+(\w+)\s*-?%\}")
_END_DOCS = re.compile(r"\{%-?\s*enddocs\s*-?%\}")
_IGNORED = ("name", "config", "latest_version", "deprecation_date", "time_spine", "versions", "relation")
# All that dbt reads beside an entry's `config`.
_OUTSIDE_CONFIG = frozenset({"description", "columns", "tests", "data_tests", "constraints", "meta", "tags"})
# A package changes far less often than the project that installs it.
_load_once = functools.lru_cache(maxsize=512)(yamltext.load_block)


def read_docs(file: File, project: Project) -> None:
    """Each block gets its own name, unless it is a package's and that is taken, and `package.name`."""
    blocks = _END_DOCS.split(text_of(file.path, file.content))[:-1] if b"enddocs" in file.content else []
    package = project.package_of(file.path)
    for name, text in ((found[1], each[found.end() :].strip()) for each in blocks if (found := _DOCS.search(each))):
        project.docs[f"{(package or project).name}.{name}"] = text
        project.docs[name] = project.docs.get(name, text) if package else text


def describes_tests(file: File) -> bool:
    """Whether a property file may have a `data_tests` section of its own."""
    return b"data_tests" in file.content and bool(_DESCRIBES_TESTS.search(file.content))


def read(file: File, renderer: Renderer) -> None:
    project = renderer.project
    if not _LOOKS_LIKE_PROPERTIES.search(file.content.replace(b"\r", b"\n")):
        return
    load = _load_once if project.package_of(file.path) else yamltext.load_block
    document = load(text_of(file.path, file.content), Place(file.path, 1), conventions_at(project, file.path))
    _check_sections(document, renderer)
    stamp = digest(file.path, file.content)
    for entry in document.named_blocks("data_tests"):
        key = project.package_of(file.path), str(entry["name"])
        project.test_properties[key] = project_file.rendered(entry.block("config"), renderer)
    project.unit_tests += (UnitTestEntry(entry, file.folders) for entry in document.named_blocks("unit_tests"))
    for section in _SECTIONS:
        for entry in document.named_blocks(section):
            with project.report.catching(section, entry.place):
                if section == "sources":
                    sources.read(entry, file, renderer)
                elif entry.get("versions"):
                    _add_versions(entry, file, stamp, renderer)
                else:
                    _add(values.name(entry["name"]), _layers(entry, renderer), stamp, project)


def _add(name: str, layers: list[Block], stamp: str, project: Project) -> None:
    if layers:
        project.properties.setdefault(fold(name), []).extend(layers)
    project.property_stamps[fold(name)] = project.property_stamps.get(fold(name), "") + stamp


def _add_versions(entry: Block, file: File, stamp: str, renderer: Renderer) -> None:
    project = renderer.project
    for version, stems, flattened, config in versions.read(entry):
        _add(
            version.full_name, [*_layers(flattened, renderer), project_file.rendered(config, renderer)], stamp, project
        )
        for stem in stems:
            project.versions[project.package_of(file.path), fold(stem)] = version
            # The stamp tells a file that was declared before that it is now a version.
            _add(stem, [], stamp, project)


def _check_sections(document: Block, renderer: Renderer) -> None:
    report = renderer.project.report
    for key in document.keys() - {*_SECTIONS, *_OTHER_SECTIONS}:
        if match := closest(key, _SECTIONS, cutoff=0.8):
            hint = f"did you mean {match!r}?"
            report.error("unknown_field", f"there is no section `{key}`", document.place_of(key), hint)


def _layers(entry: Block, renderer: Renderer) -> list[Block]:
    """The entry's own fields, then those under `config`."""
    conventions = conventions_at(renderer.project, entry.place.path)
    own: dict[str, Any] = {key: value for key, value in entry.items() if key not in _IGNORED}
    for key in sorted(own.keys() - _OUTSIDE_CONFIG) if conventions.settings_under_config else ():
        del own[key]
        if key in renderer.project.fields.names and key != "owner":
            message = f"`{key}` has no effect here, as in dbt"
            renderer.project.report.warn("idle_field", message, entry.place_of(key), "move it under `config`")
    if "columns" in own:
        own["columns"] = sources.with_descriptions(own["columns"], renderer)
    return [project_file.rendered(each, renderer) for each in (entry.with_values(own), entry.block("config"))]
