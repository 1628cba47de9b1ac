"""Makes the first pass over a model's file, which gives its name, its settings and its tables."""

from lakemill.tables import fold, is_reserved
from lakemill_planner import kinds
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.files import File
from lakemill_planner.config.owners import conventions_at, fields_at
from lakemill_planner.config.project import Project
from lakemill_planner.config.yamltext import Block
from lakemill_planner.dbt import naming
from lakemill_planner.nodes.draft import Declaration, DeclaredOutput
from lakemill_planner.problems import Place, ProjectError, Report, unsupported
from lakemill_planner.render.renderer import Renderer

_SHARED_BY_OUTPUTS = ("schema", "schema_name", "materialized")


def declare(file: File, renderer: Renderer, replaced: File | None = None) -> Declaration:
    """A file that cannot be read still declares its name, so that its readers are not blamed too.

    If it replaces another project's model, it has that project's properties of the name.
    """
    project, place, rules = renderer.project, Place(file.path, 1), kinds.by_file_kind()[file.kind]
    declared = Declaration(file, file.stem, Settings(place), Report(file.stem))
    try:
        rules.read(declared, renderer)
    except ProjectError as error:
        declared.report.add(error, place)
    if not conventions_at(project, file.path).names_models_by_file:
        name = next((layer["name"] for layer in reversed(declared.layers) if isinstance(layer.get("name"), str)), "")
        declared.name = declared.report.model = name.strip() or file.stem
    # What is stamped here is that the file is a version, or is none.
    declared.property_stamps[fold(file.stem)] = project.property_stamps.get(fold(file.stem))
    if version := project.version_in(file.path):
        declared.name = declared.report.model = version.full_name
    level = level_of(declared, project)
    defaults, overrides = project.defaults_for(*level, path=file.path), project.overrides_for(*level, path=file.path)
    layers, described = [*declared.layers, *overrides], replaced or file
    declared.settings = settings = _settings(declared, declared.name, defaults, layers, described, project)
    kinds.of_declaration(declared).settle(declared)
    kinds.by_name()[settings.get("materialized")].settle_place(settings, declared.report)
    outputs = {declared.name: settings}
    if declared.has_named_outputs:
        shared = Block({key: settings.given[key] for key in _SHARED_BY_OUTPUTS if key in settings.given}, place)
        named = settings.outputs.items()
        outputs = {name: _settings(declared, name, [shared], [own], described, project) for name, own in named}
    declared.outputs = [_output(name, each, declared, renderer) for name, each in outputs.items()]
    return declared


def level_of(declared: Declaration, project: Project) -> tuple[str, ...]:
    """Returns the keys that lead to a model in the project file, such as ("models", "staging", "orders")."""
    file, version = declared.file, project.version_in(declared.file.path)
    names = (version.name, f"v{version.v}") if version else (declared.name,)
    return kinds.by_file_kind()[file.kind].section, *file.folders, *names


def properties_of(name: str, file: File, project: Project) -> list[Block]:
    """Returns the entries for the model in that file. Where projects share its name, only its own project's count."""
    properties = project.properties.get(fold(name), [])
    if fold(file.stem) not in project.namesakes:
        return properties
    return [layer for layer in properties if project.package_of(layer.place.path) is project.package_of(file.path)]


def _settings(
    declared: Declaration, name: str, defaults: list[Block], own: list[Block], described: File, project: Project
) -> Settings:
    declared.property_stamps[fold(name)] = project.property_stamps.get(fold(name))
    layers = (*defaults, *properties_of(name, described, project), *own)
    fields = fields_at(project, declared.file.path, kinds.field_readers)
    return fields.merge(layers, declared.settings.place, declared.report, declared.own_fields)


def _output(name: str, settings: Settings, declared: Declaration, renderer: Renderer) -> DeclaredOutput:
    project, report = renderer.project, declared.report
    table = naming.table_for(
        name.replace(".", "_") if project.version_in(declared.file.path) else name, settings, report, renderer
    )
    if is_reserved(table.schema) or any(fold(each.alias) == fold(table.schema) for each in project.attachments):
        place = settings.places.get("schema_name") or settings.place_of("schema")
        report.error("reserved_schema", f"the schema name {table.schema!r} is reserved", place, "choose another")
    if fold(settings.get("database", project.database)) not in (fold(project.database), "lake"):
        error = unsupported("building in another database", "remove `database`: every model is built in the lake")
        report.add(error, settings.place_of("database"))
    return DeclaredOutput(name, table, settings)
