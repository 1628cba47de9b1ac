"""The first pass over a model's file: its name, its settings and its tables, which `ref` needs of every model."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lakemill.tables import Table, fold, is_reserved
from lakemill_planner.config import fields
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.files import File, Kind, text_of
from lakemill_planner.config.header import split_header
from lakemill_planner.config.project import Project
from lakemill_planner.config.yamltext import Block
from lakemill_planner.dbt import naming
from lakemill_planner.dbt.fields import unsupported
from lakemill_planner.nodes.python_code import PythonFacts, read_python
from lakemill_planner.problems import Place, ProjectError, Report
from lakemill_planner.render.relation import Relation
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.render.template import Call, Template

_SHARED_BY_OUTPUTS = ("schema", "schema_name", "materialized")


class Produced(NamedTuple):
    # What `ref` calls it.
    name: str
    table: Table
    settings: Settings


@dataclass(eq=False)
class Declaration:
    file: File
    name: str
    settings: Settings
    report: Report
    outputs: list[Produced] = field(default_factory=list)
    text: str = ""
    # One of these, unless it is a seed or could not be read.
    template: Template | None = None
    python: PythonFacts | None = None
    property_stamps: dict[str, str | None] = field(default_factory=dict)

    @property
    def enabled(self) -> bool:
        return bool(self.settings.get("enabled", True))

    @property
    def section(self) -> str:
        """Of the project file."""
        return "seeds" if self.file.kind is Kind.SEED else "models"

    def is_current(self, project: Project) -> bool:
        return all(project.property_stamps.get(name) == stamp for name, stamp in self.property_stamps.items())


def declare(file: File, renderer: Renderer) -> Declaration:
    """A file that cannot be read still declares its name, so that its readers are not blamed too."""
    project, place = renderer.project, Place(file.path, 1)
    declared = Declaration(file, file.stem, Settings(place), Report(file.stem))
    own: list[Block] = []
    try:
        _read(declared, own, renderer)
    except ProjectError as error:
        declared.report.add(error, place)
    name = next((layer["name"] for layer in reversed(own) if isinstance(layer.get("name"), str)), "")
    declared.name = declared.report.model = file.stem if project.dbt else name.strip() or file.stem
    defaults = project.defaults_for(declared.section, *file.folders, declared.name)
    declared.settings = _settings(declared, declared.name, defaults, own, project)
    _settle_materialization(declared)
    settings = declared.settings
    if declared.python and settings.outputs:
        shared = Block({key: settings.given[key] for key in _SHARED_BY_OUTPUTS if key in settings.given}, place)
        for name, block in settings.outputs.items():
            declared.outputs.append(
                _produced(declared, name, _settings(declared, name, [shared], [block], project), renderer)
            )
    else:
        declared.outputs.append(_produced(declared, declared.name, settings, renderer))
    return declared


def _read(declared: Declaration, own: list[Block], renderer: Renderer) -> None:
    file = declared.file
    if file.kind is Kind.SEED:
        return
    text = text_of(file.path, file.content)
    if file.kind is Kind.PYTHON:
        declared.text = text
        own.append(split_header(text, file.path, "#")[0])
        declared.python = read_python(text, file.path, declared.report)
        own += declared.python.config
        return
    header, declared.text = split_header(text, file.path, "--")
    own.append(header)
    declared.template = template = Template.of(declared.text, eager=renderer.project.dbt)
    if template.pieces is not None:
        calls = (each for each in template.pieces if isinstance(each, Call) and each.function == "config")
        own += [Block(call.keywords, Place(file.path, call.line)) for call in calls]
    elif "config" in template.text or renderer.macros_set_config:
        this = Relation(renderer.project.database, renderer.project.default_schema, file.stem, "{{ this }}")
        rendering = Rendering(declared.report, Place(file.path, 1), this, declared.settings.for_templates())
        own += renderer.render(template, rendering).config


def _settings(declared: Declaration, name: str, defaults: list[Block], own: list[Block], project: Project) -> Settings:
    declared.property_stamps[fold(name)] = project.property_stamps.get(fold(name))
    layers = (*defaults, *project.properties.get(fold(name), ()), *own)
    read_by_code = declared.python.strings if declared.python else ()
    return fields.merge(layers, declared.settings.place, declared.report, dbt=project.dbt, own=read_by_code)


def _settle_materialization(declared: Declaration) -> None:
    settings, is_sql = declared.settings, declared.file.kind is Kind.MODEL
    possible = ("table",) if declared.file.kind is Kind.SEED else ("table", "incremental")
    materialized = settings.given.setdefault("materialized", "view" if is_sql else "table")
    if not is_sql and materialized not in possible:
        # A folder's default is meant for its SQL models.
        if (place := settings.place_of("materialized")).path == declared.file.path:
            declared.report.error("bad_value", f"a Python model cannot be {materialized!r}", place, "use `table`")
        settings.given["materialized"] = "table"
    if settings.outputs and declared.file.kind is not Kind.PYTHON:
        declared.report.error("bad_value", "only a Python model can have `outputs`", settings.place_of("outputs"))


def _produced(declared: Declaration, name: str, settings: Settings, renderer: Renderer) -> Produced:
    project, report = renderer.project, declared.report
    table = naming.table_for(name, settings, report, renderer)
    if is_reserved(table.schema) or any(fold(each.alias) == fold(table.schema) for each in project.attachments):
        place = settings.places.get("schema_name") or settings.place_of("schema")
        report.error("reserved_schema", f"the schema name {table.schema!r} is reserved", place, "choose another")
    if settings.get("database", project.database) not in (project.database, "lake"):
        error = unsupported("building in another database", "remove `database`: every model is built in the lake")
        report.add(error, settings.place_of("database"))
    return Produced(name, table, settings)
