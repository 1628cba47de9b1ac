"""Holds what is particular to each kind of model, in the module that has the kind's name in `lakemill.kinds`.

Each module defines a subclass of `KindRules` called `Rules`. Two kinds may have a say in one model: the kind of its
file gives the rows, and its materialization stores them. An incremental Python model is such a one.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping

from lakemill.kinds import materialized_as
from lakemill.tables import Table
from lakemill.v1.exports_pb2 import Export
from lakemill.v1.step_pb2 import Output, Step, TableLayout
from lakemill_common import storage
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.files import File, FileKind
from lakemill_planner.config.project import Project
from lakemill_planner.config.table_layout import Key
from lakemill_planner.config.values import Reader
from lakemill_planner.memo import Memo
from lakemill_planner.nodes import sql_body
from lakemill_planner.nodes.draft import Declaration, Draft
from lakemill_planner.nodes.node import Node, Statement
from lakemill_planner.problems import Report
from lakemill_planner.render.adapter import Shape
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.render.template import Template
from lakemill_planner.sql.vetting import Query

# Gives the columns of one of a node's statements, or None if they are not known.
Bind = Callable[[Statement], storage.Shape | None]


class KindRules:
    """Lists all that the planner asks of a kind. The defaults are those of an SQL model that stores nothing."""

    # The fields that it adds to those of every model.
    fields: Mapping[str, Reader] = {}
    # Those of them that show that a model of another materialization was meant to have this one.
    telling_fields: tuple[str, ...] = ()
    # Those that are a mistake in any other model, unless the project may make up fields of its own.
    exclusive_fields: tuple[str, ...] = ()
    file_kind = FileKind.MODEL
    # The section of the project file that holds its defaults.
    section = "models"
    # Why its columns are not known without a contract, if they are not.
    unchecked = ""

    # These are asked of the kind of the model's file, in this order.

    def is_model(self, file: File) -> bool:
        return True

    def read(self, declared: Declaration, renderer: Renderer) -> None:
        """Reads the file in the first pass, for the fields that it sets."""
        sql_body.read(declared, renderer)

    def settle(self, declared: Declaration) -> None:
        """Decides the materialization and the outputs, once the settings are merged."""
        declared.settings.given.setdefault("materialized", "view")
        if declared.settings.outputs:
            place = declared.settings.place_of("outputs")
            declared.report.error("bad_value", "only a Python model can have `outputs`", place)

    def layout(self, partitioned_by: list[Key], sorted_by: list[Key]) -> TableLayout:
        """Returns how a table that has either setting is laid out in the lake."""
        return TableLayout(partitioned_by=[key.sql for key in partitioned_by], sorted_by=[key.sql for key in sorted_by])

    def add_body(self, draft: Draft) -> None:
        """Gives the node what its rows come from."""
        sql_body.add(draft)

    def analyze(self, node: Node, bind: Bind, report: Report) -> storage.Shape | None:
        """Returns the columns of a query that another engine checks."""
        return None

    def columns(self, node: Node, memo: Memo, report: Report) -> Shape | None:
        """Returns the columns of a model that has no query to bind."""
        return None

    # These are asked of its materialization, in this order.

    def settle_place(self, settings: Settings, report: Report) -> None:
        """Turns its own ways of saying where a table is built into the usual fields."""

    def table_for(self, name: str, usual: Table, project: Project) -> Table:
        """Returns the table that `ref` gives for it."""
        return usual

    def built_as(self, settings: Settings, project: Project) -> str:
        """Returns the materialization of its step."""
        return str(settings.get("materialized"))

    def runs_in_batches(self, settings: Settings) -> bool:
        """Whether its query is for one batch of event time. This is asked before the body is added."""
        return False

    def configure(self, draft: Draft) -> None:
        """Gives the node the settings and the further queries that storing its rows needs."""

    def own_exports(self, draft: Draft, output: Output) -> list[Export]:
        """Returns the exports that it has beside those of `export`. Raises ValueError."""
        return []

    def stored_shape(self, node: Node, columns: storage.Shape, report: Report) -> Shape | None:
        """Returns the columns that readers see, given those of its query."""
        return tuple((name, str(kind)) for name, kind in columns)

    def check_columns(self, node: Node, shape: Shape, report: Report) -> None:
        """Checks its settings against its columns."""

    def check_query(self, node: Node, role: str, columns: storage.Shape, report: Report) -> None:
        """Checks the columns of one of its further queries."""

    def check_body(self, body: Statement, report: Report) -> None:
        """Checks what its query is made of."""

    def from_views(self, node: Node, queries: Iterable[Query]) -> Step:
        """Returns the fields of its step that depend on `queries`: its own, and those of the views behind it."""
        return Step()

    def check_history(self, node: Node, table: Table, stored: Shape, shape: Shape, report: Report) -> None:
        """Checks its columns against the table that the lake has, if the kind holds history."""


@functools.cache
def by_name() -> dict[str, KindRules]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}").Rules() for name in names}


@functools.cache
def by_file_kind() -> dict[FileKind, KindRules]:
    return {rules.file_kind: rules for rules in (*by_name().values(), KindRules())}


def of_declaration(declared: Declaration) -> KindRules:
    """Returns the rules of a model's file, or those of the engine that its SQL is written for."""
    engine = declared.settings.get("engine") if isinstance(declared.body, Template) else None
    return by_name().get(engine or "") or by_file_kind()[declared.file.kind]


def of_body(node: Node) -> KindRules:
    return by_name()[node.kind.name]


def of_materialization(node: Node) -> KindRules:
    return by_name()[materialized_as(node.step.materialization).name]


def field_readers() -> dict[str, Reader]:
    return {key: reader for rules in by_name().values() for key, reader in rules.fields.items()}
