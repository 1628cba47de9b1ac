"""Composes the one query of a preview: a model, with each ancestor that is edited or not built as a CTE of it."""

import contextlib

from lakemill.errors import LakemillError, Reason
from lakemill.hooks import has_working_hooks
from lakemill.kinds import kind_of
from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import Diagnostic, Model
from lakemill.v1.planner_pb2 import PlanPreviewRequest, PlanPreviewResponse, RenderRequest
from lakemill.v1.rendering_pb2 import Answer, Replay
from lakemill.v1.step_pb2 import SEVERITY_WARN, Column, Deferred, Step
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.compile import selectors
from lakemill_planner.compile.lineage import Lineage
from lakemill_planner.compile.selection import Selector
from lakemill_planner.edges import reach
from lakemill_planner.memo import digest
from lakemill_planner.replaying import Replayer, Replayers
from lakemill_planner.sql import ast, rewriting

_MOST_NAMED = 5


class _IncompleteError(Exception):
    """A deferred template needs the project's files or an answer from the lake, and the response says which."""


class Preview:
    """Decides where each ancestor of the selected model comes from, and writes the query."""

    def __init__(self, request: PlanPreviewRequest, replayers: Replayers, lake: LakeShapes) -> None:
        self._request, self._replayers, self._lake = request, replayers, lake
        self._lineage = Lineage(request.manifest)
        self._response = PlanPreviewResponse()
        # Production's names of the tables that are read from the environment.
        self._moved: dict[Table, Table] = {}
        # The CTE, or for a seed the temporary table, that stands for each table which has been inlined so far.
        self._names: dict[Table, str] = {}
        self._ctes: dict[str, str] = {}
        self._read: set[Table] = set()

    def response(self) -> PlanPreviewResponse:
        lineage, selected = self._lineage, self._selected()
        stale = self._stale(sorted(reach([selected], lineage.parents)))
        needed = sorted(reach([selected], [[each for each in parents if each in stale] for parents in lineage.parents]))
        # A model in SQL is computed even if it is built, since its sources may have new rows.
        if kind_of(lineage.models[selected].step).foreign_language and selected not in stale:
            needed = []
        self._check([lineage.models[index] for index in needed])
        with contextlib.suppress(_IncompleteError):
            for index in needed[:-1]:
                self._inline(lineage.models[index])
            self._ask(lineage.models[selected].name, self._rows_of(lineage.models[selected].step))
        return self._response

    def _selected(self) -> int:
        lineage, selection = self._lineage, self._request.selection
        if not selection.select:
            raise selectors.bad("name the model to preview, with --select")
        selector = Selector(lineage, self._request.manifest)
        found = selector.matching(selection.select).without(selector.matching(selection.exclude))
        if len(models := sorted(found.models - lineage.checks)) != 1:
            names = ", ".join(lineage.models[index].name for index in models[:_MOST_NAMED])
            listed = names and f": {names}{', …' * (len(models) > _MOST_NAMED)}"
            raise selectors.bad(f"a preview shows one model, and the selection matches {len(models)}{listed}")
        return models[0]

    def _stale(self, ancestors: list[int]) -> set[int]:
        """Returns the models that have no table which is built as the folder has them and all that they read."""
        lineage, environment = self._lineage, self._request.environment
        in_production, in_environment = (
            {each.model: each.hash for each in slot.tables} for slot in (self._request.production, environment)
        )
        stale: set[int] = set()
        # The models that are read from the environment, and those that it has in a form which is not read.
        moved: set[int] = set()
        outdated: set[int] = set()
        for index in (each for each in ancestors if each not in lineage.checks):
            step, parents = lineage.models[index].step, lineage.parents[index]
            has_current_inputs = stale.isdisjoint(parents)
            is_built = step.model in in_production or step.model in in_environment
            if index in lineage.ephemeral:
                # It has no table, so its readers stand to it as they would to its parents.
                for group in (stale, moved, outdated):
                    group.update([] if group.isdisjoint(parents) else [index])
            elif has_current_inputs and outdated.isdisjoint(parents) and in_environment.get(step.model) == step.hash:
                moved.add(index)
            elif has_current_inputs and moved.isdisjoint(parents) and in_production.get(step.model) == step.hash:
                outdated.update([index] if step.model in in_environment else [])
            elif kind_of(step).keeps_versions and is_built and index != ancestors[-1]:
                moved.update([index] if step.model in in_environment else [])
                self._warn(step, f"{step.model} is read as it was last built, since only a build adds to its versions")
            else:
                stale.add(index)
        outputs = (Table.of(each.target) for index in moved for each in lineage.models[index].step.outputs)
        self._moved = {table: Table(environment.schema_prefix + table.schema, table.name) for table in outputs}
        return stale

    def _check(self, computed: list[Model]) -> None:
        """The last is the model that is shown, which for a snapshot model means the rows of its query."""
        if errors := [each for model in computed for each in model.errors]:
            raise LakemillError(Reason.INVALID_PROJECT, f"{computed[-1].name} cannot be previewed as it is", errors)
        for model in computed:
            kind = kind_of(model.step)
            if kind.foreign_language or (kind.keeps_versions and model is not computed[-1]):
                raise LakemillError(
                    Reason.INVALID_ARGUMENT,
                    f"only a build can compute the {kind.name} model {model.name}, and it is not built as the folder "
                    f"has it: run `lakemill build --env dev --select {model.name}`, and preview with `--env dev`",
                )
            if has_working_hooks(model.step):
                self._warn(model.step, f"a preview does not run the hooks of {model.name}")

    def _inline(self, model: Model) -> None:
        # The SQL of an ephemeral model is in that of its readers already.
        if not (kind := kind_of(model.step)).is_inlined:
            rows, name = self._rows_of(model.step), rewriting.inlined_name(model.name)
            if not kind.is_data:
                self._ctes[name] = self._redirected(rows)
            self._names[Table.of(model.step.outputs[0].target)] = name
            self._response.inlined.append(model.name)

    def _rows_of(self, step: Step) -> str:
        """Returns the query of a first build, with production's names."""
        kind = kind_of(step)
        if kind.is_data:
            self._response.query.seeds[name := rewriting.inlined_name(step.model)].CopyFrom(step.seed)
            self._names[Table.of(step.outputs[0].target)] = name
        if kind.is_data or kind.foreign_language:
            return f"FROM {Table.of(step.outputs[0].target).sql}"
        # An ephemeral model's own step lacks the ephemeral models that it reads.
        return self._replayed(step) if kind.is_inlined or not step.sql else step.sql

    def _replayed(self, step: Step) -> str:
        """Renders a deferred template as a run would, and asks its questions of the inlined models."""
        known = (each.target for model in self._lineage.models for each in model.step.outputs)
        template, given = Deferred(model=step.model, path=["sql"]), self._request.replays[step.model]
        replay = Replay(template=template, answers=given.answers, planned_inputs=known)
        replayer, request = self._replayer(), RenderRequest(run=self._request.run, replay=replay)
        while (rendered := replayer.render(request)).HasField("question"):
            question, table = rendered.question, Table.of(rendered.question.table)
            answer = request.replay.answers.add(question_hash=question.hash)
            if question.sql or table in self._names:
                self._ask(step.model, question.sql or f"FROM {table.sql} LIMIT 0")
                self._response.answers.extend(request.replay.answers)
                raise _IncompleteError
            self._describe(self._moved.get(table, table), answer)
        if rendered.error:
            raise LakemillError(Reason.INVALID_PROJECT, rendered.error)
        return rendered.step.sql

    def _replayer(self) -> Replayer:
        plan = self._request.plan
        if not self._request.HasField("plan"):
            self._response.needs_plan = True
            raise _IncompleteError
        source_hash = digest(plan.SerializeToString(deterministic=True))
        return self._replayers.of(source_hash, plan, self._request.manifest.attachments)

    def _describe(self, table: Table, answer: Answer) -> None:
        shape = self._lake.of([table]).get(table) or ()
        answer.columns.extend(Column(name=name, type=kind) for name, kind in shape)
        answer.is_view = bool(shape) and not self._lake.of([table], views=False)

    def _ask(self, model: str, sql: str) -> None:
        """Puts a query in the response, after the CTEs that there are so far."""
        manifest, query, sql = self._request.manifest, self._response.query, self._redirected(sql)
        query.sql, query.folder = rewriting.with_ctes(sql, self._ctes) if self._ctes else sql, manifest.folder
        query.attachments.extend(manifest.attachments)
        query.setup.CopyFrom(manifest.setup)
        for overload in (each for macro in query.setup.macros for each in macro.overloads):
            overload.sql = self._redirected(overload.sql)
        self._response.model = model
        self._response.tables.extend(table.message for table in self._read)

    def _redirected(self, sql: str) -> str:
        parsed = ast.parse(sql)
        named = rewriting.tables_in(sql, parsed)
        self._read.update(self._moved.get(table, table) for table in named if table not in self._names)
        sql = rewriting.redirected(sql, parsed, self._moved)
        return rewriting.reading_ctes(sql, self._names) if not self._names.keys().isdisjoint(named) else sql

    def _warn(self, step: Step, message: str) -> None:
        self._response.warnings.append(
            Diagnostic(severity=SEVERITY_WARN, code="preview", message=message, path=step.path, model=step.model)
        )
