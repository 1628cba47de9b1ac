"""Reads and renders a model that is written in SQL, however it is materialized."""

from lakemill.tables import identifier
from lakemill_planner.config.files import text_of
from lakemill_planner.config.header import split_header
from lakemill_planner.config.owners import conventions_at
from lakemill_planner.config.relation import Relation
from lakemill_planner.config.yamltext import Block
from lakemill_planner.nodes.draft import Declaration, Draft
from lakemill_planner.nodes.node import BODY
from lakemill_planner.problems import Place
from lakemill_planner.render.deferring import Planned
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.render.template import Call, Template
from lakemill_planner.sql.text import tidy


def read(declared: Declaration, renderer: Renderer) -> None:
    file, project = declared.file, renderer.project
    header, declared.text = split_header(text_of(file.path, file.content), file.path, "--", project.fields.names)
    declared.layers.append(header)
    declared.body = template = Template.of(declared.text, eager=conventions_at(project, file.path).renders_comments)
    if template.pieces is not None:
        calls = (each for each in template.pieces if isinstance(each, Call) and each.function == "config")
        declared.layers += [Block(call.keywords, Place(file.path, call.line)) for call in calls]
    elif "config" in template.text or renderer.macros_set_config:
        this = Relation(project.database, project.default_schema, file.stem, "{{ this }}")
        rendering = Rendering(declared.report, Place(file.path, 1), this, declared.settings.for_templates())
        declared.layers += renderer.render(template, rendering).config


def add(draft: Draft) -> None:
    if draft.declared.body:
        full = rendered(draft)
        draft.node.add(BODY, ("sql",), full, draft.declared.text)
        draft.asks_if_incremental = full.rendering.asks_if_incremental


def rendered(draft: Draft, *, incremental: bool = False) -> Planned:
    """dbt lays a table out as its contract does, and a reader's `select * ... union all` goes by position."""
    node, columns = draft.node, draft.node.settings.columns
    is_ordered = draft.conventions.orders_by_contract and node.kind.stores_rows and node.settings.enforce_contract
    # A table of versions has columns that its query lacks.
    ordered = columns.values() if is_ordered and not node.kind.keeps_versions else ()
    names = ", ".join(identifier(column.name) for column in ordered)

    def in_contract_order(sql: str) -> str:
        # The star keeps any other column, for the contract to refuse.
        return f"SELECT {names}, * EXCLUDE ({names}) FROM ({tidy(sql)}\n)" if names else sql

    options = {"incremental": incremental, "in_batches": draft.in_batches}
    return draft.render(draft.declared.body, node.settings.place, wrap=in_contract_order, **options)
