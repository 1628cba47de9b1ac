"""Defines what `ref`, `source` and `this` give a template."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lakemill import tables
from lakemill_common.batching import narrowed_to_batch
from lakemill_common.lake_settings import ALIAS

_EPHEMERAL_PREFIX = "__dbt__cte__"


class RenderedName(str):
    """A table's name as SQL, which leaves out the database. Where the name is a value in a row, dbt has all of it."""

    in_full: str


@dataclass(frozen=True)
class Relation(Mapping[str, Any]):
    """Names a table for a template, and prints as its SQL. It is a mapping, since that is how dbt_utils knows one."""

    database: str
    schema: str
    identifier: str
    # What it prints as, where that is not "schema"."identifier".
    sql: str = ""
    # It names a model that is built before the template's own query runs.
    is_planned: bool = field(default=False, compare=False)
    # "table" or "view". As in dbt, only a relation that was looked up, or made with one, has it.
    type: str | None = field(default=None, compare=False)
    # The column that tells when a row happened, if the table's model or source names one.
    event_time: str = ""
    # It is an input of a microbatch model, and prints as the batch's rows. `render` still gives the whole table.
    in_batches: bool = field(default=False, compare=False)

    @staticmethod
    def add_ephemeral_prefix(name: str) -> str:
        return _EPHEMERAL_PREFIX + name

    @property
    def name(self) -> str:
        return self.identifier

    table = name

    @property
    def path(self) -> dict[str, str]:
        return {"database": self.database, "schema": self.schema, "identifier": self.identifier}

    @property
    def is_table(self) -> bool:
        return self.type == "table"

    @property
    def is_view(self) -> bool:
        return self.type == "view"

    # An ephemeral model can be asked about like any other, so no macro needs to avoid it.
    is_cte = is_materialized_view = False

    def render(self) -> str:
        if self.sql:
            return self.sql
        name = RenderedName(_dotted(self.schema, self.identifier))
        name.in_full = _dotted(*self.path.values())
        return name

    def include(self, database: bool = True, schema: bool = True, identifier: bool = True) -> "Relation":
        parts = [part for part, wanted in ((self.schema, schema), (self.identifier, identifier)) if wanted]
        sql = ".".join(map(tables.identifier, parts or [self.database]))
        return self if len(parts) == 2 else replace(self, sql=sql)

    def quote(self, **_parts: bool) -> "Relation":
        return self

    def quoted(self, identifier: str) -> str:
        return tables.identifier(identifier)

    def replace_path(self, **parts: str | None) -> "Relation":
        path = self.path | {key: value or "" for key, value in parts.items()}
        return (
            self
            if path == self.path
            else Relation(path["database"], path["schema"], path["identifier"], type=self.type)
        )

    def incorporate(self, path: Mapping[str, str] | None = None, **fields: Any) -> "Relation":
        return replace(self.replace_path(**(path or {})), type=fields.get("type", self.type))

    def without_identifier(self) -> "Relation":
        return self.replace_path(identifier=None)

    def information_schema(self, view_name: object = None) -> "Relation":
        view = view_name if isinstance(view_name, str) else ""
        return Relation(ALIAS, "information_schema", view)

    def matches(self, database: str | None = None, schema: str | None = None, identifier: str | None = None) -> bool:
        pairs = zip(self.path.values(), (database, schema, identifier), strict=True)
        return all(given is None or tables.fold(given) == tables.fold(own) for own, given in pairs)

    def __getitem__(self, key: str) -> Any:
        return {"metadata": {"type": "DuckDBRelation"}, "path": self.path, "type": self.type}[key]

    def __iter__(self) -> Iterator[str]:
        return iter(("path", "type"))

    def __len__(self) -> int:
        return 2

    def __str__(self) -> str:
        if not (self.in_batches and self.event_time):
            return self.sql or _dotted(self.schema, self.identifier)
        # dbt pastes the setting into its filter, so some projects write an expression there.
        is_expression = "(" in self.event_time or "::" in self.event_time
        column = self.event_time if is_expression else tables.identifier(self.event_time)
        return narrowed_to_batch(self.render(), column)


def _dotted(*parts: str) -> str:
    return ".".join(map(tables.identifier, filter(None, parts)))
