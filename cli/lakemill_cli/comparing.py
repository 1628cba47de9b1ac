"""This module asks for diffs of tables, and of an environment's tables against production's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lakemill.jsonform import to_json
from lakemill.tables import Table, fold
from lakemill.v1.lake_pb2 import DiffRequest, DiffResponse, DiffSide
from lakemill.v1.runs_pb2 import Environment, ListEnvironmentsRequest
from lakemill.v1.step_pb2 import Step, TableName
from lakemill_cli.listing import shown

if TYPE_CHECKING:
    from lakemill_cli.client import Client


@dataclass(frozen=True)
class Comparison:
    """A comparison holds the diff of two tables, or the reason why there is none."""

    request: DiffRequest
    diff: DiffResponse | None
    # Why there is no diff.
    problem: str = ""
    is_new: bool = False

    @property
    def before(self) -> str:
        return _label(self.request.before)

    @property
    def after(self) -> str:
        return _label(self.request.after)

    @property
    def key(self) -> Sequence[str]:
        return self.request.key

    @property
    def verdict(self) -> str:
        if self.diff:
            return "identical" if self.diff.identical else "changed"
        return "added" if self.is_new else "error"

    def to_json(self) -> dict[str, Any]:
        names = {"before": self.before, "after": self.after, "key": list(self.key), "verdict": self.verdict}
        return {**names, **(to_json(self.diff) if self.diff else {"identical": False, "problem": self.problem})}


def find_environments(client: "Client", project: str, name: str) -> list[Environment]:
    listed = client.pages(client.runs.ListEnvironments, ListEnvironmentsRequest(project=project))
    return [each for each in listed.environments if fold(each.name) == fold(name)]


def sample_notes(client: "Client", project: str, name: str) -> list[str]:
    """Says so if the environment, when one is named, holds a sample."""
    sampled = (each for each in (find_environments(client, project, name) if name else ()) if each.sample)
    return [f"note: the environment {x.name} of {x.project} holds only a sample: {x.sample}" for x in sampled]


def in_production(environment: Environment, table: TableName) -> Table:
    return Table(table.schema[len(environment.schema_prefix) :], table.name)


def against_production(
    client: "Client", environment: Environment, table: TableName, key: Sequence[str], sample_size: int = 0
) -> Comparison:
    """One table that cannot be compared does not hide the others."""
    from lakemill.errors import LakemillError, Reason

    before = DiffSide(table=in_production(environment, table).message)
    request = DiffRequest(before=before, after=DiffSide(table=table), key=key, sample_size=sample_size)
    if table in environment.sampled_tables:
        return Comparison(request, None, f"it is only a sample ({environment.sample}): build it without --sample")
    try:
        return Comparison(request, client.lake.Diff(request))
    except LakemillError as error:
        if error.reason == Reason.NOT_FOUND:
            return Comparison(request, None, "not in production", is_new=True)
        if error.reason not in (Reason.BAD_QUERY, Reason.LIMIT_EXCEEDED, Reason.PERMISSION_DENIED):
            raise
        # The change may have added or removed the key itself.
        if key:
            return against_production(client, environment, table, (), sample_size)
        return Comparison(request, None, error.message)


def natural_keys(steps: Iterable[Step]) -> dict[Table, Sequence[str]]:
    """Returns the columns that identify each table's rows: its key or version id, else those of a `unique` test."""
    return {
        Table.of(step.outputs[0].target): step.incremental.unique_key
        or ([step.versioning.columns.scd_id] if step.HasField("versioning") else ())
        or next((test.columns for test in step.tests if test.kind == "unique"), ())
        for step in steps
        if len(step.outputs) == 1
    }


def _label(side: DiffSide) -> str:
    past = side.WhichOneof("past")
    return shown(side.table) + (f"@{getattr(side, past)}" if past else "")
