"""Resolves `ref()` and `source()` in an ad hoc query.

Any viewer may send one, so no Jinja runs: a template could read the variables that are stored with the project.
"""

from lakemill.tables import Table, fold
from lakemill.v1.planner_pb2 import BuiltModels
from lakemill_planner.problems import Place, ProjectError, did_you_mean
from lakemill_planner.render.references import Reference
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.render.template import Call, Template
from lakemill_planner.replaying import Replayer

_ONLY_NAMES = "a query may hold {{ ref('model') }} and {{ source('source', 'table') }}, and no other Jinja"


class QueryNames:
    """Knows a project's models and sources by its stored version, and by what an environment has built since."""

    def __init__(self, version: Replayer | None, environment: BuiltModels) -> None:
        self._version = version
        self._in_environment = {fold(each.model): Table.of(each.table) for each in environment.tables}
        placed = (Table.of(each.table) for each in environment.tables)
        # The environment's tables, by the names that production has for them.
        self.moved = {Table(each.schema.removeprefix(environment.schema_prefix), each.name): each for each in placed}

    def resolved(self, text: str) -> str:
        if (pieces := Template.of(text).pieces) is None:
            raise ProjectError("bad_template", _ONLY_NAMES, "write it as a model, and use `lakemill preview`")
        return Renderer.as_sql("".join(self._called(each) if isinstance(each, Call) else each for each in pieces))

    def _called(self, call: Call) -> str:
        try:
            match call.function, call.arguments:
                case "ref", names:
                    return self._model(Reference.of(*names)).sql
                case "source", (source, table) if self._version:
                    return str(self._version.gathering.renderer.project.relation(source, table))
                case "source", (schema, table):
                    return Table(schema, table).sql
            raise ProjectError("bad_template", _ONLY_NAMES)
        except ProjectError as error:
            error.place = Place("", call.line)
            raise

    def _model(self, asked: Reference) -> Table:
        renderer = self._version.gathering.renderer if self._version else None
        targets = (renderer.targets if renderer else None) or {}
        target = targets.get(asked.key_in(targets, None, renderer.project) or "") if renderer else None
        if target and target.table in self.moved:
            return target.table
        # The environment's model may be new, or have another table than the version's.
        if table := self._in_environment.get(fold(target.model if target else asked.name)):
            return table
        if not target:
            hint = did_you_mean(asked.name, [*targets, *self._in_environment], "build it, or use `lakemill preview`")
            raise ProjectError("unknown_ref", f"there is no model named {asked.name!r}", hint)
        if self._version and target.table in self._version.ephemeral:
            message = f"{target.model} is ephemeral, and has no table"
            raise ProjectError("unknown_ref", message, f"use `lakemill preview --select {target.model}`")
        return target.table
