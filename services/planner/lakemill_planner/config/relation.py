"""Defines what `ref`, `source` and `this` give a template."""

from dataclasses import dataclass, field, replace

from lakemill import tables


@dataclass(frozen=True)
class Relation:
    """Names a table for a template, and prints as its SQL."""

    database: str
    schema: str
    identifier: str
    # What it prints as, where that is not "schema"."identifier".
    sql: str = ""
    # It names a model that is built before the template's own query runs.
    is_planned: bool = field(default=False, compare=False)

    @property
    def name(self) -> str:
        return self.identifier

    table = name

    def render(self) -> str:
        return self.sql or tables.Table(self.schema, self.identifier).sql

    def include(self, database: bool = True, schema: bool = True, identifier: bool = True) -> "Relation":
        parts = [part for part, wanted in ((self.schema, schema), (self.identifier, identifier)) if wanted]
        sql = ".".join(map(tables.identifier, parts or [self.database]))
        return self if len(parts) == 2 else replace(self, sql=sql)

    def quote(self, **_parts: bool) -> "Relation":
        return self

    __str__ = render
