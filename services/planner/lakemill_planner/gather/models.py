"""Makes the node of a declared model. Every table's name is known by now, so its SQL and tests can be rendered."""

from lakemill.tables import Table, fold
from lakemill.v1.step_pb2 import (
    VERSION_STANDING_LATEST,
    VERSION_STANDING_OLD,
    VERSION_STANDING_PRERELEASE,
    Column,
    Output,
    Step,
    TableName,
)
from lakemill_planner import kinds
from lakemill_planner.config import table_layout
from lakemill_planner.config.fields import MATERIALIZATIONS, Settings
from lakemill_planner.config.relation import Relation
from lakemill_planner.gather import hooks
from lakemill_planner.nodes import data_tests, exports
from lakemill_planner.nodes.draft import Declaration, DeclaredOutput, Draft
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report, did_you_mean
from lakemill_planner.render.renderer import Renderer


def model_node(declared: Declaration, renderer: Renderer) -> Node:
    settings, file = declared.settings, declared.file
    built_as = kinds.by_name()[settings.get("materialized")].built_as(settings, renderer.project)
    step = Step(model=declared.name, materialization=MATERIALIZATIONS[built_as], path=file.path)
    step.compute_profile = settings.get("compute_profile", "")
    step.always_full_refresh = settings.get("full_refresh") is True
    step.reads_in_order = renderer.project.conventions.keeps_row_order
    targets = {fold(each.name): (renderer.targets or {})[fold(each.name)] for each in declared.outputs}
    tables = [targets[fold(each.name)].table for each in declared.outputs]
    node = Node(declared.name, settings, step, Report(declared.name), tables, looked_up=targets)
    if version := renderer.project.version_in(file.path):
        other = VERSION_STANDING_PRERELEASE if version.is_prerelease else VERSION_STANDING_OLD
        step.version_standing = VERSION_STANDING_LATEST if version.is_latest else other
    draft = Draft(declared, node, renderer)
    draft.in_batches = kinds.by_name()[built_as].runs_in_batches(settings)
    kinds.of_declaration(declared).add_body(draft)
    kinds.by_name()[built_as].configure(draft)
    hooks.add_to_model(draft)
    _warn_of_idle_fields(settings, built_as, node.report)
    _refuse_foreign_fields(draft, built_as)
    for output, table in zip(declared.outputs, tables, strict=True):
        if not node.is_ephemeral:
            step.outputs.append(_output(output, draft))
            _add_exports(output.settings, step.outputs[-1], draft)
        tested = Relation(draft.this.database, table.schema, table.name, is_planned=True)
        data_tests.add_declared(node, output.name, output.settings, tested, file.folders, renderer)
    if settings.get("export") and (node.is_ephemeral or declared.has_named_outputs):
        hint = "make it a view" if node.is_ephemeral else "set it under each of its `outputs`"
        node.report.error("bad_export", "`export` has no table to write here", settings.place_of("export"), hint)
    return node


def _add_exports(settings: Settings, output: Output, draft: Draft) -> None:
    step, report, materialized = draft.node.step, draft.node.report, draft.node.settings.get("materialized")
    try:
        step.exports.extend(kinds.by_name()[materialized].own_exports(draft, output))
        step.exports.extend(exports.declared(each, output) for each in settings.get("export", ()))
    except ValueError as error:
        report.error("bad_export", f"the export {error}", settings.place_of("export"), getattr(error, "hint", ""))


def _warn_of_idle_fields(settings: Settings, built_as: str, report: Report) -> None:
    for name, rules in kinds.by_name().items():
        for key in rules.telling_fields:
            if name != built_as and key in settings.given and settings.place_of(key).path == settings.place.path:
                message = f"`{key}` has no effect on a {settings.get('materialized')}"
                report.warn("idle_field", message, settings.place_of(key), f"set `materialized: {name}`")


def _refuse_foreign_fields(draft: Draft, built_as: str) -> None:
    settings, report = draft.node.settings, draft.node.report
    for name, rules in () if draft.conventions.allows_unknown_fields else kinds.by_name().items():
        for key in rules.exclusive_fields:
            if name != built_as and key in settings.given and key not in draft.declared.own_fields:
                others = draft.renderer.project.fields.names.difference(rules.exclusive_fields)
                hint = did_you_mean(key, others, f"set `materialized: {name}`, or remove it")
                report.error("unknown_field", f"`{key}` is a field of a {name}", settings.place_of(key), hint)


def _earlier_name(written: str, table: Table, draft: Draft) -> TableName:
    """Each target of a dbt profile has schemas of its own, and must not take another's table unasked."""
    schema, _, name = written.rpartition(".")
    usual = table.schema if draft.conventions.target_from_profile else ""
    return TableName(schema=schema.strip('"') or usual, name=name.strip('"'))


def _lay_out(output: Output, settings: Settings, draft: Draft) -> None:
    node, keys = draft.node, {key: read(settings.get(key) or []) for key, read in table_layout.FIELDS.items()}
    if node.kind.stores_rows:
        if any(keys.values()):
            output.layout.CopyFrom(kinds.of_declaration(draft.declared).layout(**keys))
        return
    for key in filter(keys.get, keys):
        if settings.place_of(key).path == settings.place.path:
            message = f"`{key}` has no effect on a {settings.get('materialized')}"
            node.report.warn("idle_field", message, settings.place_of(key), "set `materialized: table`")


def _output(declared: DeclaredOutput, draft: Draft) -> Output:
    settings, report = declared.settings, draft.node.report
    output = Output(name=declared.name, target=declared.table.message, enforce_contract=settings.enforce_contract)
    output.description = settings.get("description", "").strip()
    if old := settings.get("renamed_from"):
        output.renamed_from.CopyFrom(_earlier_name(old, declared.table, draft))
    _lay_out(output, settings, draft)
    for column in settings.columns.values():
        kind = draft.type_named(column.type, column.place) if column.type and settings.enforce_contract else ""
        output.columns.append(
            Column(name=column.name, type=kind, description=column.description, renamed_from=column.renamed_from)
        )
        if settings.enforce_contract and not column.type:
            message = f"the contract gives no type for {column.name!r}"
            report.error("bad_contract", message, column.place, "set its `data_type`")
    if settings.enforce_contract and not settings.columns:
        hint = "list them under `columns`, each with its type"
        report.error("bad_contract", "the contract has no columns", settings.place_of("contract"), hint)
    return output
