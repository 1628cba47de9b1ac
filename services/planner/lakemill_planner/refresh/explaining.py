"""Says at plan time whether each table could be refreshed, and holds `refresh_mode: incremental` to its word."""

from collections.abc import Callable, Collection, Mapping

from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import Manifest
from lakemill.v1.refresh_pb2 import RefreshOutlook, RefreshQuestion
from lakemill.v1.step_pb2 import REFRESH_MODE_INCREMENTAL, Step
from lakemill_common.refreshing import STORED_IN_ORDER, must_keep_order, refresh_obstacle
from lakemill_planner.problems import Place, Report
from lakemill_planner.refresh.recipes import recipe_for

Shapes = Mapping[Table, tuple[tuple[str, str], ...] | None]


def explain(manifest: Manifest, shapes: Shapes, most: int, report: Report) -> None:
    """Gives the manifest an outlook for each table, unless there are over `most`. Each takes about 10 ms."""
    tables = [model.step for model in manifest.models if kind_of(model.step).is_refreshable]
    required = [step for step in tables if step.refresh_mode == REFRESH_MODE_INCREMENTAL]
    explained = tables if len(tables) <= most else []
    if not (explained or required):
        return
    views = _views(manifest)
    for step in explained:
        manifest.refresh_outlooks[step.model].CopyFrom(_outlook(step, views, shapes))
    for step in required:
        if obstacle := _outlook(step, views, shapes).obstacle:
            hint = "rewrite that part, or set `refresh_mode: auto`"
            report.error("cannot_refresh", f"{step.model} cannot be refreshed: {obstacle}", Place(step.path), hint)


def outlooks(
    manifest: Manifest, models: Collection[str], shapes_of: Callable[[list[Table]], Shapes]
) -> dict[str, RefreshOutlook]:
    """Explains some tables of a manifest that was planned earlier."""
    steps, views = [model.step for model in manifest.models if model.name in models], _views(manifest)
    shapes = shapes_of(list({Table.of(name) for step in (*steps, *views.values()) for name in step.inputs}))
    return {step.model: _outlook(step, views, shapes) for step in steps}


def _views(manifest: Manifest) -> dict[Table, Step]:
    steps = (model.step for model in manifest.models if kind_of(model.step).is_view)
    return {Table.of(step.outputs[0].target): step for step in steps}


def _outlook(step: Step, views: Mapping[Table, Step], shapes: Shapes) -> RefreshOutlook:
    """It is empty if that cannot be told before the run."""
    if obstacle := refresh_obstacle(step):
        return RefreshOutlook(obstacle=obstacle)
    question, waiting, seen = RefreshQuestion(sql=step.sql), list(step.inputs), set()
    for name in waiting:
        if (table := Table.of(name)) in seen:
            continue
        seen.add(table)
        source, view, shape = question.inputs.add(name=name), views.get(table), shapes.get(table)
        if view and view.volatility:
            return RefreshOutlook(obstacle=f"it reads the view {table}, which {view.volatility}")
        if not shape:
            return RefreshOutlook()
        if view:
            source.view_sql = view.sql
            waiting += view.inputs
        for column, kind in () if view else shape:
            source.columns.add(name=column, type=kind)
    recipe = recipe_for(question)
    replacements = [] if must_keep_order(step) else recipe.replacements
    if not (replacements or recipe.foldings):
        return RefreshOutlook(obstacle=recipe.obstacle or STORED_IN_ORDER)
    outlook = RefreshOutlook(key=replacements[0].key if replacements else "", folds=bool(recipe.foldings))
    traced = {tie.term.scan for each in replacements for tie in each.ties}
    untraced = (Table.of(scan.table.name) for number, scan in enumerate(recipe.scans) if number not in traced)
    outlook.rebuilt_after.extend(table.message for table in dict.fromkeys(untraced) if not outlook.folds)
    return outlook
