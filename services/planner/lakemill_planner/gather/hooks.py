"""Gives a model its hooks, and makes the nodes of a project's own hooks and of an operation."""

from typing import Any, NamedTuple

from lakemill.hooks import RUN_END, RUN_START
from lakemill.v1.hooks_pb2 import Operation
from lakemill.v1.step_pb2 import MATERIALIZATION_OPERATION, Step
from lakemill_planner.config import values, yamltext
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.hooks import POST_HOOK, PRE_HOOK, SQL_HEADER, HookText, hook_texts
from lakemill_planner.config.project import Project
from lakemill_planner.dbt.hooks import run_end_names
from lakemill_planner.nodes import hooks
from lakemill_planner.nodes.draft import Draft
from lakemill_planner.nodes.hooks import NodeHook
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Place, ProjectError, Report, did_you_mean
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.sql.hook_syntax import MacroText


class RunHooks(NamedTuple):
    """Holds what a step without a model runs."""

    name: str
    texts: tuple[HookText, ...]
    # For an operation: its arguments, as YAML.
    arguments: str | None = None


def add_to_model(draft: Draft) -> None:
    node, written = draft.node, draft.node.settings.hooks
    if not written or node.is_ephemeral:
        return
    pre = sorted(written.get(PRE_HOOK, ()), key=lambda text: text.in_transaction)
    post = sorted(written.get(POST_HOOK, ()), key=lambda text: not text.in_transaction)
    for texts, is_post in ((pre, False), (written.get(SQL_HEADER, [])[-1:], False), (post, True)):
        for text in texts:
            _add(node, full := _of_model(draft, text, is_post, incremental=False))
            if full.planned.rendering.asks_if_incremental and node.step.HasField("incremental"):
                _add(node, batch := _of_model(draft, text, is_post, incremental=True))
                full.for_increment, batch.for_increment = False, True


def run_hooks(project: Project, operation: Operation, report: Report) -> list[RunHooks]:
    """As in dbt, the hooks of packages come first, in the order of their names, and the project's own last."""
    files = [*(project.packages[name].file for name in sorted(project.packages)), project.file]
    found = []
    for name in (RUN_START, RUN_END):
        texts: list[HookText] = []
        for file in files:
            with report.catching(name, file.place_of(name)):
                texts += hook_texts(file.get(name), file.place_of(name))
        found += [RunHooks(name, tuple(texts))] if texts else []
    return [*found, *([_operation(project, operation)] if operation.macro else [])]


def run_hooks_node(subject: RunHooks, renderer: Renderer) -> Node:
    place = subject.texts[0].place
    step = Step(model=subject.name, materialization=MATERIALIZATION_OPERATION, path=place.path)
    node, names = Node(subject.name, Settings(place), step, Report(subject.name)), dict[str, Any]()
    if subject.arguments is not None:
        with node.report.catching("--args", place):
            names["_arguments"] = values.mapping(
                yamltext.load(subject.arguments or "{}", place, renderer.project.conventions)
            )
    for text in subject.texts if not node.report.failed else ():

        def start(report: Report, place: Place = text.place) -> Rendering:
            return Rendering(report, place, is_snippet=True)

        more = run_end_names if subject.name == RUN_END else lambda _: names
        _add(node, hook := hooks.rendered(text, renderer, node.report, start, names=more))
        if subject.arguments is not None:
            # What an operation logs is shown by its run.
            hook.planned = hook.planned._replace(cause="is an operation", hash=subject.arguments)
            if any(isinstance(each, MacroText) for each in hook.readings):
                hint = "call it from `on-run-start`, so that the project's models have its macros"
                node.report.error("unsupported", "an operation cannot define a macro of DuckDB", place, hint)
    return node


def _operation(project: Project, operation: Operation) -> RunHooks:
    known = {
        f"{package.name}.{name}": each for package in project.packages.values() for name, each in package.macros.items()
    }
    known |= {f"{project.name}.{name}": each for name, each in project.macros.items()}
    # A bare name is the project's own macro, or else a package's.
    calls = {name.rpartition(".")[2]: name for name in known} | {name: name for name in known}
    if not (call := calls.get(operation.macro)):
        raise ProjectError(
            "unknown_macro", f"there is no macro named {operation.macro!r}", did_you_mean(operation.macro, calls)
        )
    # As in dbt, the text that the macro gives is not run.
    text = HookText(f"{{% set _ = {call.removeprefix(f'{project.name}.')}(**_arguments) %}}", known[call].place)
    return RunHooks(f"operation:{operation.macro}", (text,), operation.arguments)


def _of_model(draft: Draft, text: HookText, is_post: bool, incremental: bool) -> NodeHook:
    this, settings = draft.this, draft.node.settings

    def start(report: Report) -> Rendering:
        return Rendering(report, text.place, this, settings.for_templates(), incremental=incremental, is_snippet=True)

    return hooks.rendered(text, draft.renderer, draft.node.report, start, is_post=is_post)


def _add(node: Node, hook: NodeHook) -> None:
    rendering = hook.planned.rendering
    node.hooks.append(hook)
    node.refs |= rendering.refs
    node.sources |= rendering.sources
    node.remember(rendering)
