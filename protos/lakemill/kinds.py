"""The registry of the kinds of model.

Code that handles steps asks a `Kind` its questions, and never names one. What is particular to a kind stands in the
module of its name under `lakemill_planner.kinds` and, if it writes, under `lakemill_runner.session.kinds`.
"""

import functools
from typing import NamedTuple

from lakemill.v1.step_pb2 import (
    MATERIALIZATION_EPHEMERAL,
    MATERIALIZATION_HOOK_TABLE,
    MATERIALIZATION_INCREMENTAL,
    MATERIALIZATION_OPERATION,
    MATERIALIZATION_SNAPSHOT,
    MATERIALIZATION_SOURCE,
    MATERIALIZATION_TABLE,
    MATERIALIZATION_VIEW,
    Materialization,
    Step,
)


class Kind(NamedTuple):
    """What the rest of Lakemill may know of a kind of model."""

    name: str
    # Its outputs are objects of the lake that the project creates, replaces and drops.
    owns_tables: bool = False
    # Its outputs hold rows, which go stale when its inputs change.
    stores_rows: bool = False
    # It keeps rows of earlier runs, which its inputs may no longer be able to give.
    holds_history: bool = False
    # Its history says what its inputs held at each run. Nothing can compute that again, so no refresh replaces it.
    keeps_versions: bool = False
    # Its SQL becomes part of the queries that read it.
    is_inlined: bool = False
    # It only checks a table that something else writes, and is no model in users' lists.
    is_check: bool = False
    # Its file holds rows and no logic.
    is_data: bool = False
    # What it is written in, if DuckDB does not compute it. Such a model sees only what has committed and gives all its
    # rows in one call, so it commits by itself. No plan can look into its logic.
    foreign_language: str = ""
    # It runs users' code on the runner, which needs a process to itself.
    runs_code: bool = False
    # It belongs to hooks and to no model: a step that only runs some, or a table that they have made.
    is_hook: bool = False

    @property
    def is_view(self) -> bool:
        """Whether a reader of its output really reads its inputs."""
        return self.owns_tables and not self.stores_rows

    @property
    def is_refreshable(self) -> bool:
        """Whether its table holds just what its query gives, so that it can be kept up from what changed."""
        return self.stores_rows and not (self.holds_history or self.is_data or self.foreign_language)

    @property
    def resource_type(self) -> str:
        """What dbt calls such a node."""
        if self.is_hook:
            return "operation"
        return "source" if self.is_check else "seed" if self.is_data else "snapshot" if self.keeps_versions else "model"


_BY_MATERIALIZATION = {
    MATERIALIZATION_VIEW: Kind("view", owns_tables=True),
    MATERIALIZATION_TABLE: Kind("table", owns_tables=True, stores_rows=True),
    MATERIALIZATION_INCREMENTAL: Kind("incremental", owns_tables=True, stores_rows=True, holds_history=True),
    MATERIALIZATION_SNAPSHOT: Kind(
        "snapshot", owns_tables=True, stores_rows=True, holds_history=True, keeps_versions=True
    ),
    MATERIALIZATION_EPHEMERAL: Kind("ephemeral", is_inlined=True),
    MATERIALIZATION_SOURCE: Kind("source_check", is_check=True),
    MATERIALIZATION_OPERATION: Kind("operation", is_hook=True),
    MATERIALIZATION_HOOK_TABLE: Kind(
        "hook_table", owns_tables=True, stores_rows=True, holds_history=True, is_hook=True
    ),
}
# These take their rows from something other than DuckDB's SQL, and store them as their materialization does.
_BY_BODY = {
    "seed": Kind("seed", is_data=True),
    "python": Kind("python", foreign_language="Python", runs_code=True),
    "spark": Kind("spark", foreign_language="Spark SQL"),
}


def kind_of(step: Step) -> Kind:
    return _kind(step.materialization, step.WhichOneof("body"))


def materialized_as(materialization: Materialization.ValueType) -> Kind:
    """Returns the kind for a record or a result, which tells how a table is stored and not where its rows came from."""
    return _BY_MATERIALIZATION.get(materialization, Kind(""))


@functools.cache
def _kind(materialization: Materialization.ValueType, body: str | None) -> Kind:
    stored = materialized_as(materialization)
    if not (special := _BY_BODY.get(body or "")):
        return stored
    return stored._replace(**{question: answer for question, answer in special._asdict().items() if answer})
