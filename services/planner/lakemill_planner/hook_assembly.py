"""Puts a node's hooks, and the settings that it runs with, into its step."""

from collections.abc import Iterable, Sequence

from lakemill.hooks import HOOKS, RUN_END, RUN_START, target_of
from lakemill.tables import Table
from lakemill.v1.hooks_pb2 import HookStatement, Setup
from lakemill.v1.manifest_pb2 import Manifest
from lakemill.v1.step_pb2 import Step
from lakemill_planner.graph import Graph
from lakemill_planner.memo import digest
from lakemill_planner.nodes.hooks import NodeHook, decides_rows
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report
from lakemill_planner.sql.definitions import Definitions
from lakemill_planner.sql.hook_vetting import Vetted


def add_hooks(step: Step, node: Node) -> None:
    """A step with no settings and no hook that does anything keeps its hash."""
    for index, hook in enumerate(node.hooks):
        statements, place = (each.statement for each in hook.vetted), f"{hook.place.path}:{hook.place.line}"
        step.hooks.add(is_post=hook.is_post, for_increment=hook.for_increment, statements=statements, place=place)
        if hook.planned.cause:
            step.deferred.add(model=node.name, path=(HOOKS, str(index)), cause=hook.planned.cause)
    # What a deferred hook reads is noted when it is rendered.
    settled = [each for hook in node.hooks if not hook.planned.cause for each in hook.vetted]
    inputs, volatility = read_by(settled, node.tables)
    known = set(map(Table.of, step.inputs))
    step.inputs.extend(table.message for table in inputs if table not in known)
    step.volatility = step.volatility or volatility
    settings = repr(sorted(node.shared.settings.items())) if node.shared.settings else ""
    if parts := [part for part in (settings, *map(_hash, node.hooks)) if part]:
        step.hash = digest(step.hash, *parts)
    for test in step.tests if settings else ():
        test.hash = digest(test.hash, settings)


def read_by(statements: Sequence[Vetted], own: Sequence[Table]) -> tuple[list[Table], str]:
    """Returns the inputs and the volatility that these statements add to their step."""
    queries = [each.query for each in statements if each.query and decides_rows(each, own)]
    written = {*own, *(target_of(each.statement) for each in statements)}
    inputs = {table: None for query in queries for table in query.tables if table not in written}
    return list(inputs), next((f"has a hook that {query.volatility}" for query in queries if query.volatility), "")


def add_to_manifest(
    manifest: Manifest, shared: Definitions, run_nodes: list[Node], graph: Graph, report: Report
) -> None:
    _check_targets([*run_nodes, *graph.order], graph.producers, report)
    if (setup := _setup(shared, [*run_nodes, *graph.order])).ByteSize():
        manifest.setup.CopyFrom(setup)
    for node in run_nodes:
        step = Step()
        step.CopyFrom(node.step)
        add_hooks(step, node)
        effects = {each.effect for hook in step.hooks for each in hook.statements}
        if step.model not in (RUN_START, RUN_END):
            manifest.operation.CopyFrom(step)
        # Hooks that only define things need no step, since every session has what they define.
        elif step.deferred or effects - {HookStatement.EFFECT_SET}:
            manifest.run_hooks.append(step)


def _setup(shared: Definitions, nodes: Sequence[Node]) -> Setup:
    extensions, macros = set(shared.extensions), dict(shared.stored)
    own = [each.query for node in nodes for each in node.statements.values()]
    tests = [test.statement.query for node in nodes for test in node.tests]
    hooks = [each.query for node in nodes for hook in node.hooks for each in hook.vetted]
    for query in filter(None, (*own, *tests, *hooks)):
        extensions |= query.extensions
        macros |= query.definitions.stored if query.definitions is not shared else {}
    return Setup(
        extensions=sorted(extensions), settings=shared.settings, macros=[macros[name] for name in sorted(macros)]
    )


def _check_targets(nodes: Iterable[Node], producers: dict[Table, Node], report: Report) -> None:
    """Whether a hook made any other table is known only in the run."""
    for node in nodes:
        for hook in node.hooks:
            for table in filter(None, (target_of(each.statement) for each in hook.vetted)):
                if (model := producers.get(table, node)) is not node:
                    message = f"a hook may not write to {table}, which the model {model.name} builds"
                    report.error("not_allowed", message, hook.place, f"move the statement to a hook of {model.name}")


def _hash(hook: NodeHook) -> str:
    parts: list[str | bytes] = [hook.planned.hash] if hook.planned.cause else []
    for statement, query in () if hook.planned.cause else hook.vetted:
        if statement.effect != HookStatement.EFFECT_NOTE:
            bare = HookStatement()
            bare.CopyFrom(statement)
            # A query's own hash leaves out its comments and its layout.
            bare.ClearField("sql")
            bare.export.ClearField("sql")
            parts += (bare.SerializeToString(deterministic=True), query.hash if query else "")
    return digest(repr((hook.is_post, hook.for_increment)), *parts) if parts else ""
