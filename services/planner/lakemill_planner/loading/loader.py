"""Reads all that the models share, in the order in which each part needs the last."""

import posixpath

from lakemill.profiles import PROFILES
from lakemill.tables import slug_of
from lakemill.v1.planner_pb2 import PlanRequest
from lakemill_common.lake_settings import LakeSettings
from lakemill_planner import kinds
from lakemill_planner.config import values
from lakemill_planner.config.dbt_fields import BUILDING_MACRO
from lakemill_planner.config.fields import Fields
from lakemill_planner.config.files import Contents, File, FileKind, text_of
from lakemill_planner.config.owners import conventions_at
from lakemill_planner.config.project import Project
from lakemill_planner.dbt.context import template_names
from lakemill_planner.loading import (
    attachments,
    engine_setup,
    packages,
    profile,
    project_file,
    properties,
    schedules,
    selectors_file,
    snapshots,
)
from lakemill_planner.loading.project_file import setting
from lakemill_planner.loading.targets import TargetValues
from lakemill_planner.problems import Place, ProjectError, unsupported
from lakemill_planner.render.macros import find_macros, package_macros
from lakemill_planner.render.renderer import Renderer

ROOT_FILES = (*project_file.NAMES, PROFILES, selectors_file.PATH, *packages.DECLARING_FILES, packages.LOCK_FILE)
SHARED_KINDS = (FileKind.FIXTURE, FileKind.MACROS, FileKind.DOCS, FileKind.PROPERTIES)


def start(request: PlanRequest, contents: Contents, settings: LakeSettings) -> tuple[Project, list[File]]:
    """Reads the files at the top, which say where the others are, and sorts the others."""
    source, conventions = request.source, project_file.conventions_of(contents)
    fields = Fields(kinds.field_readers(), conventions)
    project = Project(source.folder, dict(source.env), frozenset(source.unset_env), conventions, fields)
    project_file.read(contents, project)
    variables = project_file.variables(project, source.vars)
    project.vars = project_file.given_variables(project, source.vars) if conventions.root_files_lack_vars else variables
    project.target = TargetValues(type="duckdb")
    if not conventions.target_from_profile:
        project.target |= dict.fromkeys(("name", "target_name"), request.environment or "prod")
    renderer, file = Renderer(project, template_names), project.file
    project.name = setting(file, "name", values.name, posixpath.basename(source.folder.rstrip("/")), renderer)
    profile.read_profile(contents, source, renderer, settings)
    chosen = request.default_schema or request.stored_default_schemas.get(slug_of(request.name or project.name))
    project.default_schema = chosen or setting(file, "default_schema", values.name, project.default_schema, renderer)
    project.threads = setting(file, "threads", values.count, project.threads, renderer)
    project.target.update(schema=project.default_schema, database=project.database, threads=project.threads or 1)
    project.stop_on_stale_source = setting(file, "stop_on_stale_source", values.flag, False, renderer)
    attachments.read(file, renderer, settings)
    if not conventions.target_from_profile:
        engine_setup.read(file, renderer, settings)
    installed = packages.read(contents, source.vars, renderer)
    project.defaults = project_file.defaults_in(file, None, renderer)
    own = {path: content for path, content in contents.items() if not path.startswith(project.install_folder)}
    project.layout = project_file.layout(own, renderer)
    project.selectors = selectors_file.read(contents, renderer)
    project.schedules = schedules.read(file, renderer)
    # The project's own files come first, since its sources and docs win over a package's.
    filled = [file for file in (*project.layout.sort(own), *installed) if not _is_placeholder(file, project)]
    files = list(snapshots.split(filled, conventions))
    project.namesakes = packages.namesakes(files, project)
    _explain_unknown_vars(project)
    project.vars = variables
    return project, files


def finish(project: Project, files: list[File]) -> None:
    renderer = Renderer(project, template_names)
    # Property files come last, since they may use the docs.
    for file in sorted(files, key=lambda file: file.kind is FileKind.PROPERTIES):
        try:
            if file.kind is FileKind.MACROS:
                _read_macros(project, file)
            elif file.kind is FileKind.DOCS:
                properties.read_docs(file, project)
            elif file.kind is FileKind.FIXTURE:
                _add_fixture(project, file)
            elif file.path not in ROOT_FILES:
                properties.read(file, renderer)
        except ProjectError as error:
            project.report.add(error, Place(file.path, 1))


def _is_placeholder(file: File, project: Project) -> bool:
    is_empty = file.kind in (FileKind.MODEL, FileKind.PYTHON, FileKind.TEST) and not file.content.strip()
    return is_empty and conventions_at(project, file.path).skips_empty_files


def _explain_unknown_vars(project: Project) -> None:
    for each in project.report.diagnostics:
        if each.code == "unknown_var" and project.conventions.root_files_lack_vars:
            each.hint = "as in dbt, this file sees only the variables of --var and --vars: pass it, or give a default"


def _add_fixture(project: Project, file: File) -> None:
    earlier = project.fixtures.setdefault(project.package_of(file.path), {}).setdefault(file.stem, file)
    if earlier is not file:
        raise ProjectError("duplicate_name", f"{earlier.path} already has the name {file.stem!r}", "rename one of them")


def _read_macros(project: Project, file: File) -> None:
    package, text = project.package_of(file.path), text_of(file.path, file.content)
    macros = (package or project).macros
    for macro in package_macros(file.path, text) if package else find_macros(file.path, text):
        if earlier := macros.get(macro.name):
            message = f"the macro {macro.name!r} is also defined in {earlier.place.path}"
            project.report.error("duplicate_name", message, macro.place, "rename or remove one of them")
        is_consulted = not package or package.name in project.search_orders.get("dbt", ())
        if project.conventions.macros_change_building and is_consulted and BUILDING_MACRO.fullmatch(macro.name):
            error = unsupported(f"replacing dbt's macro `{macro.name}`", "remove it, and do its work in the models")
            project.report.add(error, macro.place)
        macros[macro.name] = macro
