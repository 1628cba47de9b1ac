"""Renders a model for a unit test: with the test's overrides, and with nothing to learn from the lake."""

import copy
import datetime
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lakemill.tables import Table
from lakemill.v1.rendering_pb2 import RunFacts
from lakemill_planner.dbt.context import template_names
from lakemill_planner.problems import ProjectError, Report, did_you_mean
from lakemill_planner.render.adapter import Described, Shape, ShapeQuestion
from lakemill_planner.render.inquiry import Inquiry, Rows
from lakemill_planner.render.namespaces import BUILT_IN
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.unit_tests.definitions import Overrides

_IS_INCREMENTAL = ("is_incremental", f"{BUILT_IN}.is_incremental")


class OverridingRenderer(Renderer):
    """Renders the project's templates with one set of overrides. Every source is a plain table to it."""

    def __init__(self, usual: Renderer, overrides: Overrides) -> None:
        project, self._vars = usual.project, overrides.vars
        sources = {key: replace(each, relation=replace(each.relation, sql="")) for key, each in project.sources.items()}
        env = project.env | {name: str(value) for name, value in overrides.env_vars.items()}
        super().__init__(replace(project, env=env, sources=sources), template_names)
        self.targets, self.disabled = usual.targets, usual.disabled
        # The table of the model under test. The models that lead to it are rendered as for a first build.
        self.tested: Table | None = None
        self._is_incremental = any(overrides.macros.get(name) for name in _IS_INCREMENTAL)
        # For each override that names nothing, a hint.
        self.unknown: dict[str, str] = {}
        for name, value in overrides.macros.items():
            if name not in _IS_INCREMENTAL:
                self._override(name, value)

    @property
    def vars(self) -> dict[str, Any]:
        return super().vars | self._vars

    def is_incremental(self) -> bool:
        this = self.current.this
        return self._is_incremental and this is not None and Table(this.schema, this.identifier) == self.tested

    def _override(self, written: str, value: Any) -> None:
        """As in dbt, a macro of dbt's or of the project is the same one with its package's name and without."""
        package, _, name = written.rpartition(".")
        holders = {**self.namespaces.by_package, BUILT_IN: vars(self.names[BUILT_IN]), "": self.names}
        if name not in holders.get(package, ()):
            self.unknown[written] = did_you_mean(name, holders.get(package, ()))
            return
        original = holders[package][name]
        stand_in = functools.partial(_constant, value) if callable(original) else value
        for holder in holders.values():
            if name in holder and holder[name] is original:
                holder[name] = stand_in


def _constant(value: Any, /, *_args: Any, **_kwargs: Any) -> Any:
    return copy.deepcopy(value)


class FixtureInquiry(Inquiry):
    """Answers a template from the test's own tables."""

    freezes_clock = False

    def __init__(self, shape_of: Callable[[Table], Shape | None], report: Report) -> None:
        super().__init__()
        self._shape_of, self._report = shape_of, report
        self.has_asked = False

    def describe(self, question: ShapeQuestion) -> Described | None:
        self.has_asked = True
        shape = self._shape_of(question.table)
        return Described(shape, is_view=False) if shape else None

    def query(self, sql: str) -> Rows:
        raise _not_in_a_unit_test("run a query")

    def graph(self) -> dict[str, dict[str, Any]]:
        raise _not_in_a_unit_test("read `graph`")

    def run(self, cause: str) -> RunFacts:
        """The clock stands at midnight, so that the test is not a new one with every plan."""
        self.has_asked = self._report.uncacheable = True
        facts = RunFacts(id="unit test", command="test")
        today = datetime.datetime.now(datetime.UTC).date()
        facts.start_time.FromDatetime(datetime.datetime.combine(today, datetime.time(), datetime.UTC))
        return facts


def _not_in_a_unit_test(what: str) -> ProjectError:
    hint = "give the result of the macro that does so under `overrides.macros`"
    return ProjectError("unsupported", f"a template cannot {what} in a unit test", hint)
