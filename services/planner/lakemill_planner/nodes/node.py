"""Defines a node of the graph, with its statements and tests, and parses their SQL."""

import difflib
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from lakemill.hooks import HOOKS
from lakemill.kinds import Kind, kind_of
from lakemill.tables import Table
from lakemill.v1.step_pb2 import Column, Deferred, Step, TableShape, Test
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.relation import Relation
from lakemill_planner.nodes import exports
from lakemill_planner.nodes.hooks import NodeHook, vet_hooks
from lakemill_planner.problems import Place, ProjectError, Report
from lakemill_planner.render.adapter import Answers
from lakemill_planner.render.deferring import Planned
from lakemill_planner.render.references import Target
from lakemill_planner.render.renderer import Rendering
from lakemill_planner.sql import ast, vetting
from lakemill_planner.sql.definitions import Definitions
from lakemill_planner.sql.vetting import Query, Scope

# The role of the statement that gives a model's rows. Its kind names the roles of any others.
BODY = "sql"

# Matching rendered lines to written ones takes quadratic time at worst.
_MATCHED_LINES = 2_000
_WORD = re.compile(r"\w+")


@dataclass(eq=False)
class Statement:
    """Holds one query that a user wrote, as it was rendered."""

    text: str
    place: Place
    # The file's text, when the statement is all of it.
    written: str = ""
    # Where it goes in the step, as `lakemill.step_sql` names it. A test's has none.
    path: tuple[str, ...] = ()
    # Absent when it was refused.
    query: Query | None = None
    # How it was rendered, if it comes from a template.
    planned: Planned | None = None

    def locate(self, line: int) -> Place:
        """The line of the file that a rendered line came from."""
        if not self.written or not line:
            return self.place
        lines = self.source_lines()
        return Place(self.place.path, lines[line - 1] if line <= len(lines) else lines[-1])

    def source_lines(self) -> list[int]:
        """Returns the line of the file that each rendered line came from."""
        written, rendered = self.written.rstrip().split("\n"), self.text.rstrip().split("\n")
        if len(written) == len(rendered) or max(len(written), len(rendered)) > _MATCHED_LINES:
            return [min(line, len(written)) for line in range(1, len(rendered) + 1)]
        lines: list[int] = []
        for _, low, high, start, end in difflib.SequenceMatcher(None, written, rendered, False).get_opcodes():
            if high - low == end - start:
                lines += range(low + 1, high + 1)
            else:
                nearby = range(max(low - 1, 0), max(high, 1))
                lines += (_likest(rendered[at], written, nearby) + 1 for at in range(start, end))
        return lines


@dataclass(eq=False)
class DataTest:
    """Holds a test from when it is rendered until it is put in the step that it gates."""

    # The test's message, before its SQL, inputs and hash are filled in.
    test: Test
    statement: Statement
    # The models that it names with `ref`.
    refs: dict[str, Target]
    # It is `not_null` or `unique` with no `where`, so it binds if its columns exist.
    names_only_columns: bool
    # Says which template of which node it is.
    template: Deferred
    # What dbt would say of a declared test.
    dbt_metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Node:
    """Holds a model or a check that is rendered and parsed, and knows nothing yet of its place in the graph."""

    name: str
    settings: Settings
    # Its step, before the SQL and all that depends on other nodes are filled in.
    step: Step
    report: Report
    # Its outputs' tables. An ephemeral model has one too, by which its readers name it.
    tables: list[Table] = field(default_factory=list)
    # Its queries by role. The roles are part of the step's hash, so none may be renamed.
    statements: dict[str, Statement] = field(default_factory=dict)
    tests: list[DataTest] = field(default_factory=list)
    # The models and sources that its statements name.
    refs: dict[str, Target] = field(default_factory=dict)
    sources: dict[tuple[str, str], Relation] = field(default_factory=dict)
    # The same, with what its tests name. The node is out of date once one of these means something else.
    looked_up: dict[str, Target] = field(default_factory=dict)
    sources_looked_up: dict[tuple[str, str], Relation] = field(default_factory=dict)
    # The same for the files that its code may import, with None for those that were not there.
    files_looked_up: dict[str, bytes | None] = field(default_factory=dict)
    # What the adapter told the templates of its statements, and those of its tests.
    answers: Answers = field(default_factory=dict)
    test_answers: Answers = field(default_factory=dict)
    # A hash of all that decides its rows, apart from its statements.
    fingerprint: str = ""
    # It narrows its own rows under is_incremental().
    filters_itself: bool = False
    hooks: list[NodeHook] = field(default_factory=list)
    # What the project defined for every model when this one was vetted, and its scope if its own hooks add to that.
    shared: Definitions = field(default_factory=Definitions)
    scope: Scope | None = None

    @property
    def kind(self) -> Kind:
        return kind_of(self.step)

    @functools.cached_property
    def is_ephemeral(self) -> bool:
        return self.kind.is_inlined

    @functools.cached_property
    def is_check(self) -> bool:
        return self.kind.is_check

    @functools.cached_property
    def has_renames(self) -> bool:
        outputs = self.step.outputs
        return any(each.HasField("renamed_from") or any(x.renamed_from for x in each.columns) for each in outputs)

    def add(self, role: str, path: tuple[str, ...], planned: Planned, written: str = "") -> None:
        rendering = planned.rendering
        self.refs |= rendering.refs
        self.sources |= rendering.sources
        self.answers |= planned.answers
        self.remember(rendering)
        if not rendering.failed:
            self.statements[role] = Statement(rendering.sql, rendering.place, written, path, planned=planned)

    def remember(self, rendering: Rendering) -> None:
        self.looked_up |= rendering.refs
        self.sources_looked_up |= rendering.sources

    def template_at(self, path: tuple[str, ...]) -> Statement | None:
        """Finds the statement that a `Deferred` names."""
        if path[0] == HOOKS:
            hook = next((each for index, each in enumerate(self.hooks) if str(index) == path[1]), None)
            return Statement("", hook.place, planned=hook.planned) if hook else None
        tests = (each.statement for each in self.tests if tuple(each.template.path) == path)
        return next((each for each in self.statements.values() if each.path == path), None) or next(tests, None)

    def queries(self) -> Iterator[Query]:
        return (each.query for each in self.statements.values() if each.query)


def vet_all(nodes: Iterable[Node], scope: Scope) -> None:
    """Gives each statement its query, or its node an error."""
    waiting: list[tuple[Statement, Report, Scope]] = []
    for node in nodes:
        node.shared = scope.definitions
        node.scope = vet_hooks(node.hooks, node.tables, scope, node.report) if node.hooks else None
        if node.step.exports:
            exports.vet(node.step, scope, node.settings.place_of("export"), node.report)
        for statement in (*node.statements.values(), *(each.statement for each in node.tests)):
            # A test may run without its model's hooks.
            own = node.scope if node.scope and statement.path else scope
            if statement.planned and statement.planned.is_sketch:
                statement.query = _sketched(statement.planned, node, own)
                continue
            try:
                statement.text = vetting.prepared(statement.text)
                waiting.append((statement, node.report, own))
            except ProjectError as error:
                node.report.add(error, statement.place)
    for (statement, report, own), parsed in zip(
        waiting, ast.parse_each([each[0].text for each in waiting]), strict=True
    ):
        try:
            if isinstance(parsed, ProjectError):
                raise parsed
            statement.query = vetting.vet(statement.text, parsed, own)
            if statement.planned:
                _note_template(statement.query, statement.planned)
        except ProjectError as error:
            report.add(error, statement.locate(error.place.line))


def _note_template(query: Query, planned: Planned) -> None:
    if planned.cause:
        query.deferral, query.hash, query.volatility = planned.cause, planned.hash, ""
        return
    for question, answer in planned.answers.items():
        if answer:
            columns = [Column(name=name, type=kind) for name, kind in answer.shape]
            query.shapes.append(TableShape(table=question.table.message, columns=columns, is_view=answer.is_view))


def _sketched(planned: Planned, node: Node, scope: Scope) -> Query:
    """Makes a query that stands in for SQL which is not known yet. It reads every table that the SQL is seen to."""
    rendering = planned.rendering
    named = (*(each.table.sql for each in rendering.refs.values()), *map(str, rendering.sources.values()))
    # What is wrong with these shows in the run, if it is still wrong then.
    texts = ("SELECT 1", *(f"FROM {each}" for each in named), rendering.sql, planned.question)
    query, *others = vetting.those_that_pass(filter(None, texts), scope)
    for seen in others:
        query.tables |= {table: 0 for table in seen.tables if node.is_check or table not in node.tables}
        query.reads += (read for read in seen.reads if node.is_check or read.table not in node.tables)
    query.unbindable = f"its template {planned.cause}, so the run renders it"
    _note_template(query, planned)
    return query


def _likest(rendered: str, written: list[str], candidates: range) -> int:
    words = set(_WORD.findall(rendered))
    return max(candidates, key=lambda at: len(words.intersection(_WORD.findall(written[at]))))
