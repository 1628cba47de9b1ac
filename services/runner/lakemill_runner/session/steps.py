"""One step inside the open transaction: unit tests, the build, the contract, comments and data tests."""

import re

import duckdb

from lakemill.kinds import kind_of
from lakemill.tables import Table, fold, identifier
from lakemill.v1.step_pb2 import Output
from lakemill_common.column_rules import contract_breaches
from lakemill_runner.faults import refusal
from lakemill_runner.session import copies, freshness, renames, reuse, unit_tests
from lakemill_runner.session.ducklake import table_layout
from lakemill_runner.session.hooks import Hooks
from lakemill_runner.session.kinds import StepRun
from lakemill_runner.session.refresh.workspace import Workspace


def run_step(run: StepRun, space: Workspace) -> None:
    data_tests = [test for test in run.step.tests if not test.HasField("unit")]
    if not unit_tests.all_pass(run.work, [test for test in run.step.tests if test.HasField("unit")]):
        return
    missing = [table for table, found in run.targets.items() if not found]
    if missing and kind_of(run.step).owns_tables and not run.request.build:
        if data_tests:
            raise refusal(f"{missing[0]} has not been built: run `lakemill build` first")
        return
    try:
        is_copy = copies.start_from_production(run)
        renames.carry_over(run.work, run.request)
        run.work.layouts = {Table.of(each.target): each.layout for each in run.step.outputs if each.HasField("layout")}
        (hooks := Hooks(run)).run(is_post=False)
        if run.request.build and not run.step.HasField("sql"):
            run.templates.fill("python")
            run.templates.fill("incremental")
        replaced = run.request.build and (reuse.write(space, run) or is_copy)
        if run.request.comment and not replaced and kind_of(run.step).stores_rows:
            replaced = _lay_out_anew(run)
    except duckdb.Error as error:
        error.add_note(_place(run, error))
        raise
    hooks.run(is_post=True)
    run.work.database.restore()
    progress = run.work.outcome.slice.progress
    is_held = progress.done < progress.total and (run.request.slice.is_held or progress.replaces_table)
    for output in run.step.outputs:
        if output.enforce_contract:
            _check_contract(run, output)
        # A table that is replaced loses its comments.
        if replaced or run.request.comment:
            _comment(run, output, replaced)
    if run.step.HasField("freshness"):
        freshness.measure(run.work, run.step)
    run.tests.run(() if is_held else data_tests)


def _lay_out_anew(run: StepRun) -> bool:
    """Rewrites the tables whose layout has changed, from their own rows, and says whether there were any."""
    work, snapshot = run.work, run.work.lake.current_snapshot()
    outdated = [
        table
        for output, (table, existing) in zip(run.step.outputs, run.targets.items(), strict=True)
        if existing and not table_layout.are_alike(table_layout.stored(work.lake, table, snapshot), output.layout)
    ]
    for table in outdated:
        work.create_table(table, f"FROM {table.sql}")
        work.note(f"rewrote {table} in its new layout")
        work.outcome.wrote = True
    return bool(outdated)


def _place(run: StepRun, error: duckdb.Error) -> str:
    """Returns the model's file, and the line if DuckDB names one within the model's part of the statement."""
    step, statements = run.step, run.work.outcome.statements
    before, sql, _ = statements[-1].sql.partition(step.sql) if statements and step.sql else ("", "", "")
    if sql and (quoted := re.search(r"\nLINE (\d+):", str(error))):
        from_end = (before + sql).count("\n") + 2 - int(quoted[1])
        if 0 < from_end <= len(step.source_lines):
            return f"{step.path}:{step.source_lines[-from_end]}"
    return step.path


def _check_contract(run: StepRun, output: Output) -> None:
    shape, breaches = run.work.shape(f"FROM {Table.of(output.target).sql}"), []
    for name, promised, actual in contract_breaches(output, shape, duckdb.sqltype):
        state = "missing" if not actual else f"{actual}, not {promised}" if promised else "not declared"
        breaches.append(f"{identifier(name)} is {state}")
    if breaches:
        raise refusal(
            f"{output.name} breaks its contract: {'; '.join(breaches)}. Change the model or the contract",
            "it breaks its contract",
        )


def _comment(run: StepRun, output: Output, replaced: bool) -> None:
    target = Table.of(output.target)
    described = {fold(column.name): column.description for column in output.columns if column.description}
    names = [name for name, _ in run.work.shape(f"FROM {target.sql}")] if described or not replaced else []
    # A table that stays may carry comments whose descriptions are gone.
    columns = {name: described.get(fold(name), "") for name in names if fold(name) in described or not replaced}
    run.work.comment(target, kind_of(run.step).is_view, output.description or (None if replaced else ""), columns)
