"""Holds a model on its way to being a node: declared in the first pass, and drafted in the second."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lakemill.tables import Table
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.files import File
from lakemill_planner.config.owners import conventions_at
from lakemill_planner.config.relation import Relation
from lakemill_planner.config.yamltext import Block
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Place, Report
from lakemill_planner.render.deferring import Planned, planned
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.render.template import Template
from lakemill_planner.sql import scratch


class DeclaredOutput(NamedTuple):
    """Describes one table that a model builds."""

    # What `ref` calls it.
    name: str
    table: Table
    settings: Settings


@dataclass(eq=False)
class Declaration:
    """Holds a model's name, settings and tables, which must be known of every model before any `ref` is resolved."""

    file: File
    name: str
    settings: Settings
    report: Report
    # The layers of fields that the file itself sets.
    layers: list[Block] = field(default_factory=list)
    # The names of further fields, which its code reads.
    own_fields: Container[str] = ()
    text: str = ""
    # What its kind made of the file, such as a template. None if the file could not be read.
    body: Any = None
    # It builds the tables under `outputs`, and none of its own name.
    has_named_outputs: bool = False
    outputs: list[DeclaredOutput] = field(default_factory=list)
    # The stamps of the property files that its settings came from, by name.
    property_stamps: dict[str, str | None] = field(default_factory=dict)


class Draft:
    """Holds a node while its kinds fill it in."""

    def __init__(self, declared: Declaration, node: Node, renderer: Renderer) -> None:
        self.declared, self.node, self.renderer = declared, node, renderer
        self.conventions = conventions_at(renderer.project, declared.file.path)
        self.this = Relation(renderer.project.database, node.tables[0].schema, node.tables[0].name)
        self.asks_if_incremental = False
        # Its query runs for one batch of event time after another, over inputs narrowed to the batch.
        self.in_batches = False

    def render(self, template: Template, place: Place, *, wrap: Callable[[str], str] = str, **options: Any) -> Planned:
        """`wrap` makes the query from the rendered text. `options` are further fields of the `Rendering`."""
        this, settings = self.this, self.node.settings

        def recipe(renderer: Renderer, report: Report) -> Rendering:
            rendering = Rendering(
                report, place, this, settings.for_templates(), [*settings.columns.values()], **options
            )
            renderer.render(template, rendering)
            rendering.sql = wrap(rendering.sql)
            return rendering

        return planned(recipe, self.renderer, self.node.report, lambda: wrap("_"))

    def type_named(self, written: str, place: Place) -> str:
        """Returns DuckDB's own spelling of a type."""
        try:
            return str(scratch.type_named(written))
        except ValueError as error:
            self.node.report.error("bad_value", str(error), place)
            return ""
