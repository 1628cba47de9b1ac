"""An environment builds what differs from production, and all downstream of it, in schemas of its own."""

from collections.abc import Callable, Iterable, MutableMapping

from lakemill.tables import Table, fold
from lakemill.v1.planner_pb2 import Redirect
from lakemill.v1.step_pb2 import Materialization, Step, TableName
from lakemill_planner.compile.lineage import Lineage
from lakemill_planner.edges import reach, reversed_edges
from lakemill_planner.memo import digest
from lakemill_planner.problems import ProjectError
from lakemill_planner.sql import ast, rewriting

# A query, with the way to store it back.
Stored = tuple[str, Callable[[str], None]]

_FROM = "FROM "


class Environment:
    def __init__(self, redirect: Redirect, lineage: Lineage) -> None:
        self._redirect = redirect
        steps = [model.step for model in lineage.models]
        differing = {index for index, step in enumerate(steps) if self._differs(step)}
        # New checks of a source change no row, so nothing moves for their sake.
        self.moved = reach(differing - lineage.checks - lineage.ephemeral, reversed_edges(lineage.after))
        # Production has no record of an ephemeral model, so its tests always run.
        self.differing = self.moved | (differing & lineage.checks) | lineage.ephemeral
        targets = (Table.of(output.target) for index in self.moved for output in steps[index].outputs)
        self._tables = {table: Table(redirect.schema_prefix + table.schema, table.name) for table in targets}

    @property
    def tables(self) -> list[TableName]:
        return [table.message for table in sorted(self._tables.values(), key=str)]

    def redirect(self, steps: Iterable[Step]) -> None:
        """Points the steps at the moved tables, in place."""
        pending: list[Stored] = []
        for step in steps:
            targets = (
                []
                if step.materialization == Materialization.MATERIALIZATION_SOURCE
                else [each.target for each in step.outputs]
            )
            if moved := self._move([*targets, *step.inputs]):
                # New logic in what it reads from production is an edit too.
                borrowed = (self._redirect.production.get(_key(name)) for name in step.inputs)
                step.hash = digest(step.hash, *moved, *(each.logic_hash for each in borrowed if each))
                pending += _texts(step)
                if step.HasField("python"):
                    step.python.schema_prefix = self._redirect.schema_prefix
            for test in step.tests:
                if moved := self._move([*test.inputs, *([test.scan.table] if test.HasField("scan") else [])]):
                    test.hash = digest(test.hash, *moved)
                    pending.append(_field(test, "sql"))
        for (sql, store), parsed in zip(pending, ast.parse_each([sql for sql, _ in pending]), strict=True):
            if isinstance(parsed, ProjectError):
                raise parsed
            store(rewriting.redirected(sql, parsed, self._tables))

    def _differs(self, step: Step) -> bool:
        if self._redirect.everything:
            return True
        is_check = step.materialization == Materialization.MATERIALIZATION_SOURCE
        for output in step.outputs:
            built = self._redirect.production.get(_key(output.target))
            if built is None or (built.hash != step.hash and not is_check):
                return True
            if step.tests and not {test.hash for test in step.tests} <= set(built.passed_tests):
                return True
        return is_check and not step.outputs

    def _move(self, names: Iterable[TableName]) -> list[str]:
        moved = []
        for name in names:
            if table := self._tables.get(Table.of(name)):
                name.schema = table.schema
                moved.append(table.sql)
        return moved


def _key(name: TableName) -> str:
    return fold(f"{name.schema}.{name.name}")


def _field(message: object, name: str) -> Stored:
    return getattr(message, name), lambda sql: setattr(message, name, sql)


def _relation(relations: MutableMapping[str, str], name: str) -> Stored:
    return _FROM + relations[name], lambda sql: relations.update({name: sql.removeprefix(_FROM)})


def _texts(step: Step) -> list[Stored]:
    texts = [_field(step, "sql"), _field(step.freshness, "loaded_at_sql")]
    texts += [_field(step.incremental, name) for name in ("sql", "delta_keys_sql", "loads_sql")]
    for relations in (step.python.refs, step.python.sources):
        texts += [_relation(relations, name) for name in relations]
    return [(sql, store) for sql, store in texts if sql]
