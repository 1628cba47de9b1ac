"""Runs the hooks of one step, inside its transaction."""

import duckdb

from lakemill.hooks import CREATING, HOOKS, target_of
from lakemill.kinds import kind_of
from lakemill.tables import Table, identifier
from lakemill.v1.hooks_pb2 import Hook, HookStatement
from lakemill_common.storage import is_plain, storable
from lakemill_runner.faults import refusal
from lakemill_runner.session import exports
from lakemill_runner.session.kinds import StepRun


class Hooks:
    """Carries out hook statements, each only on a table that it may write, and notes in the outcome what they did."""

    def __init__(self, run: StepRun) -> None:
        self._run, self._work, self._outcome = run, run.work, run.work.outcome
        self._writable = {*run.targets, *map(Table.of, run.request.hook_tables)}
        has_rows = any(each and not each.is_view for each in run.targets.values())
        self._is_increment = has_rows and not run.request.full_refresh

    def run(self, is_post: bool) -> None:
        if not (self._run.request.build and self._run.step.hooks):
            return
        step, templates = self._run.step, self._run.templates
        deferred = {tuple(each.path): each for each in step.deferred}
        for index, hook in enumerate(step.hooks):
            if hook.is_post != is_post or (hook.HasField("for_increment") and hook.for_increment != self._is_increment):
                continue
            try:
                template = deferred.get((HOOKS, str(index)))
                part = templates.rendered(template, self._carry_out) if template else None
                self._carry_out(part.hooks[0] if part else hook)
            except duckdb.Error as error:
                error.add_note(f"in the hook at {hook.place}")
                raise

    def _carry_out(self, hook: Hook) -> None:
        work = self._work
        for statement in hook.statements:
            work.note(*filter(None, [statement.note]))
            if (target_of(statement) or statement.effect == HookStatement.EFFECT_EXPORT) and not self._is_turn_of(hook):
                continue
            match statement.effect:
                case HookStatement.EFFECT_NOTE:
                    pass
                case HookStatement.EFFECT_SET:
                    work.database.override(statement.setting, statement.value if statement.HasField("value") else None)
                case HookStatement.EFFECT_EXPORT:
                    exports.check(work, statement.export)
                    self._outcome.exports.append(statement.export)
                    self._outcome.exports[-1].settings.update(work.database.settings.current)
                case HookStatement.EFFECT_QUERY:
                    work.fetch(statement.sql, _discard)
                case HookStatement.EFFECT_SET_VARIABLE:
                    work.database.variables.add(statement.setting)
                    work.run(f"{statement.head} (\n{statement.sql[statement.skip :]}\n)")
                case _ if target := target_of(statement):
                    self._write(statement, target)
                case _:
                    self._write_temporary(statement)

    def _is_turn_of(self, hook: Hook) -> bool:
        """As in dbt, hooks write before the first batch and after the last. What only prepares the session recurs."""
        progress = self._outcome.slice.progress
        return progress.done == progress.total if hook.is_post else not self._run.request.slice.HasField("progress")

    def _write_temporary(self, statement: HookStatement) -> None:
        name = f"temp.main.{identifier(statement.table)}"
        self._work.run(_text(statement, name, statement.sql))
        if statement.effect in CREATING:
            kind = "VIEW" if statement.effect == HookStatement.EFFECT_CREATE_VIEW else "TABLE"
            self._work.at_end.append(f"DROP {kind} IF EXISTS {name}")

    def _write(self, statement: HookStatement, target: Table) -> None:
        work, sql, existed = self._work, statement.sql, self._exists(target)
        if existed and target not in self._writable:
            raise refusal(
                f"a hook may not write to {target}, which this project's hooks did not make. Write to another table, "
                "or take this one over with --adopt"
            )
        if statement.head.endswith("IF NOT EXISTS" if existed else "IF EXISTS"):
            return
        if statement.effect in CREATING:
            work.ensure_schema(target.schema)
        if statement.effect == HookStatement.EFFECT_CREATE_VIEW:
            sql = work.storing_macros(sql)
        elif statement.effect == HookStatement.EFFECT_CREATE_TABLE and sql:
            sql = storable(sql, work.shape(sql)).sql
        if statement.effect == HookStatement.EFFECT_CHANGE_ROWS:
            if not work.write(_text(statement, target.sql, sql)):
                return
        else:
            work.run(_text(statement, target.sql, sql))
        if statement.effect == HookStatement.EFFECT_CREATE_TABLE and not sql and not is_plain(work.columns_of(target)):
            raise refusal(f"{target} has a column that the lake would not store exactly, such as HUGEINT or INTERVAL")
        self._note_write(statement, target)

    def _note_write(self, statement: HookStatement, target: Table) -> None:
        request, outcome = self._run.request, self._outcome
        self._writable.add(target)
        outcome.annotated = True
        if statement.effect == HookStatement.EFFECT_COMMENT:
            return
        if target not in self._run.targets:
            outcome.hook_writes.append(target.message)
            outcome.wrote |= kind_of(request.step).is_hook
            return
        outcome.wrote = True
        # Its tests can no longer look at the new rows alone.
        request.ClearField("proven_tests")
        if statement.effect == HookStatement.EFFECT_DROP:
            kept = [each for each in request.existing if Table(each.schema, each.name) != target]
            request.ClearField("existing")
            request.existing.extend(kept)
            self._is_increment = False

    def _exists(self, table: Table) -> bool:
        try:
            self._work.shape(f"FROM {table.sql}")
        except (duckdb.CatalogException, duckdb.BinderException, duckdb.IOException):
            # A view whose inputs have gone does not bind either.
            lake = self._work.lake
            return any(each.is_view for each in lake.find([table], lake.current_snapshot()).values())
        return True


def _text(statement: HookStatement, name: str, sql: str) -> str:
    return f"{statement.head} {name} {statement.middle}\n{sql[statement.skip :]}".rstrip()


def _discard(result: duckdb.DuckDBPyConnection) -> None:
    while result.fetchmany(10_000):
        pass
