"""An environment builds what differs from production, and all downstream of it, in schemas of its own."""

from collections.abc import Collection, Iterable, Sequence

from lakemill.durations import window_in_words
from lakemill.hooks import hook_tables, place_in_environment, statements_of
from lakemill.kinds import kind_of
from lakemill.step_sql import SqlField, sql_fields, templates_of
from lakemill.tables import Table, fold
from lakemill.v1.hooks_pb2 import Setup
from lakemill.v1.planner_pb2 import Redirect
from lakemill.v1.step_pb2 import SampledInput, Step, TableName
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.changes import Action, decide
from lakemill_common.renames import predecessor
from lakemill_planner.compile import sampling
from lakemill_planner.compile.hooks import with_creators
from lakemill_planner.compile.lineage import Lineage
from lakemill_planner.edges import reach, reversed_edges
from lakemill_planner.memo import digest
from lakemill_planner.problems import ProjectError
from lakemill_planner.sql import ast, rewriting
from lakemill_planner.sql.narrowing import narrowed


class Environment:
    """The steps of a project that differ from production, and the tables that they get in an environment."""

    def __init__(
        self, redirect: Redirect, lineage: Lineage, selected: Collection[int], run_hooks: Sequence[Step]
    ) -> None:
        self._redirect = redirect
        steps = [model.step for model in lineage.models]
        differing = {index for index, step in enumerate(steps) if self._differs(step)}
        differing.update(selected if redirect.moves_selection else ())
        # New checks of a source change no row, so nothing moves for their sake.
        self.moved = reach(differing - lineage.checks - lineage.ephemeral, reversed_edges(lineage.after))
        while (more := with_creators(self.moved, steps, run_hooks)) != self.moved:
            self.moved = reach(more, reversed_edges(lineage.after))
        timed = sampling.conditions(lineage.models, redirect.sample) if redirect.HasField("sample") else {}
        self.moved |= sampling.views_between(lineage, self.moved, timed) if timed else set()
        # Production has no record of an ephemeral model, so its tests always run.
        self.differing = self.moved | (differing & lineage.checks) | lineage.ephemeral
        targets = (Table.of(output.target) for index in self.moved for output in steps[index].outputs)
        moved = (*targets, *hook_tables([*run_hooks, *(steps[index] for index in sorted(self.moved))]))
        self._tables = {table: Table(redirect.schema_prefix + table.schema, table.name) for table in moved}
        self._timed = {self._tables.get(table, table): condition for table, condition in timed.items()}
        self.sampled_inputs = [SampledInput(table=table.message, condition=x) for table, x in self._timed.items()]
        # The tables that hold or read a sample, among those of the steps that have been redirected.
        self._sampled: set[Table] = set()
        # Likewise those that may differ from production's only by added columns, by production's names.
        self._widened: set[Table] = set()

    @property
    def tables(self) -> list[TableName]:
        return [table.message for table in sorted(self._tables.values(), key=str)]

    def redirect(self, steps: Iterable[Step]) -> None:
        """Points the steps at the moved tables, in place. Their hashes say what they compute, and stay as they are."""
        fields: list[tuple[Step, SqlField]] = []
        for step in steps:
            self._start_from_production(step, is_like=self._may_be_like_production(step))
            targets = [each.target for each in step.outputs if kind_of(step).owns_tables]
            if moved := self._move([*targets, *step.inputs]):
                # New logic in what it reads from production is an edit too.
                borrowed = (self._redirect.production.get(_key(name)) for name in step.inputs)
                logic = [each.logic_hash for each in borrowed if each]
                step.placed_hash = digest(step.hash, *moved, *logic, *self._take_sample(step))
                if kind_of(step).runs_code:
                    step.python.schema_prefix = self._redirect.schema_prefix
            for test in step.tests:
                if moved := self._move([*test.inputs, *([test.scan.table] if test.HasField("scan") else [])]):
                    test.placed_hash = digest(test.hash, *moved)
            self._move(shape.table for template in templates_of(step) for shape in template.shapes)
            place_in_environment(statements_of(step), self._redirect.schema_prefix)
            step.ClearField("mentions")  # Their positions are about to change.
            fields += ((step, field) for field in sql_fields(step))
        for (step, field), parsed in zip(fields, ast.parse_each([each.sql for _, each in fields]), strict=True):
            if isinstance(parsed, ProjectError):
                raise parsed
            sql, own = rewriting.redirected(field.sql, parsed, self._tables), [Table.of(x.target) for x in step.outputs]
            field.replace(narrowed(sql, field.path, self.sampled_inputs, own) if step.sample else sql)

    def _take_sample(self, step: Step) -> list[str]:
        """Marks a step that reads a sample, and returns what its hash must then cover."""
        read, window = list(map(Table.of, step.inputs)), self._redirect.sample
        # Only the run knows all that a deferred template reads.
        is_unknown = bool(self._timed) and any(template.cause for template in step.deferred)
        if kind_of(step).is_check or not (is_unknown or any(x in self._timed or x in self._sampled for x in read)):
            return []
        step.sample = window_in_words(window)
        self._sampled.update([*(Table.of(output.target) for output in step.outputs), *hook_tables([step])])
        if step.incremental.HasField("microbatch"):
            begin = step.incremental.microbatch.begin
            begin.seconds = max(begin.seconds, window.start_time.seconds)
        return [step.sample, *(self._timed.get(table, "") for table in read)]

    def _may_be_like_production(self, step: Step) -> bool:
        """Whether the step is unedited, and the edits upstream may only have added columns. Its run makes sure."""
        if self._redirect.everything or len(step.outputs) != 1:
            return False
        built, moved = self._built(step.outputs[0].target), self._tables.keys() & map(Table.of, step.inputs)
        is_like = built.hash == step.hash and bool(moved) and moved <= self._widened
        if is_like or 0 < built.column_count < step.column_count:
            self._widened.add(Table.of(step.outputs[0].target))
        return is_like and kind_of(step).is_refreshable and step.column_count == built.column_count

    def _start_from_production(self, step: Step, is_like: bool) -> None:
        """Names production's table where that holds history, or may hold the very rows that the step would give."""
        for output in (each for each in step.outputs if Table.of(each.target) in self._tables):
            if not (is_like or kind_of(step).holds_history or self._built(output.target).holds_history):
                continue
            names = (key.partition(".") for key in self._redirect.production)
            built = (BuildRecord(target=TableName(schema=schema, name=name)) for schema, _, name in names)
            if _key(output.target) in self._redirect.production:
                output.starts_from.CopyFrom(output.target)
            elif earlier := predecessor(output, built):
                output.starts_from.CopyFrom(earlier.target)

    def redirect_macros(self, setup: Setup) -> None:
        for overload in (each for macro in setup.macros for each in macro.overloads):
            overload.sql = rewriting.redirected(overload.sql, ast.parse(overload.sql), self._tables)

    def _built(self, name: TableName) -> Redirect.Built:
        return self._redirect.production.get(_key(name), Redirect.Built())

    def _differs(self, step: Step) -> bool:
        built = (self._redirect.production.get(_key(output.target)) for output in step.outputs)
        records = [each and BuildRecord(hash=each.hash, passed_tests=each.passed_tests) for each in built]
        is_new = not (records and all(records))
        return self._redirect.everything or is_new or decide(step, records).action is not Action.SKIP

    def _move(self, names: Iterable[TableName]) -> list[str]:
        moved = []
        for name in names:
            if table := self._tables.get(Table.of(name)):
                name.schema = table.schema
                moved.append(table.sql)
        return moved


def _key(name: TableName) -> str:
    return fold(f"{name.schema}.{name.name}")
