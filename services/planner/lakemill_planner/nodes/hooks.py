"""Renders hooks, and vets them once it is known what the project's hooks define."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from lakemill.hooks import CREATING, target_of
from lakemill.tables import Table, fold
from lakemill.v1.hooks_pb2 import HookStatement
from lakemill_planner.config.hooks import HookText
from lakemill_planner.problems import Place, ProjectError, Report, unsupported
from lakemill_planner.render.deferring import Planned, planned
from lakemill_planner.render.inquiry import Inquiry, Rows, Trial
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.render.template import Template
from lakemill_planner.sql import engine_settings, hook_syntax, hook_vetting, policy, vetting
from lakemill_planner.sql.cursor import split
from lakemill_planner.sql.hook_syntax import Action, Load, MacroText, Reading
from lakemill_planner.sql.hook_vetting import Vetted
from lakemill_planner.sql.vetting import Scope

# The text of a deferred hook may be incomplete, as with a loop over `results` that has had no turn.
_INCOMPLETE = ("syntax_error", "not_one_query")


@dataclass(eq=False)
class NodeHook:
    """Holds one hook of a node, as the plan rendered it."""

    is_post: bool
    planned: Planned
    place: Place
    # Set if it was rendered for only one answer of `is_incremental()`.
    for_increment: bool | None = None
    # An extension that cannot be had is only warned of.
    is_lenient: bool = False
    readings: list[Reading] = field(default_factory=list)
    vetted: list[Vetted] = field(default_factory=list)

    @contextlib.contextmanager
    def reporting(self, report: Report) -> Iterator[None]:
        """What is wrong with a rendering that stopped short shows in the run, if it is still wrong then."""
        try:
            yield
        except ProjectError as error:
            if not (self.planned.is_sketch or (self.planned.cause and error.code in _INCOMPLETE)):
                report.error(error.code, f"in a hook: {error.message}", self.place, error.hint)


class _Capturing:
    """Stands before a plan's inquiry, and keeps the statements that a hook runs with `run_query` as its own."""

    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self.scripts = inquiry, list[str]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inquiry, name)

    def query(self, sql: str) -> Rows:
        if hook_syntax.is_query(sql):
            return self._inquiry.query(sql)
        self.scripts.append(sql)
        return Rows((), [])


def rendered(
    text: HookText,
    renderer: Renderer,
    report: Report,
    start: Callable[[Report], Rendering],
    *,
    is_post: bool = False,
    names: Callable[[Renderer], Mapping[str, Any]] = lambda _: {},
) -> NodeHook:
    """`start` makes the `Rendering`, and `names` gives further names that the template may use."""
    template = Template.of(renderer.as_sql(text.sql), eager=renderer.project.conventions.renders_comments)

    def recipe(renderer: Renderer, report: Report) -> Rendering:
        inquiry, capturing = renderer.inquiry, _Capturing(renderer.inquiry)
        renderer.inquiry = cast(Inquiry, capturing) if isinstance(inquiry, Trial) else inquiry
        # As in dbt, the macros that it calls see these names too.
        added = {name: value for name, value in names(renderer).items() if name not in renderer.names}
        for name, value in added.items():
            renderer.names[name] = value
        try:
            rendering = renderer.render(template, start(report))
        finally:
            for name in added:
                del renderer.names[name]
            renderer.inquiry = inquiry
        rendering.sql = "\n;".join([*capturing.scripts, rendering.sql])
        return rendering

    # A hook that asks about a table is left to the run, since an earlier statement may have changed that table.
    adapter, renderer.adapter = renderer.adapter, None
    hook = NodeHook(is_post, planned(recipe, renderer, report), text.place)
    renderer.adapter = adapter
    hook.is_lenient = renderer.project.conventions.tolerates_mistakes
    with hook.reporting(report):
        for statement in () if hook.planned.rendering.failed else split(vetting.prepared(hook.planned.rendering.sql)):
            with hook.reporting(report):
                hook.readings.append(hook_syntax.read(statement))
    return hook


def shared_scope(scope: Scope, run_start: Iterable[NodeHook], others: Iterable[NodeHook]) -> Scope:
    """Adds what hooks define for the whole project. Each fault is reported when its own node is vetted."""
    readings = [(each, True) for hook in run_start for each in hook.readings]
    readings += ((each, False) for hook in others for each in hook.readings if not isinstance(each, Action))
    for reading, is_first in sorted(readings, key=lambda pair: not isinstance(pair[0], Load)):
        with contextlib.suppress(ProjectError):
            if isinstance(reading, Load):
                scope = hook_vetting.with_extension(scope, reading.extension)
            elif isinstance(reading, Action):
                scope = _with_setting(scope, reading, {})
            elif is_first or not (reading.is_temporary or hook_vetting.macro_key(reading) in scope.definitions.macros):
                scope = hook_vetting.with_macro(scope, reading)
    return scope


def vet_hooks(hooks: Sequence[NodeHook], own: Sequence[Table], scope: Scope, report: Report) -> Scope:
    """Vets a node's hooks in order, and returns the scope of its model, which comes after those that precede it."""
    shared = for_model = scope
    for hook in hooks:
        for reading in hook.readings:
            with hook.reporting(report):
                try:
                    scope, vetted = vet_reading(reading, scope, shared)
                except ProjectError as error:
                    if not (isinstance(reading, Load) and hook.is_lenient):
                        raise
                    report.warn("extension_left_out", error.message, hook.place, error.hint)
                else:
                    hook.vetted += [vetted] if vetted else []
        for_model = for_model if hook.is_post else scope
    for hook in hooks:
        with hook.reporting(report):
            check_exports(hook.vetted, hook, hooks, own)
    return for_model


def vet_rendered(script: str, hook: NodeHook, scope: Scope, shared: Scope) -> tuple[Scope, list[Vetted]]:
    """Vets what a run has rendered. By then its sessions have their extensions, and its models their macros."""
    planned_macros, found = {*scope.definitions.stored, *shared.definitions.stored}, []
    for reading in map(hook_syntax.read, split(vetting.prepared(script))):
        if isinstance(reading, Load) and reading in hook.readings:
            continue
        scope, vetted = vet_reading(reading, scope, shared)
        is_new = not scope.definitions.extensions.keys() <= shared.definitions.extensions.keys()
        if is_new or not planned_macros.issuperset(scope.definitions.stored):
            hint = "define it in a hook of `on-run-start` that runs no query and reads no clock"
            raise unsupported("an extension or a macro that only the run can tell", hint)
        found += [vetted] if vetted else []
    return scope, found


def vet_reading(reading: Reading, scope: Scope, shared: Scope) -> tuple[Scope, Vetted | None]:
    """Returns the scope of what follows the statement, and the statement if a session has to see it."""
    if isinstance(reading, Load):
        return hook_vetting.with_extension(scope, reading.extension), None
    if isinstance(reading, MacroText):
        # The shared scope may hold this very macro, which must not be taken for the function that it wraps.
        key, macros = hook_vetting.macro_key(reading), scope.definitions.macros
        if macros.get(key) is shared.definitions.macros.get(key):
            scope = hook_vetting.defining(scope, macros={name: each for name, each in macros.items() if name != key})
        return hook_vetting.with_macro(scope, reading), None
    vetted = hook_vetting.vet(reading, scope)
    if reading.is_temporary:
        scope = hook_vetting.defining(scope, temporary=scope.definitions.temporary | {fold(reading.target[-1])})
    elif vetted.statement.effect == HookStatement.EFFECT_SET_VARIABLE:
        scope = hook_vetting.defining(scope, has_variables=True)
    return _with_setting(scope, reading, shared.definitions.settings), vetted


def decides_rows(vetted: Vetted, own: Sequence[Table]) -> bool:
    """Whether a model is out of date once what this statement reads has changed. It is not for the entry in a log."""
    statement, target = vetted.statement, target_of(vetted.statement)
    if statement.effect in (HookStatement.EFFECT_NOTE, HookStatement.EFFECT_QUERY, HookStatement.EFFECT_COMMENT):
        return False
    is_entry = statement.effect == HookStatement.EFFECT_CHANGE_ROWS or statement.head.endswith("IF NOT EXISTS")
    return not (is_entry and target and target not in own) or bool(vetted.query and vetted.query.outside)


def created_by(hooks: Iterable[NodeHook]) -> list[Table]:
    statements = (each.statement for hook in hooks for each in hook.vetted)
    return [table for each in statements if each.effect in CREATING and (table := target_of(each))]


def alters(hooks: Iterable[NodeHook], own: Sequence[Table]) -> bool:
    """Whether a hook may leave the model's table with other columns than its query gives."""
    statements = (each.statement for hook in hooks if hook.is_post for each in hook.vetted)
    return any(each.effect in (HookStatement.EFFECT_ALTER, *CREATING) and target_of(each) in own for each in statements)


def _with_setting(scope: Scope, action: Action, usual: Mapping[str, str]) -> Scope:
    if action.statement.effect != HookStatement.EFFECT_SET:
        return scope
    if not (statement := hook_vetting.vet(action, scope).statement).setting:
        return scope
    value = statement.value if statement.HasField("value") else usual.get(statement.setting)
    settings = engine_settings.changed(dict(scope.definitions.settings), statement.setting, value)
    return hook_vetting.defining(scope, settings=settings)


def check_exports(
    statements: Sequence[Vetted], hook: NodeHook, hooks: Sequence[NodeHook], own: Sequence[Table]
) -> None:
    """An export shows the lake as it is committed, so one that was meant to save rows before they go would not."""
    later = [*statements, *(each for other in hooks[hooks.index(hook) + 1 :] for each in other.vetted)]
    for index, (statement, query) in enumerate(statements):
        if statement.HasField("export") and query:
            changing = (
                each.statement for each in later[index:] if each.statement.effect != HookStatement.EFFECT_COMMENT
            )
            if changed := query.tables.keys() & {*map(target_of, changing), *(() if hook.is_post else own)}:
                hint = "an export is written after the commit: export last, or first copy the rows to another table"
                raise policy.refusal(f"exporting {min(map(str, changed))} before it is changed", hint)
