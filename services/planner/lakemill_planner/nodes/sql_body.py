"""Reads and renders a model that is written in SQL, however it is materialized."""

from lakemill.tables import identifier
from lakemill_planner.config.files import text_of
from lakemill_planner.config.header import split_header
from lakemill_planner.config.relation import Relation
from lakemill_planner.config.yamltext import Block
from lakemill_planner.nodes.draft import Declaration, Draft
from lakemill_planner.nodes.node import BODY
from lakemill_planner.problems import Place, Report, unsupported
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.render.template import Call, Template
from lakemill_planner.sql.text import tidy


def read(declared: Declaration, renderer: Renderer) -> None:
    file, project = declared.file, renderer.project
    header, declared.text = split_header(text_of(file.path, file.content), file.path, "--", project.fields.names)
    declared.layers.append(header)
    declared.body = template = Template.of(declared.text, eager=project.conventions.renders_comments)
    if template.pieces is not None:
        calls = (each for each in template.pieces if isinstance(each, Call) and each.function == "config")
        declared.layers += [Block(call.keywords, Place(file.path, call.line)) for call in calls]
    elif "config" in template.text or renderer.macros_set_config:
        this = Relation(project.database, project.default_schema, file.stem, "{{ this }}")
        rendering = Rendering(declared.report, Place(file.path, 1), this, declared.settings.for_templates())
        declared.layers += renderer.render(template, rendering).config


def add(draft: Draft) -> None:
    if draft.declared.body:
        full = draft.render(draft.declared.body, draft.node.settings.place)
        _refuse_other_refresh(draft, full)
        draft.node.add(BODY, ("sql",), in_contract_order(draft, full), draft.declared.text)
        draft.asks_if_incremental = full.asks_if_incremental


def in_contract_order(draft: Draft, rendering: Rendering) -> Rendering:
    """dbt lays a table out as its contract does, and a reader's `select * ... union all` goes by position."""
    node, columns = draft.node, draft.node.settings.columns
    if draft.conventions.orders_by_contract and node.kind.stores_rows and node.settings.enforce_contract and columns:
        names = ", ".join(identifier(column.name) for column in columns.values())
        # The star keeps any other column, for the contract to refuse.
        rendering.sql = f"SELECT {names}, * EXCLUDE ({names}) FROM ({tidy(rendering.sql)}\n)"
    return rendering


def _refuse_other_refresh(draft: Draft, full: Rendering) -> None:
    """One query serves both a full refresh and a first build, in which dbt's should_full_refresh() is false."""
    if not full.asks_if_refreshing or full.failed or draft.node.settings.get("full_refresh") is False:
        return
    refresh = Rendering(Report(), full.place, full.this, full.settings, full_refresh=True)
    draft.renderer.render(draft.declared.body, refresh)
    draft.node.report.include_needs(refresh.report)
    if refresh.failed or refresh.sql.split() != full.sql.split():
        hint = "a first build and a full refresh run the same SQL: use is_incremental(), or a variable"
        error = unsupported("a model whose SQL depends on `should_full_refresh()`", hint)
        draft.node.report.add(error, full.asks_if_refreshing)
