"""Has a step's deferred templates rendered, and answers their questions inside the open transaction."""

import hashlib
from collections.abc import Callable

import duckdb

from lakemill.step_sql import template_key
from lakemill.tables import Table, fold
from lakemill.v1.hooks_pb2 import Hook
from lakemill.v1.rendering_pb2 import Answer, Question, Reads, Rendered, Replay
from lakemill.v1.step_pb2 import Column, Deferred, Step, TableShape, Test
from lakemill_common import answer_rows
from lakemill_common.batching import Span
from lakemill_runner.faults import refusal
from lakemill_runner.session.unit_of_work import UnitOfWork

# Has a planner replay a template, by way of the session's runner.
Render = Callable[[Replay], Rendered]

_MOST_ROWS = 100_000
_HIDDEN_COLUMNS = ("rowid", "snapshot_id", "file_row_number")


class Templates:
    """Fills in the SQL of one step, each piece at the moment when it is needed."""

    def __init__(self, work: UnitOfWork, step: Step, render: Render) -> None:
        self._work, self._step, self._render = work, step, render
        self._batch: Span | None = None

    def fill(self, *prefix: str) -> None:
        """Brings up to date, in the step, what the templates whose paths start like this give."""
        for template in self._step.deferred:
            is_due = tuple(template.path[: len(prefix)]) == prefix
            if is_due and template_key(template) not in self._work.outcome.reads and (part := self.rendered(template)):
                self._step.MergeFrom(part)

    def set_batch(self, batch: Span) -> None:
        """Has the step's own templates rendered anew, for this batch."""
        self._batch = batch
        for template in (each for each in self._step.deferred if each.cause and each.path[-1] == "sql"):
            self._work.outcome.reads.pop(template_key(template), None)

    def fill_test(self, test: Test) -> None:
        if test.HasField("deferred") and (part := self.rendered(test.deferred)):
            test.sql = part.tests[0].sql

    def sql_hash(self, *path: str) -> str:
        """Covers what a template has given. It is empty for one that is not deferred."""
        found = (each for each in self._step.deferred if tuple(each.path) == path)
        return next((self._work.outcome.reads[template_key(each)].sql_hash for each in found), "")

    def rendered(self, template: Deferred, run_hook: Callable[[Hook], None] | None = None) -> Step | None:
        """Returns the fields that a template gives, or None if those that were planned still hold."""
        reads = self._work.outcome.reads[template_key(template)]
        if not template.cause and all(self._shape(Table.of(each.table)) == each for each in template.shapes):
            reads.CopyFrom(Reads(asked=[each.table for each in template.shapes], sql_hash="planned"))
            return None
        replay = Replay(template=template, planned_inputs=self._step.inputs)
        if self._batch:
            replay.batch_start_time.FromDatetime(self._batch.start)
            replay.batch_end_time.FromDatetime(self._batch.end)
        while (rendered := self._render(replay)).HasField("question"):
            if run_hook and rendered.question.HasField("hook"):
                run_hook(rendered.question.hook)
                replay.answers.add(question_hash=rendered.question.hash)
            else:
                replay.answers.append(self._answer(rendered.question))
            if excess := answer_rows.excess(replay):
                raise refusal(excess)
        self._work.outcome.printed += "".join(f"{line}\n" for line in rendered.printed)
        if rendered.error:
            raise refusal(rendered.error)
        if not template.cause:
            self._work.note("rendered again, because a table that it asks about has other columns than were planned")
        reads.CopyFrom(rendered.reads)
        reads.sql_hash = hashlib.sha256(rendered.step.SerializeToString(deterministic=True)).hexdigest()[:32]
        return rendered.step

    def _answer(self, question: Question) -> Answer:
        if question.HasField("table"):
            shape = self._shape(Table.of(question.table))
            return Answer(question_hash=question.hash, columns=shape.columns, is_view=shape.is_view)
        answer = answer_query(self._work, self._batch.put_into(question.sql) if self._batch else question.sql)
        answer.question_hash = question.hash
        return answer

    def _shape(self, table: Table) -> TableShape:
        try:
            columns = [Column(name=name, type=str(kind)) for name, kind in self._work.shape(f"FROM {table.sql}")]
        except duckdb.CatalogException:
            return TableShape(table=table.message)
        return TableShape(table=table.message, columns=columns, is_view=self._is_view(table, columns))

    def _is_view(self, table: Table, columns: list[Column]) -> bool:
        """Only a table has the lake's hidden columns. Listing the views would bind every one of them."""
        hidden = min(_HIDDEN_COLUMNS, key=lambda name: any(fold(column.name) == name for column in columns))
        try:
            self._work.shape(f"SELECT {hidden} FROM {table.sql}")
        except duckdb.BinderException:
            return True
        return False


def answer_query(work: UnitOfWork, sql: str) -> Answer:
    description, rows = work.fetch(sql, _first_rows)
    if len(rows) > _MOST_ROWS:
        raise refusal(f"a query of the template gives over {_MOST_ROWS:,} rows: do that work in SQL")
    return Answer(columns=description, rows_json=answer_rows.to_json(rows))


def _first_rows(result: duckdb.DuckDBPyConnection) -> tuple[list[Column], list[tuple[object, ...]]]:
    columns = [Column(name=name, type=str(kind)) for name, kind, *_ in result.description or ()]
    return columns, result.fetchmany(_MOST_ROWS + 1)
