"""Renders a deferred template for a run: from its start, with the answers so far, to its next question or its end."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lakemill.hooks import HOOKS, place_in_environment, target_of
from lakemill.tables import Table, fold
from lakemill.v1.hooks_pb2 import Hook
from lakemill.v1.planner_pb2 import PlanRequest, RenderRequest
from lakemill.v1.rendering_pb2 import Answer, Question, Rendered, RunFacts
from lakemill.v1.step_pb2 import SEVERITY_ERROR, Attachment, TableName
from lakemill_common import answer_rows
from lakemill_common.batching import Span, moment
from lakemill_planner.assembly import set_sql
from lakemill_planner.dbt_graph import dbt_graph
from lakemill_planner.gather.gathering import Gathering
from lakemill_planner.hook_assembly import read_by
from lakemill_planner.inlining import Inlined, Inliner
from lakemill_planner.memo import digest
from lakemill_planner.nodes import hooks
from lakemill_planner.nodes.node import BODY, Node, Statement
from lakemill_planner.problems import Place, ProjectError, Report
from lakemill_planner.render import deferring
from lakemill_planner.render.adapter import Described, ShapeQuestion
from lakemill_planner.render.inquiry import READS_THE_RUN, Inquiry, Rows, Unanswered
from lakemill_planner.render.renderer import Rendering
from lakemill_planner.sql import ast, hook_syntax, rewriting, vetting
from lakemill_planner.sql.hook_vetting import Vetted
from lakemill_planner.sql.narrowing import narrowed
from lakemill_planner.sql.vetting import Query

# Each holds a project's nodes, most of which the memo of its last plan holds too.
_REMEMBERED_PROJECTS = 8

Gather = Callable[[PlanRequest, Sequence[Attachment]], tuple[Gathering, list[Node]]]


class Replayers:
    """Keeps the projects that were replayed last, by the hash of what they are made from."""

    def __init__(self, gather: Gather) -> None:
        self._gather, self._lock = gather, threading.Lock()
        self._by_hash: dict[str, Replayer] = {}

    def get(self, request: RenderRequest) -> "Replayer | None":
        """Returns None if the request lacks the files, and they are not here."""
        if request.HasField("plan"):
            return self.of(request.source_hash, request.plan, request.attachments)
        found = self._by_hash.get(request.source_hash)
        return found and self._keep(request.source_hash, found)

    def of(self, source_hash: str, plan: PlanRequest, attachments: Sequence[Attachment]) -> "Replayer":
        return self._keep(source_hash, self._by_hash.get(source_hash) or Replayer(*self._gather(plan, attachments)))

    def _keep(self, source_hash: str, found: "Replayer") -> "Replayer":
        with self._lock:
            self._by_hash.pop(source_hash, None)
            self._by_hash[source_hash] = found
            if len(self._by_hash) > _REMEMBERED_PROJECTS:
                del self._by_hash[next(iter(self._by_hash))]
        return found


class Replayer:
    """Holds the nodes of one project, ready for any of their templates to be replayed."""

    def __init__(self, gathering: Gathering, nodes: list[Node]) -> None:
        self.gathering = gathering
        self.ephemeral = {node.tables[0]: node for node in nodes if node.is_ephemeral}
        self.nodes = {node.name: node for node in nodes}
        self._with_hooks = self.nodes | {node.name: node for node in gathering.run_nodes}
        self.producers = {table: node for node in nodes if not node.is_check for table in node.tables}
        # A renderer works on one template at a time.
        self._lock = threading.Lock()

    def render(self, request: RenderRequest) -> Rendered:
        template = request.replay.template
        node = self._with_hooks.get(template.model)
        if not node or not (statement := node.template_at(tuple(template.path))):
            return Rendered(error=f"the stored files no longer give {template.model} as it was planned: apply again")
        with self._lock:
            self.gathering.renderer.renew_time()
            return (_HookReplay if template.path[0] == HOOKS else _Replay)(self, request, node).rendered(statement)


class _Replay(Inquiry):
    """Hands out the answers in the order in which they were asked for, and ends the rendering when they run out."""

    freezes_clock = False

    def __init__(self, project: Replayer, request: RenderRequest, node: Node) -> None:
        super().__init__()
        self._project, self._request, self._node = project, request, node
        self._answers = iter(request.replay.answers)
        self._scope = node.scope or project.gathering.scope
        self._report, self._result = Report(node.name), Rendered()
        placed = map(Table.of, request.environment_tables)
        self._moved = {Table(each.schema.removeprefix(request.schema_prefix), each.name): each for each in placed}
        # The ephemeral models that have been met, parents first.
        self._inlined: dict[Node, Query] = {}
        # The answered queries. They are vetted once more only when the rendering has ended, to tell what they read.
        self._queries: list[str] = []
        self._graph: dict[str, dict[str, Any]] = {}

    def rendered(self, statement: Statement) -> Rendered:
        try:
            self._finish(statement)
        except Unanswered:
            if not self._report.failed:
                return Rendered(question=self._result.question)
        except ProjectError as error:
            self._report.add(error, statement.place)
        said = self._report.in_order()
        if errors := [each for each in said if each.severity == SEVERITY_ERROR]:
            lines = (f"{each.path}:{each.line}: {each.message}" + (each.hint and f": {each.hint}") for each in errors)
            return Rendered(error="\n".join(lines), printed=self.printed)
        self._result.printed.extend(self.printed)
        return self._result

    def describe(self, question: ShapeQuestion) -> Described | None:
        if question.table in self._project.ephemeral:
            return Described(tuple(self.query(f"FROM {question.table.sql} LIMIT 0").columns), is_view=True)
        table, reads = self._placed(question.table), self._result.reads
        if not (answer := self._next_answer(table.schema, table.name)):
            self._result.question.table.CopyFrom(table)
            raise Unanswered
        (reads.asked if answer.columns else reads.missing).append(table)
        return Described(_columns(answer), answer.is_view) if answer.columns else None

    def query(self, sql: str) -> Rows:
        # An ephemeral model may have questions of its own, and in each replay they must come before this one.
        vetted = self._vetted(sql) if self._project.ephemeral else None
        if not (answer := self._next_answer(sql)):
            question = self._result.question
            question.sql = self._redirected((vetted or self._vetted(sql)).sql)
            raise Unanswered
        self._queries.append(sql)
        return Rows(_columns(answer), answer_rows.from_json(answer.rows_json))

    def run(self, cause: str) -> RunFacts:
        self._result.reads.asked_volatility = cause
        return self._request.run

    def batch(self) -> Span:
        replay = self._request.replay
        if not replay.HasField("batch_start_time"):
            return super().batch()
        return Span(moment(replay.batch_start_time), moment(replay.batch_end_time))

    def full_refresh(self) -> bool:
        # What an ordinary run gave serves the next one too, and a full refresh renders everything anyway.
        return self._request.run.full_refresh and self.run(READS_THE_RUN).full_refresh

    def graph(self) -> dict[str, dict[str, Any]]:
        # Each replay gets its own, since a template may change it.
        project, nodes = self._project.gathering.renderer.project, list(self._project.nodes.values())
        self._graph = self._graph or super().graph() | dbt_graph(project, nodes)
        return self._graph

    def _finish(self, statement: Statement) -> None:
        inlined, reads = self._inline(self._query_of(statement)), self._result.reads
        own = [self._placed(table) for table in self._node.tables]
        sampled = self._request.sampled_inputs
        sql = narrowed(self._redirected(inlined.sql), statement.path, sampled, set(map(Table.of, own)))
        if statement.path:
            set_sql(self._result.step, statement.path, sql)
        else:
            self._result.step.tests.add(sql=sql)
        reads.inputs.extend(map(self._placed, inlined.tables))
        reads.volatility = inlined.volatility
        self._note_queries()
        if statement.path[:1] in (("sql",), ("incremental",)):
            self._check_order(statement, map(Table.of, (*reads.inputs, *reads.asked)))
        is_replaced = statement is self._node.statements.get(BODY) and not self._node.kind.holds_history
        if is_replaced and any(each in own for each in (*reads.asked, *reads.missing)):
            reads.asked_volatility = "asks about its own table"

    def _note_queries(self) -> None:
        reads = self._result.reads
        for asked in map(self._vetted, dict.fromkeys(self._queries)):
            reads.asked.extend(map(self._placed, asked.tables))
            reads.asked_volatility = reads.asked_volatility or (
                asked.volatility and f"runs a query that {asked.volatility}"
            )

    def _check_order(self, statement: Statement, read: Iterable[Table]) -> None:
        """Nothing has made the run wait for a model that the plan did not see the template read."""
        waited_for = {*map(Table.of, self._request.replay.planned_inputs)}
        named = {fold(name) for name in (self._node.name, *self._node.settings.get("depends_on", ()))}
        unmoved = {placed: table for table, placed in self._moved.items()}
        for table in set(read) - waited_for:
            if (parent := self._project.producers.get(unmoved.get(table, table))) and fold(parent.name) not in named:
                message = f"it reads {parent.name}, which the plan did not see, and which may not be built yet"
                hint = _depends_on(parent.name)
                # dbt orders by `ref` alone, and some projects read a model's last build on purpose.
                if self._project.gathering.renderer.project.conventions.tolerates_mistakes:
                    self.printed.append(f"warning: {message}: {hint}")
                else:
                    self._report.error("unknown_ref", message, statement.place, hint)

    def _query_of(self, statement: Statement) -> Query:
        if not statement.planned:
            return self._parsed(statement.text)
        rendering = self._follow(statement.planned)
        try:
            return self._parsed(rendering.sql)
        except ProjectError as error:
            error.place = Statement(rendering.sql, statement.place, statement.written).locate(error.place.line)
            raise

    def _follow(self, planned: deferring.Planned) -> Rendering:
        before = planned.rendering.refs
        rendering = deferring.follow(planned.recipe, self._project.gathering.renderer, self._report, self)
        if wanted := self._report.wanted_env:
            hint = "write its name as a plain string in env_var(), so that it is sent with the project"
            raise ProjectError("unknown_env_var", f"the plan did not see that {min(wanted)} is read", hint)
        if self._report.failed:
            raise Unanswered
        # Nothing has made the run wait for such a model.
        if unseen := [
            each.model for name, each in rendering.refs.items() if name not in before and self._is_late(name)
        ]:
            raise ProjectError("unknown_ref", f"the plan did not see the ref to {unseen[0]!r}", _depends_on(unseen[0]))
        return rendering

    def _is_late(self, name: str) -> bool:
        return name not in self._node.looked_up and not any(name in each.looked_up for each in self._inlined)

    def _vetted(self, sql: str) -> Inlined:
        try:
            return self._inline(self._parsed(sql))
        except ProjectError as error:
            if not error.place.path:
                error.message, error.place = f"in the template's query: {error.message}", Place()
            raise

    def _parsed(self, sql: str) -> Query:
        return vetting.vet_text(sql, self._scope)

    def _inline(self, query: Query) -> Inlined:
        self._meet(query.tables)
        return Inliner(self._inlined).inline(query)

    def _meet(self, tables: Iterable[Table]) -> None:
        for node in filter(None, map(self._project.ephemeral.get, tables)):
            if node not in self._inlined:
                body = node.statements[BODY]
                is_settled = body.query and not (body.query.deferral or body.query.shapes)
                query = body.query if body.query and is_settled else self._query_of(body)
                self._meet(query.tables)
                self._inlined[node] = query

    def _next_answer(self, *question: str) -> Answer | None:
        asked, answer = digest(*question), next(self._answers, None)
        if not answer:
            self._result.question.CopyFrom(Question(hash=asked))
        elif answer.question_hash != asked:
            hint = "it must not depend on chance"
            raise ProjectError("bad_template", "the template asks other questions each time that it is rendered", hint)
        return answer

    def _placed(self, table: Table) -> TableName:
        return self._moved.get(table, table).message

    def _redirected(self, sql: str) -> str:
        return rewriting.redirected(sql, ast.parse(sql), self._moved) if self._moved else sql


class _HookReplay(_Replay):
    """Renders a hook. What it runs with `run_query` is carried out at once, so that its queries see the effect."""

    def __init__(self, project: Replayer, request: RenderRequest, node: Node) -> None:
        super().__init__(project, request, node)
        self._hook = node.hooks[int(request.replay.template.path[1])]
        self._statements: list[Vetted] = []

    def query(self, sql: str) -> Rows:
        if hook_syntax.is_query(sql):
            return super().query(sql)
        hook = self._script(sql)
        if not self._next_answer(sql):
            self._result.question.hook.CopyFrom(hook)
            raise Unanswered
        return Rows((), [])

    def _finish(self, statement: Statement) -> None:
        self._result.step.hooks.append(self._script(self._follow(self._hook.planned).sql))
        hooks.check_exports(self._statements, self._hook, self._node.hooks, self._node.tables)
        reads = self._result.reads
        inputs, reads.volatility = read_by(self._statements, self._node.tables)
        reads.inputs.extend(map(self._placed, inputs))
        self._note_queries()
        # A hook that only keeps a log is no reason to build its model again.
        if not any(hooks.decides_rows(each, self._node.tables) for each in self._statements):
            reads.Clear()

    def _script(self, sql: str) -> Hook:
        shared, hook = self._project.gathering.scope, Hook()
        self._scope, statements = hooks.vet_rendered(sql, self._hook, self._scope, shared)
        self._statements += statements
        hook.statements.extend(each.statement for each in statements)
        if prefix := self._request.schema_prefix:
            targets = filter(None, map(target_of, hook.statements))
            self._moved |= {table: Table(prefix + table.schema, table.name) for table in targets}
            place_in_environment(hook.statements, prefix)
            for each in hook.statements:
                each.sql = each.sql and self._redirected(each.sql)
        return hook


def _columns(answer: Answer) -> tuple[tuple[str, str], ...]:
    return tuple((column.name, column.type) for column in answer.columns)


def _depends_on(model: str) -> str:
    return f"add `-- depends_on: {{{{ ref('{model}') }}}}` to the model"
