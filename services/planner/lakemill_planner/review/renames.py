"""Finds where one table or column goes and a like one comes, with no `renamed_from` to carry its history over."""

from collections.abc import Iterator, Sequence

from lakemill.kinds import kind_of
from lakemill.step_sql import foreign_code
from lakemill.tables import Table, fold
from lakemill.v1.manifest_pb2 import Diagnostic, Model
from lakemill.v1.planner_pb2 import CompareRequest
from lakemill.v1.step_pb2 import SCHEMA_CHANGE_REBUILD, Column, Output
from lakemill_common.changes import refresh_drops_history
from lakemill_common.renames import LIKELY_RENAME, names_of, predecessor
from lakemill_planner.bind.lake_shapes import LakeShapes
from lakemill_planner.problems import Place, Report
from lakemill_planner.review.models import built, known_columns

_OTHERWISE = "If it is no rename, pass --allow-breaking"

_Built = tuple[Model, Output]


class Renames:
    """Pairs the tables of the models that a plan changes with those that they had before."""

    def __init__(self, request: CompareRequest, pairs: Sequence[tuple[Model | None, Model | None]]) -> None:
        self._request = request
        self._before = {table: (model, output) for table, model, output in built(old for old, _ in pairs if old)}
        self._after = {table: (model, output) for table, model, output in built(new for _, new in pairs if new)}
        gone = names_of(model.step for table, (model, _) in self._before.items() if table not in self._after)
        found = ((table, predecessor(output, gone)) for table, (_, output) in self._after.items())
        # The earlier table of each one that `renamed_from` takes over.
        self.declared = {table: Table.of(old.target) for table, old in found if old and table not in self._before}

    def note_declared(self, report: Report) -> None:
        for table, old in self.declared.items():
            model = self._after[table][0]
            report.model = model.name
            report.note("renamed", f"the next build renames {old} to {table}", Place(model.path, 1))

    def undeclared(self, lake: LakeShapes) -> list[Diagnostic]:
        """Returns an error for each likely rename. Only history that the lake really has is at stake."""
        holding = [table for table, (model, _) in self._before.items() if kind_of(model.step).holds_history]
        stored, report = lake.of(holding, views=False), Report()
        gone = [table for table in stored if table not in self._after and table not in self.declared.values()]
        for table, new in self._after.items():
            report.model, place = new[0].name, Place(new[0].path, 1)
            if not kind_of(new[0].step).holds_history:
                continue
            if (old := self.declared.get(table, table)) in stored:
                for was, now in _like_columns(self._before[old], new):
                    message = f"{table} loses the column {was} and gains {now}, which would lack its older values"
                    hint = f"to carry them over, set `renamed_from: {was}` on the column {now}. {_OTHERWISE}"
                    report.error(LIKELY_RENAME, message, place, hint)
            elif old not in self._before and (like := self._likest(gone, new)):
                gone.remove(like)
                name = like.name if fold(like.schema) == fold(table.schema) else like
                message = f"{like} is no longer built, and {table}, which is like it, would start without its history"
                report.error(
                    LIKELY_RENAME, message, place, f"to carry it over, set `renamed_from: {name}`. {_OTHERWISE}"
                )
        return report.in_order()

    def _likest(self, gone: list[Table], new: _Built) -> Table | None:
        before, after = self._request.before, self._request.after
        # Another target or default schema is another place to build in, and leaves the first as it is.
        if (before.default_schema, before.target.name) != (after.default_schema, after.target.name):
            gone = [table for table in gone if self._before[table][0].name != new[0].name]
        likeness = {table: _likeness(self._before[table], new) for table in gone}
        return max((table for table in gone if likeness[table] > 0.5), key=likeness.__getitem__, default=None)


def _likeness(old: _Built, new: _Built) -> float:
    """Returns 1 or more for the same model or the same logic, and otherwise the share of columns in common."""
    one, other = old[0].step, new[0].step
    if kind_of(one).keeps_versions != kind_of(other).keeps_versions:
        return 0
    if old[1].name == new[1].name or (one.sql or foreign_code(one)) == (other.sql or foreign_code(other)) != "":
        return 2
    names = [{fold(column.name) for column in _own_columns(*each)} for each in (old, new)]
    if all(names):
        return len(names[0] & names[1]) / max(map(len, names))
    return bool(one.inputs) and set(map(Table.of, one.inputs)) == set(map(Table.of, other.inputs))


def _like_columns(old: _Built, new: _Built) -> Iterator[tuple[str, str]]:
    """Pairs the columns that go with those of the same type that come, in their order."""
    step = new[0].step
    if step.incremental.on_schema_change == SCHEMA_CHANGE_REBUILD and refresh_drops_history(step):
        return
    was, now = ({fold(column.name): column for column in _own_columns(*each)} for each in (old, new))
    renamed = {fold(name) for each in new[1].columns if each.renamed_from for name in (each.name, each.renamed_from)}
    come = [column for name, column in now.items() if name not in was and name not in renamed]
    for column in (column for name, column in was.items() if name not in now and name not in renamed):
        if like := next((each for each in come if each.type == column.type), None):
            come.remove(like)
            yield column.name, like.name


def _own_columns(model: Model, output: Output) -> list[Column]:
    """Leaves out the columns that every snapshot has."""
    added = {fold(name) for _, name in model.step.versioning.columns.ListFields()}
    return [column for column in known_columns(model, output) if fold(column.name) not in added]
